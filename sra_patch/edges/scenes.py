"""The scenes of one call, and cutting a tensor along them."""

import collections
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sra_patch.compiling import remembered

# The factors of each leading axis of a tensor. `b` runs over scenes and `a` over their agents, or
# `n` over all agents where scenes differ in size. Others, such as samples, are extra axes.
Layout = tuple[tuple[str, ...], ...]


class Selection(NamedTuple):
    """Some scenes, and some places along each extra axis. An axis that is left out stays whole."""

    scenes: Sequence[int]
    places: dict[str, Sequence[int]]


class Group(NamedTuple):
    """The scenes of one size. Where that is all of them, they are not listed."""

    size: int
    members: int
    scenes: list[int] | None = None


class Scenes:
    """The scenes of a call. They never change. An int for `sizes` holds for all `count` scenes."""

    def __init__(
        self,
        count: int,
        sizes: int | Sequence[int],
        extras: dict[str, int],
        layout: Layout,
        order: Tensor | None = None,
    ) -> None:
        self.count, self.extras, self.layout = count, extras, layout
        # The agents' rows, scene after scene, if they do not come so.
        self.order = order
        self.factors = {"b": count, **extras}
        if isinstance(sizes, (list, tuple)):
            self.ragged_sizes: Sequence[int] | None = sizes
            self.factors["n"] = sum(sizes)
            self._groups: list[Group] | None = None
        else:
            self.ragged_sizes, self.factors["a"] = None, sizes  # type: ignore[assignment]
            self._groups = [Group(self.factors["a"], count)]

    @property
    def sizes(self) -> Sequence[int]:
        return self.ragged_sizes or [self.factors["a"]] * self.count

    @property
    def ptr(self) -> list[int]:
        return [0, *itertools.accumulate(self.sizes)]

    def size_of(self, names: Sequence[str]) -> int:
        size = 1
        for name in names:
            size = size * self.factors[name]
        return size

    @remembered
    def shape_of(self, layout: Layout) -> tuple[int, ...]:
        return tuple([self.size_of(axis) for axis in layout])

    def largest_first(self) -> list[int]:
        """The scenes that have agents. Among equals the last leads: its offset is largest."""
        sizes = self.sizes
        return sorted(filter(sizes.__getitem__, range(self.count)), key=sizes.__getitem__)[::-1]

    def units(self, apart: Sequence[str]) -> int:
        """How many graphs there are, if the scenes and these extra axes are kept apart."""
        return self.count * self.size_of(apart)

    @remembered
    def pattern(self) -> tuple[object, ...]:
        """What a bug may hide behind: few scenes, lone agents, and sizes that are equal."""
        sizes = [size for name, size in self.factors.items() if name != "n"]
        equal = [sizes.index(size) for size in sizes]
        is_ragged = self.ragged_sizes is not None and min(self.ragged_sizes) > 0
        return *[min(size, 3) for size in sizes], *equal, is_ragged, self.order is None

    def describe(self, apart: Sequence[str] = ()) -> str:
        smallest, largest = min(self.sizes, default=0), max(self.sizes, default=0)
        agents = largest if smallest == largest else f"{smallest} to {largest}"
        return f"{self.units(apart)} scenes of {agents} agents"

    def orders(self) -> list[tuple[str, ...]]:
        """The usual ways to flatten the nodes: as the embedding has them, and with agents last."""
        own, extras = tuple(itertools.chain(*self.layout)), tuple(self.extras)
        if self.ragged_sizes is not None:
            return list(dict.fromkeys([own, (*extras, "n"), ("n", *extras)]))
        return list(dict.fromkeys([own, ("b", *extras, "a"), (*extras, "b", "a")]))

    def select(self, selection: Selection) -> "Scenes":
        extras = self.extras | {name: len(places) for name, places in selection.places.items()}
        sizes = self.ragged_sizes and [self.ragged_sizes[scene] for scene in selection.scenes]
        return Scenes(len(selection.scenes), sizes or self.factors["a"], extras, self.layout)

    def take(self, tensor: Tensor, layout: Layout, selection: Selection) -> Tensor:
        """The part of `tensor` that belongs to the selection, with the same axes."""
        names, rest = list(itertools.chain(*layout)), tensor.shape[len(layout) :]
        tensor = tensor.reshape((*[self.factors[name] for name in names], *rest))
        chosen = {"b": selection.scenes, **selection.places}
        for axis, name in enumerate(names):
            if name == "n":
                index = torch.cat([self._rows([scene]) for scene in selection.scenes])
            elif name in chosen:
                index = torch.tensor(chosen[name], device="cpu")
            else:
                continue
            tensor = tensor.index_select(axis, index.to(tensor.device, non_blocking=True))
        return tensor.reshape((*self.select(selection).shape_of(layout), *rest))

    def labels(self, layout: Layout, apart: Sequence[str]) -> Tensor:
        """The number of the graph that each row belongs to, in the order of `each_unit`."""
        names = list(itertools.chain(*layout))

        def along(name: str, values: Tensor) -> Tensor:
            return values.view([-1 if each == name else 1 for each in names])

        label = torch.arange(self.count, device="cpu")
        if "n" in names:
            label = label.repeat_interleave(torch.tensor(self.sizes, device="cpu"))
            label = label if self.order is None else label[self.order.argsort()]
        label = along("n" if "n" in names else "b", label)
        for name in apart:
            label = label * self.extras[name] + along(
                name, torch.arange(self.extras[name], device="cpu")
            )
        return label.expand([self.factors[name] for name in names]).reshape(self.shape_of(layout))

    def unit(self, number: int, apart: Sequence[str]) -> Selection:
        places: dict[str, Sequence[int]] = {}
        for name in reversed(apart):
            number, place = divmod(number, self.extras[name])
            places[name] = [place]
        return Selection([number], places)

    def unit_numbers(self, group: Group, apart: Sequence[str]) -> Sequence[int]:
        scenes, samples = group.scenes or range(self.count), self.size_of(apart)
        return [s * samples + n for s in scenes for n in range(samples)] if apart else scenes

    @property
    def groups(self) -> list[Group]:
        if self._groups is None:
            by_size = collections.defaultdict(list)
            for scene, size in enumerate(self.sizes):
                by_size[size].append(scene)
            self._groups = [Group(size, len(each), each) for size, each in by_size.items() if size]
        return self._groups

    def by_group(self, tensor: Tensor, layout: Layout, apart: tuple[str, ...]) -> list[Tensor]:
        """For each group, what each of its graphs has of `tensor`, stacked on a new first axis."""
        (shapes, is_in_order), rest = self._stacks(layout, apart), tensor.shape[len(layout) :]
        if is_in_order:
            return [tensor.reshape((*shapes[0], *rest))]
        names = [name for axis in layout for name in axis]
        tensor = tensor.reshape((*[self.factors[name] for name in names], *rest))
        for name in apart:
            if name not in names:  # all samples share it
                tensor, names = tensor.expand(self.extras[name], *tensor.shape), [name, *names]
        units = ["n" if "n" in names else "b", *apart]
        tensor = tensor.movedim([names.index(name) for name in units], list(range(len(units))))
        # Where the agents' axis lies among those that stay.
        place = len(units) + len([x for x in names[: names.index(units[0])] if x not in units])
        parts = [tensor]
        if self.ragged_sizes is not None:
            scenes = [scene for group in self.groups for scene in group.scenes or ()]
            by_agent = units[0] == "n"
            index = self._rows(scenes) if by_agent else torch.tensor(scenes, device="cpu")
            tensor = tensor.index_select(0, index.to(tensor.device, non_blocking=True))
            parts = list(
                tensor.split([g.members * (g.size if by_agent else 1) for g in self.groups])
            )
        stacks = []
        for group, part, shape in zip(self.groups, parts, shapes, strict=True):
            if units[0] == "n" and place > 1:
                part = part.unflatten(0, (group.members, group.size)).movedim(1, place)
            stacks.append(part.reshape((*shape, *rest)))
        return stacks

    @remembered
    def _stacks(self, layout: Layout, apart: tuple[str, ...]) -> tuple[list[list[int]], bool]:
        """Each group's shape in `by_group`, and whether the rows already lie in that order."""
        shapes = [
            [group.members * self.size_of(apart)]
            + [self.size_alone(axis, group.size, apart) for axis in layout]
            for group in self.groups
        ]
        leading = [name for axis in layout for name in axis][: 1 + len(apart)]
        return shapes, self.ragged_sizes is None and leading == ["b", *apart]

    @remembered
    def size_alone(self, names: tuple[str, ...], agents: int, apart: tuple[str, ...]) -> int:
        """The size of an axis of these factors, for one graph of this many agents."""
        kept = [name for name in names if name != "b" and name not in apart]
        return math.prod([agents if name in ("a", "n") else self.factors[name] for name in kept])

    def _rows(self, scenes: list[int]) -> Tensor:
        ptr = self.ptr
        sizes = torch.tensor([ptr[s + 1] - ptr[s] for s in scenes], dtype=torch.long, device="cpu")
        shifts = torch.tensor([ptr[s] for s in scenes], device="cpu") - (sizes.cumsum(0) - sizes)
        rows = shifts.repeat_interleave(sizes)
        rows += torch.arange(len(rows), device="cpu")
        return rows.long() if self.order is None else self.order[rows]
