"""NBA scenes in MoFlow's layout, for the stand-in: [N, 30 frames, 11 agents, 2]."""

from pathlib import Path

import numpy as np
import torch
from nba_options import InputError

PAST = 10
FUTURE = 20
FRAMES_PER_SECOND = 5
TEAM = 5
AGENTS = 2 * TEAM + 1  # the ball comes last
COURT = (28.0, 15.0)  # metres
FEET_PER_METRE = 94 / 28


def load_split(data_dir: Path, split: str, count: int | None) -> torch.Tensor:
    """The first `count` scenes of a split, in metres."""
    if not data_dir.is_dir():
        raise InputError(
            f"--data_dir {data_dir} is not a folder. Leave the flag out to use simulated players."
        )
    name = f"nba_{split}.npy"
    path = data_dir / name if (data_dir / name).is_file() else data_dir / "original" / name
    if not path.is_file():
        raise InputError(f"--data_dir {data_dir} does not hold original/{name}")
    try:
        feet = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable .npy array: {error}") from error

    if feet.shape[1:] != (PAST + FUTURE, AGENTS, 2) or len(feet) == 0:
        raise InputError(
            f"{path} has shape {list(feet.shape)}; expected [N, {PAST + FUTURE}, {AGENTS}, 2] "
            "with N of 1 or more"
        )
    if feet.dtype.kind not in "fiu" or not np.isfinite(feet[:count]).all():
        raise InputError(f"{path} holds values that are not finite numbers")
    return torch.from_numpy(np.array(feet[:count], dtype=np.float32)) / FEET_PER_METRE


def past_and_future(scenes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Court positions [B, A, PAST, 2], and offsets [B, A, FUTURE, 2] from the last of them."""
    tracks = scenes.transpose(1, 2)
    past = tracks[:, :, :PAST]
    return past, tracks[:, :, PAST:] - past[:, :, -1:]
