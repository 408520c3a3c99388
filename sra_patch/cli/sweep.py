"""Run a command once for each arm and seed, here or on Slurm."""

import argparse
import os
import re
import shlex
import signal
import sys

from sra_patch.cli.report import add_metric_options
from sra_patch.errors import UsageError
from sra_patch.settings.table import split_commas


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --out FOLDER [options] -- COMMAND ..."
    parser.epilog = (
        "In COMMAND, {name} is the run's own name and {seed} its seed. No shell is involved."
        " The same line again runs only what is unfinished or failed."
    )

    def add_list(flag: str, metavar: str, help: str) -> None:
        parser.add_argument(
            flag, nargs="+", action="extend", default=[], metavar=metavar, help=help
        )

    parser.add_argument("-o", "--out", required=True, metavar="FOLDER", help="the sweep folder")
    add_list("--env", "PRESET_OR_FILE", "one arm for each")
    add_list("--grid", "NAME=A,B", "one arm for each value, crossed with --env and other grids")
    parser.add_argument(
        "--baseline", metavar="PRESET_OR_FILE", help="an arm to compare with, outside any grid"
    )
    add_list("--seeds", "SEEDS", "the seeds themselves: 0,1,2 or 0-2")
    parser.add_argument(
        "-j", "--jobs", type=int, metavar="N", help="runs at a time (default: 1, or one per GPU)"
    )
    add_list("--gpus", "IDS", "give each run one of these GPUs: 0,1")
    parser.add_argument("--stop-diverged", action="store_true", help="end a run that has diverged")
    add_metric_options(parser)
    parser.add_argument(
        "--slurm",
        nargs="*",
        action="extend",
        metavar="OPTION=VALUE",
        help="run on Slurm, with these sbatch options: partition=gpu gres=gpu:1 time=24:00:00",
    )
    parser.add_argument("--detach", action="store_true", help="with --slurm: submit and return")


def run(args: argparse.Namespace) -> int:
    from sra_patch.experiments import run_sweep
    from sra_patch.experiments.folder import ACTIVE, FINISHED

    if args.slurm is None:  # SIGTERM ends local runs, but must leave Slurm's jobs running
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    states = run_sweep(
        args.command,
        args.out,
        envs=[env for word in args.env for env in _envs(word)],
        baseline=args.baseline,
        grid=_grid(args.grid),
        seeds=[seed for item in split_commas(",".join(args.seeds)) for seed in _seeds(item)],
        jobs=args.jobs,
        gpus=split_commas(",".join(args.gpus)),
        stop_diverged=args.stop_diverged,
        pattern=args.pattern,
        higher_is_better=args.higher_is_better,
        slurm=None if args.slurm is None else dict(map(_sbatch_option, args.slurm)),
        detach=args.detach,
    )
    print(f"For the results: sra-patch report {shlex.quote(args.out)}", file=sys.stderr)
    return 0 if all(state in (*FINISHED, *ACTIVE) for state in states.values()) else 1


def _envs(word: str) -> tuple[str, ...]:
    """A file's name may hold a comma."""
    return (word,) if os.path.exists(word) else split_commas(word)


def _grid(words: list[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for word in words:
        name, _, values = word.partition("=")
        grid.setdefault(name.strip(), []).extend(split_commas(values))
    return grid


def _seeds(item: str) -> range:
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", item)
    if not match or not (seeds := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise UsageError(f"{item} is not a seed.\nWrite --seeds 0,1,2 or --seeds 0-2.")
    return seeds


def _sbatch_option(word: str) -> tuple[str, str | bool]:
    name, has_value, value = word.partition("=")
    return name, value if has_value else True
