"""Recognising a builder's result."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sra_patch import nested


class Part(NamedTuple):
    """One tensor of the result, and the axis along which its edges lie."""

    path: nested.Path
    axis: int
    holds_node_ids: bool


class EdgeFormat(NamedTuple):
    """`[2, E]`, `[E, 2]` or a source and a target, perhaps beside attributes of length `E`."""

    parts: tuple[Part, ...]
    # The result with its tensors taken out.
    shell: Any

    def tensors(self, result: Any) -> tuple[Tensor, ...]:
        return tuple([nested.pick(result, part.path) for part in self.parts])

    def rebuild(self, tensors: Sequence[Tensor | None]) -> Any:
        result = self.shell
        for part, tensor in zip(self.parts, tensors, strict=True):
            result = nested.replace(result, part.path, tensor)
        return result

    def edge_index(self, tensors: Sequence[Tensor]) -> Tensor:
        ids = [(x, p.axis) for x, p in zip(tensors, self.parts, strict=True) if p.holds_node_ids]
        if len(ids) == 2:
            return torch.stack([ids[0][0], ids[1][0]]).long()
        return ids[0][0].movedim(ids[0][1], 1).long()


def format_of(result: Any) -> EdgeFormat | None:
    """How `result` holds edges, or None if it is anything else."""
    first = itertools.islice(nested.leaves(result), 8)
    found = [(path, leaf) for path, leaf in first if leaf is not None]
    if not 0 < len(found) < 8 or not all(
        isinstance(leaf, Tensor) and leaf.ndim for _, leaf in found
    ):
        return None
    ids = [(path, leaf) for path, leaf in found if leaf.dtype in (torch.int64, torch.int32)]
    indexes = [(path, leaf) for path, leaf in ids if leaf.ndim == 2 and 2 in leaf.shape]
    if indexes:
        path, index = indexes[0]
        axes = {path: 1 if index.shape[0] == 2 else 0}
        count = index.shape[axes[path]]
    elif len(ids) >= 2 and ids[0][1].ndim == ids[1][1].ndim == 1:
        axes, count = {ids[0][0]: 0, ids[1][0]: 0}, len(ids[0][1])
    else:
        return None
    if any(leaf.shape[axes.get(path, 0)] != count for path, leaf in found):
        return None
    parts = tuple(Part(path, axes.get(path, 0), path in axes) for path, _ in found)
    return EdgeFormat(parts, EdgeFormat(parts, result).rebuild([None] * len(parts)))
