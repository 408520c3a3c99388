"""The files that one run of the stand-in writes."""

from datetime import datetime
from pathlib import Path
from typing import Any

import torch
from nba_options import InputError
from tqdm import tqdm


class RunFolder:
    """Only the main process `writes`; on the others every method does nothing."""

    def __init__(self, path: Path, writes: bool) -> None:
        self.path = path
        self.writes = writes
        self.checkpoint = path / "models" / "checkpoint_last.pt"
        self.losses = path / "losses.csv"
        self.log_file = path / "train.log"

    def open(self, log_name: str, fresh: bool) -> None:
        """Make the folder. A `fresh` run first clears what an earlier one left."""
        if not self.writes:
            return
        self.log_file = self.path / log_name
        try:
            self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
            if fresh:
                self.checkpoint.unlink(missing_ok=True)
                self.log_file.unlink(missing_ok=True)
            self.log_file.touch()
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error}") from error

    def log(self, message: str) -> None:
        if not self.writes:
            return
        stamp = datetime.now().isoformat(" ", "milliseconds").replace(".", ",")
        line = f"{stamp}   INFO  {message}"
        with tqdm.external_write_mode():
            print(line, flush=True)
        with self.log_file.open("a", encoding="utf-8") as file:
            print(line, file=file)

    def rewind_losses(self, step: int) -> None:
        """Drop the rows after `step`, which a resumed run is about to repeat."""
        if not self.writes:
            return
        rows = self.losses.read_text().splitlines()[1:] if self.losses.exists() else []
        kept = [row for row in rows if "," in row and int(row.split(",")[0]) <= step]
        self.losses.write_text("\n".join(["step,loss", *kept]) + "\n")

    def record_loss(self, step: int, loss: float) -> None:
        if self.writes:
            with self.losses.open("a") as file:
                print(f"{step},{loss!r}", file=file)

    def save(self, state: dict[str, Any]) -> None:
        if self.writes:
            # A run that is killed while saving must leave the previous checkpoint whole.
            partial = self.checkpoint.with_suffix(".partial")
            torch.save(state, partial)
            partial.replace(self.checkpoint)
