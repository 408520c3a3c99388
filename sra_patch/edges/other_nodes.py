"""Nodes beside the agents, such as a map's lanes, with a batch vector or a ptr of their own."""

import re
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sra_patch import nested
from sra_patch.edges.holders import on_cpu
from sra_patch.edges.scenes import Scenes, Selection

_HOLDER_NAME = re.compile(r"batch|scene|ptr", re.IGNORECASE)


class OtherNodes(NamedTuple):
    """The rule for a tensor with a row for each of them, or for their batch vector or ptr itself.

    It is given that tensor together with the one at `holder`, which says whose each row is.
    """

    holder: nested.Path
    is_ptr: bool
    renumbers: bool = False

    def fits(self, value: tuple[Any, Any], scenes: Scenes) -> bool:
        rows, holder = value
        return len(holder) == (scenes.count + 1 if self.is_ptr else len(rows))

    def take(self, value: tuple[Tensor, Tensor], scenes: Scenes, selection: Selection) -> Tensor:
        rows, holder = value[0], on_cpu(value[1])
        if self.is_ptr:
            holder = torch.arange(scenes.count, device="cpu").repeat_interleave(holder.diff())
        members = [(holder == scene).nonzero().flatten() for scene in selection.scenes]
        if not self.renumbers:
            return rows.index_select(0, torch.cat(members).to(rows.device, non_blocking=True))
        sizes = torch.tensor([0, *map(len, members)], device="cpu")
        numbers = sizes.cumsum(0) if self.is_ptr else torch.repeat_interleave(sizes[1:])
        return numbers.to(rows, non_blocking=True)


def rules(
    leaves: list[tuple[nested.Path, str, Any]], scenes: Scenes, agents_have_one: bool
) -> dict[nested.Path, OtherNodes]:
    """For a call's arguments. A name must point to the holder, unless the agents have one too."""
    tensors = [(path, name, x) for path, name, x in leaves if isinstance(x, Tensor) and x.ndim]
    not_others = {scenes.count, sum(scenes.sizes), scenes.size_of(scenes.orders()[0])}
    found: dict[nested.Path, OtherNodes] = {}
    holders: dict[nested.Path, OtherNodes] = {}
    for path, name, holder in tensors:
        if holder.ndim > 1 or holder.dtype not in (torch.int32, torch.int64) or not len(holder):
            continue
        numbers, is_named = holder.tolist(), bool(_HOLDER_NAME.search(name.rpartition(".")[2]))
        is_ptr = is_named and _is_ptr(numbers, scenes.count)
        is_vector = (is_named or agents_have_one) and _is_vector(numbers, scenes.count, is_named)
        count = numbers[-1] if is_ptr else len(numbers)
        if (is_ptr or is_vector) and count not in not_others:
            holders[path] = OtherNodes(path, is_ptr, renumbers=True)
            for other, _, rows in tensors:
                # Two kinds of node may be as many. Each then lies beside its own batch vector.
                if len(rows) == count and (other not in found or other[:-1] == path[:-1]):
                    found[other] = OtherNodes(path, is_ptr)
    return found | holders


def _is_ptr(numbers: list[int], scenes: int) -> bool:
    is_rising = numbers == sorted(numbers) and numbers[0] == 0 and numbers[-1] >= scenes
    return is_rising and len(numbers) == scenes + 1


def _is_vector(numbers: list[int], scenes: int, is_named: bool) -> bool:
    is_complete = numbers == sorted(numbers) and len({*numbers}) == scenes > 1
    return 0 <= min(numbers) <= max(numbers) < scenes and (is_named or is_complete)
