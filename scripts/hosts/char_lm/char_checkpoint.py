"""The stand-in's checkpoints, from which a run continues exactly."""

import pickle
import sys
from pathlib import Path

import torch

KEYS = ("step", "model", "opt", "rng", "alphabet")


def save_checkpoint(
    path: Path, step: int, model: torch.nn.Module, optimizer: torch.optim.Optimizer, alphabet: str
) -> None:
    state = {
        "step": step,
        "model": model.state_dict(),
        "opt": optimizer.state_dict(),
        "rng": torch.get_rng_state(),  # batches are drawn on the CPU, and nothing else is random
        "alphabet": alphabet,
    }
    # A run that is killed while saving must leave the previous checkpoint whole.
    partial = path.with_name(path.name + ".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            torch.save(state, file)
        partial.replace(path)
    except OSError as error:
        sys.exit(f"error: cannot write --save {path}: {error}")


def load_checkpoint(
    path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer, alphabet: str
) -> int:
    """Restore a run and return the number of steps that it has taken."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, LookupError, RuntimeError, pickle.UnpicklingError) as error:
        sys.exit(f"error: cannot read --resume {path}: {error}")
    if not isinstance(state, dict) or not state.keys() >= set(KEYS):
        sys.exit(f"error: --resume {path} does not hold all of {', '.join(KEYS)}")
    if state["alphabet"] != alphabet:
        sys.exit(f"error: --resume {path} was trained on other characters; pass the same --text")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["opt"])
    torch.set_rng_state(state["rng"])
    return int(state["step"])
