"""Train a flow-matching forecaster of NBA players that has a future graph.

This is a stand-in, written from a description, for a MoFlow training script of the same name.
It shares that script's flags, evaluation lines and checkpoint layout, but none of its code, so
its scores say nothing about the original. Its edge builder mixes scenes on purpose.
"""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from flow_matching import FlowMatcher
from nba_data import load_split
from nba_model import Forecaster
from nba_options import InputError, Options, parse_options
from nba_run_folder import RunFolder
from nba_simulation import simulate_split
from nba_trainer import Trainer


def get_scenes(options: Options, split: str, count: int | None) -> torch.Tensor:
    if options.data_dir is None:
        return simulate_split(split, count)
    return load_split(options.data_dir, split, count)


def refuse_to_overwrite(options: Options, checkpoint: Path) -> None:
    if options.eval or options.overwrite or not checkpoint.exists():
        return
    if options.resume and (options.ckpt or checkpoint).resolve() == checkpoint.resolve():
        return
    raise InputError(
        f"{checkpoint} belongs to an earlier run. "
        "Pass --resume to continue it, --overwrite to replace it, or another --exp."
    )


def run(options: Options, accelerator: Accelerator) -> None:
    test = get_scenes(options, "test", options.n_test)
    train = test[:0] if options.eval else get_scenes(options, "train", options.n_train)

    torch.manual_seed(options.seed)
    forecaster = Forecaster(options.model, with_graph=not options.no_graph)
    model = FlowMatcher(forecaster, options)
    folder = RunFolder(options.out_dir / options.exp, writes=accelerator.is_main_process)
    trainer = Trainer(model, train, test, options, accelerator, folder)

    refuse_to_overwrite(options, folder.checkpoint)
    fresh = not (options.eval or options.resume)
    if not fresh:
        trainer.load(options.ckpt or folder.checkpoint, to_train=options.resume)
    # Every process must have looked at the folder before the main one changes it.
    accelerator.wait_for_everyone()
    folder.open("eval.log" if options.eval else "train.log", fresh)

    source = options.data_dir or "simulated players, because no --data_dir was given"
    folder.log(f"Data: {source} ({len(train)} training scenes, {len(test)} test scenes)")
    folder.log(f"Model: {sum(p.numel() for p in model.parameters()):,} parameters")
    if options.eval:
        trainer.evaluate()
    else:
        trainer.train()


def main() -> None:
    try:
        options = parse_options(__doc__)
        # Without cpu=True, the processes that torchrun starts on a CPU would each train alone.
        accelerator = Accelerator(cpu=not torch.cuda.is_available())
        run(options, accelerator)
    except InputError as error:
        sys.exit(f"error: {error}")
    accelerator.end_training()


if __name__ == "__main__":
    main()
