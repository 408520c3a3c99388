"""Displacement errors, and the lines in which MoFlow and this stand-in report them."""

import torch
from nba_data import FRAMES_PER_SECOND

SECONDS = (1, 2, 3, 4)
# "min" is the best of the K samples and "avg" their mean. "J" is joint: one sample for the scene.
METRICS = (
    ("ADE_min", "FDE_min"),
    ("ADE_avg", "FDE_avg"),
    ("JADE_min", "JFDE_min"),
    ("JADE_avg", "JFDE_avg"),
)
SHAPE = (len(METRICS), len(SECONDS), 2)


def summed_errors(samples: torch.Tensor, future: torch.Tensor) -> torch.Tensor:
    """Errors in metres as [metric, horizon, ADE or FDE], summed over scenes."""
    distance = torch.linalg.vector_norm(samples - future[:, None], dim=-1)
    spans = [distance[..., : seconds * FRAMES_PER_SECOND] for seconds in SECONDS]
    errors = torch.stack([torch.stack([span.mean(-1), span[..., -1]]) for span in spans])
    joint = errors.mean(-1)  # `errors` ends in [B, K, A]
    by_scene = [errors.amin(-2).mean(-1), errors.mean((-2, -1)), joint.amin(-1), joint.mean(-1)]
    return torch.stack(by_scene).sum(-1)


def report_lines(errors: torch.Tensor) -> list[str]:
    return [
        f"--{ade_name}({seconds:.1f}s): {ade:.7f}\t--{fde_name}({seconds:.1f}s): {fde:.7f}"
        for (ade_name, fde_name), horizons in zip(METRICS, errors.tolist(), strict=True)
        for seconds, (ade, fde) in zip(SECONDS, horizons, strict=True)
    ]
