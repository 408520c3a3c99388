"""Joining the edges of single graphs into those of the batch, in scene order."""

import itertools

import torch
from torch import Tensor

from sra_patch.edges.edge_format import Part
from sra_patch.edges.nodes import Numbering
from sra_patch.edges.scenes import Scenes
from sra_patch.edges.splitter import GroupResult, Tensors
from sra_patch.maths.edges import join_scenes, shifted_scenes
from sra_patch.torch_compat import get_version, is_compiling


class Union:
    """Joins one builder's results. It gives the last union again if nothing has changed."""

    def __init__(self, parts: tuple[Part, ...], numbering: Numbering) -> None:
        self._parts, self._numbering = parts, numbering
        self._is_in_order = numbering.order in (("n",), ("b", *numbering.apart, "a"))
        # Attributes may be learned, and then they change.
        self._may_repeat = all(part.holds_node_ids for part in parts)
        self._last: tuple[tuple[int, int], Tensors, Tensors, list[int]] | None = None

    def of(self, groups: list[GroupResult], scenes: Scenes) -> Tensors:
        if scenes.ragged_sizes is not None or not self._is_in_order or isinstance(groups[0], list):
            return self._of_uneven(groups, scenes)
        stacked, shape = groups[0], (scenes.units(self._numbering.apart), scenes.factors["a"])
        # vmap expands a result that depends on shapes alone.
        if not self._may_repeat or is_compiling() or any(map(_varies, stacked)):
            return self._of_equal(stacked, *shape)
        single = stacked if stacked[0].shape[0] == 1 else tuple([x[:1] for x in stacked])
        if self._last is not None and self._last[0] == shape:
            _, last_single, union, versions = self._last
            if versions == list(map(get_version, union)) and all(
                map(_is_same, single, last_single)
            ):
                return union
        with torch.inference_mode(False):  # or training could not use it after sampling
            union = self._of_equal(single, *shape)
        self._last = shape, tuple([x.clone() for x in single]), union, list(map(get_version, union))
        return union

    def _of_equal(self, stacked: Tensors, units: int, agents: int) -> Tensors:
        joined = [
            join_scenes(x, part.axis, units, agents if part.holds_node_ids else None)
            for x, part in zip(stacked, self._parts, strict=True)
        ]
        return tuple([x.contiguous() for x in joined])

    def _of_uneven(self, groups: list[GroupResult], scenes: Scenes) -> Tensors:
        numbering = self._numbering
        members = [scenes.unit_numbers(group, numbering.apart) for group in scenes.groups]
        units = list(itertools.chain(*members))
        order = sorted(range(len(units)), key=units.__getitem__)
        # Each graph's nodes follow one another in the order of the graphs.
        sizes = [size for size in scenes.sizes for _ in range(scenes.size_of(numbering.apart))]
        ptr = [0, *itertools.accumulate(sizes)]
        joined = []
        for number, part in enumerate(self._parts):
            columns = [
                [each[number] for each in result] if isinstance(result, list) else result[number]
                for result in groups
            ]
            starts = [ptr[unit] for unit in units] if part.holds_node_ids else None
            pieces = shifted_scenes(columns, list(map(len, members)), starts)
            tensor = torch.cat([pieces[place] for place in order], part.axis)
            if part.holds_node_ids and not (self._is_in_order and scenes.order is None):
                ids = scenes.labels(numbering.layout, numbering.apart).argsort(stable=True)
                tensor = ids.to(tensor.device, tensor.dtype, non_blocking=True)[tensor.long()]
            joined.append(tensor)
        return tuple(joined)


def _varies(stacked: Tensor) -> bool:
    return stacked.shape[0] > 1 and stacked.stride(0) != 0


def _is_same(new: Tensor, old: Tensor) -> bool:
    # Comparing values on a GPU would be a sync, and costs more than building the union again.
    return new.is_cpu and old.is_cpu and new.dtype == old.dtype and new.equal(old)
