"""Numbers that describe a graph's residual and its out_proj. Each call syncs with the device."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from sra_patch import sharding
from sra_patch.maths.cap import ResidualStats

_MOST_SORTED = 50_000


def ratios(res_norm: Tensor, orig_norm: Tensor) -> Tensor:
    """No residual is a ratio of 0, even on the zero embedding of a padded agent."""
    return torch.where(res_norm == 0, 0.0, res_norm / orig_norm)


def spread(values: Tensor) -> dict[str, float]:
    """The maximum is exact; the others come from an even sample of a very long tensor."""
    stride = next(
        n for n in itertools.count(len(values) // _MOST_SORTED + 1) if math.gcd(n, len(values)) == 1
    )
    sample = values[::stride].cpu()
    count = len(sample)
    ranks = {"median": math.ceil(count / 2), "p99": math.ceil(count * 0.99)}
    found = {name: float(sample.kthvalue(rank).values) for name, rank in ranks.items()}
    return found | {"max": float(values.max())}


def has_nodes(stats: list[ResidualStats]) -> bool:
    return any(each.res_norm.numel() for each in stats)


def gather(calls: list[ResidualStats]) -> tuple[Tensor, Tensor, Tensor]:
    """The residual norm, embedding norm and factor of every node of `calls`."""
    columns = [
        torch.broadcast_tensors(*(torch.as_tensor(x).to(calls[0].res_norm) for x in stats[:3]))
        for stats in calls
    ]
    res_norm, orig_norm, factor = (
        torch.cat([x.flatten() for x in column]) for column in zip(*columns, strict=True)
    )
    return res_norm, orig_norm, factor


def ratio_of(calls: list[ResidualStats]) -> dict[str, float] | None:
    return spread(ratios(*gather(calls)[:2])) if has_nodes(calls) else None


def residual_row(calls: list[ResidualStats]) -> dict[str, Any]:
    res_norm, orig_norm, factor = gather(calls)
    ratio = ratios(res_norm, orig_norm)
    applied = spread(ratio * factor)
    clipped = sum(float(torch.as_tensor(n.factor < n.scale).sum()) for n in calls)
    return {
        "res_norm": float(res_norm.mean()),
        "orig_norm": float(orig_norm.mean()),
        **{f"ratio_{name}": value for name, value in spread(ratio).items()},
        "applied_ratio_median": applied["median"],
        "applied_ratio_max": applied["max"],
        "clipped": clipped / len(ratio),
        "scale": float(calls[-1].scale),
    }


def projection_row(weight: Tensor | None) -> dict[str, Any]:
    if sharding.is_sharded(weight):  # its norm would need every rank, at the same moment
        weight = None
    gradient = weight.grad if weight is not None and weight.is_leaf else None
    return {
        f"out_proj_{name}_norm": None if tensor is None else float(tensor.detach().float().norm())
        for name, tensor in (("weight", weight), ("grad", gradient))
    }


def without_non_finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: without_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
