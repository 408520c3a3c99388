"""The stand-in's training loop, with its evaluations and checkpoints."""

import math
import pickle
from pathlib import Path

import nba_metrics
import numpy as np
import torch
from accelerate import Accelerator
from ema_pytorch import EMA
from flow_matching import FlowMatcher
from nba_data import past_and_future
from nba_options import InputError, Options
from nba_run_folder import RunFolder
from tqdm import tqdm

ORDER, TRAINING_NOISE, SAMPLING_NOISE = range(3)  # separate random streams
FINAL_LR = 0.01  # of the peak


class Trainer:
    def __init__(
        self,
        model: FlowMatcher,
        train_scenes: torch.Tensor,
        test_scenes: torch.Tensor,
        options: Options,
        accelerator: Accelerator,
        folder: RunFolder,
    ) -> None:
        self.train_scenes = train_scenes
        self.test_scenes = test_scenes
        self.seed = options.seed
        self.config = config = options.train
        self.accelerator = accelerator
        self.folder = folder
        self.step = 0
        self.batch_size = min(config.batch_size, len(train_scenes))
        if not options.eval and self.batch_size < accelerator.num_processes:
            raise InputError("a batch needs at least one scene for each process")
        self.steps_per_epoch = max(1, len(train_scenes) // config.batch_size)
        self.total_steps = options.max_steps or config.epochs * self.steps_per_epoch

        self.model = model.to(accelerator.device)
        self.ema = EMA(model, beta=config.ema_decay, update_after_step=0, update_every=1)
        self.ema.to(accelerator.device).ema_model.eval()
        optimizer = torch.optim.AdamW(
            model.parameters(), lr=config.lr, weight_decay=config.weight_decay, foreach=True
        )
        # Not prepared: accelerate would advance the schedule once per process.
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: self.lr_factor(s))
        self.parallel_model, self.optimizer = accelerator.prepare(model, optimizer)

    def lr_factor(self, step: int) -> float:
        warmup = self.config.warmup_steps
        if step < warmup:
            return (step + 1) / warmup
        progress = min(1.0, (step - warmup) / max(1, self.total_steps - warmup))
        return FINAL_LR + (1 - FINAL_LR) * (1 + math.cos(math.pi * progress)) / 2

    def seed_for(self, *position: int) -> int:
        """Seeds follow from the place in the run, so a checkpoint needs no random state."""
        return int(np.random.SeedSequence([self.seed, *position]).generate_state(1)[0])

    def next_batch(self) -> torch.Tensor:
        """This process's share of the next step's scenes."""
        epoch, batch = divmod(self.step, self.steps_per_epoch)
        order = np.random.default_rng(self.seed_for(ORDER, epoch)).permutation(
            len(self.train_scenes)
        )
        chosen = order[batch * self.batch_size : (batch + 1) * self.batch_size]
        share = chosen[self.accelerator.process_index :: self.accelerator.num_processes]
        return self.train_scenes[torch.from_numpy(share)].to(self.accelerator.device)

    def train_step(self) -> float:
        accelerator = self.accelerator
        torch.manual_seed(self.seed_for(TRAINING_NOISE, self.step, accelerator.process_index))
        loss = self.parallel_model(*past_and_future(self.next_batch()))
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.scheduler.step()
        self.ema.update()
        self.step += 1
        return float(accelerator.reduce(loss.detach(), "sum")) / accelerator.num_processes

    def train(self) -> None:
        if self.step >= self.total_steps:
            self.folder.log("The run is complete. Raise --epochs or --max_steps to train on.")
            return
        eval_every = self.config.eval_every or self.steps_per_epoch
        self.folder.rewind_losses(self.step)
        with tqdm(
            desc="train", initial=self.step, total=self.total_steps, disable=not self.folder.writes
        ) as bar:
            while self.step < self.total_steps:
                loss = self.train_step()
                self.folder.record_loss(self.step, loss)
                bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
                bar.update()
                if self.step % eval_every == 0 or self.step == self.total_steps:
                    self.save()
                    self.evaluate()

    def evaluate(self) -> None:
        """Score the averaged weights. Every evaluation of a run starts from the same noise."""
        accelerator = self.accelerator
        batches = list(enumerate(self.test_scenes.split(self.config.test_batch_size)))
        share = batches[accelerator.process_index :: accelerator.num_processes]
        totals = torch.zeros(nba_metrics.SHAPE, dtype=torch.float64, device=accelerator.device)
        for number, scenes in tqdm(share, desc="eval", leave=False, disable=not self.folder.writes):
            past, future = past_and_future(scenes.to(accelerator.device))
            generator = torch.Generator().manual_seed(self.seed_for(SAMPLING_NOISE, number))
            totals += nba_metrics.summed_errors(self.ema.ema_model.sample(past, generator), future)
        errors = accelerator.reduce(totals, "sum") / len(self.test_scenes)
        self.folder.log(f"Evaluation at step {self.step}")
        for line in nba_metrics.report_lines(errors):
            self.folder.log(line)

    def save(self) -> None:
        scaler = self.accelerator.scaler
        self.folder.save(
            {
                "step": self.step,
                "model": self.model.state_dict(),
                "opt": self.optimizer.state_dict(),
                "ema": self.ema.state_dict(),
                "scheduler": self.scheduler.state_dict(),
                "scaler": scaler.state_dict() if scaler else None,
            }
        )

    def load(self, path: Path, to_train: bool) -> None:
        if not path.is_file():
            raise InputError(f"there is no checkpoint at {path}")
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (OSError, EOFError, LookupError, RuntimeError, pickle.UnpicklingError) as error:
            raise InputError(f"{path} is not a readable checkpoint: {error}") from error
        needed = ["step", "model", "ema"] + (["opt", "scheduler", "scaler"] if to_train else [])
        if not isinstance(state, dict) or not state.keys() >= set(needed):
            raise InputError(f"{path} does not hold all of {', '.join(needed)}")
        self.step = state["step"]
        self.model.load_state_dict(state["model"])
        self.ema.load_state_dict(state["ema"])
        if not to_train:
            return
        self.optimizer.load_state_dict(state["opt"])
        # The schedule follows this command line, which may ask for a longer run or another --lr.
        self.scheduler.load_state_dict({**state["scheduler"], "base_lrs": [self.config.lr]})
        self.optimizer.param_groups[0]["lr"] = self.config.lr * self.lr_factor(self.step)
        if self.accelerator.scaler and state["scaler"]:
            self.accelerator.scaler.load_state_dict(state["scaler"])
