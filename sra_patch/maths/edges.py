"""Disjoint unions of graphs. `axis` is the axis of a tensor along which its edges lie."""

from collections.abc import Sequence

import torch
from torch import Tensor


def join_scenes(per_scene: Tensor, axis: int, scenes: int, agents: int | None) -> Tensor:
    """Join `per_scene[s]` in scene order. With one entry, every scene gets that one.

    Node ids are shifted by `agents` for each scene. Edge attributes pass None, and are not.
    """
    joined = per_scene.movedim(0, axis)
    shape = (*joined.shape[:axis], scenes, *joined.shape[axis + 1 :])
    if agents is None:
        return joined.expand(shape).flatten(axis, axis + 1)
    offsets = torch.arange(0, scenes * agents, agents, device=joined.device, dtype=joined.dtype)
    # A sum is laid out like its first operand. Like this one, flattening it needs no copy.
    offsets = offsets.expand(shape[: axis + 1]).contiguous()
    offsets = offsets.view(*offsets.shape, *[1] * (joined.ndim - axis - 1))
    return (offsets + joined).flatten(axis, axis + 1)


def shifted_scenes(
    groups: Sequence[Tensor | list[Tensor]], counts: list[int], starts: list[int] | None
) -> list[Tensor]:
    """Each scene's edges, shifted by its start. Edge attributes pass None, and are not.

    A group is a list of its `count` scenes, or a stack of them in which one may stand for all.
    """
    like = groups[0][0]
    offsets = torch.tensor(starts or [0] * sum(counts), dtype=like.dtype, device="cpu")
    offsets = offsets.to(like.device, non_blocking=True).view(-1, *[1] * like.ndim)
    pieces: list[Tensor] = []
    for group, shifts in zip(groups, offsets.split(counts), strict=True):
        if isinstance(group, list):
            pieces += map(torch.add, group, shifts) if starts else group
        else:
            pieces += (group + shifts).unbind()
    return pieces
