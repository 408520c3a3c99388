"""The ways in which an argument may grow with the batch, and cutting it down to some scenes."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sra_patch.edges import holders
from sra_patch.edges.other_nodes import OtherNodes
from sra_patch.edges.scenes import Layout, Scenes, Selection

Apart = tuple[str, ...]
_SAMPLE_COUNT = re.compile(r"^k$|sample|mode", re.IGNORECASE)
_MOST_COORDINATES = 3


class Each(NamedTuple):
    """A value for each graph of a group: a stacked tensor, or a list."""

    values: Any


class Rows(NamedTuple):
    """A tensor whose leading axes run over scenes."""

    layout: Layout
    # For a batch vector: the extra axes that it numbers along with the scenes.
    numbers: Apart | None = None

    def fits(self, value: Any, scenes: Scenes) -> bool:
        shape = scenes.shape_of(self.layout)
        return isinstance(value, Tensor) and value.shape[: len(shape)] == shape

    def take(self, value: Tensor, scenes: Scenes, selection: Selection) -> Tensor:
        if self.numbers is not None:
            labels = scenes.select(selection).labels(self.layout, self.numbers)
            return labels.to(value, non_blocking=True)
        return scenes.take(value, self.layout, selection)

    def by_group(self, value: Tensor, scenes: Scenes, apart: Apart) -> list[Any]:
        is_square = len(self.layout) == 2 and self.layout[0] == self.layout[1]
        if self.numbers is None and not is_square:
            return [Each(stack) for stack in scenes.by_group(value, self.layout, apart)]
        if is_square:
            return one_by_one(self, value, scenes, apart)
        firsts = [scenes.unit_numbers(group, apart)[0] for group in scenes.groups]
        return [self.take(value, scenes, scenes.unit(first, apart)) for first in firsts]


class Count(NamedTuple):
    """A whole number that is the product of these axes' sizes, or of others that were as large."""

    names: tuple[str, ...]
    others: tuple[tuple[str, ...], ...] = ()

    def fits(self, value: Any, scenes: Scenes) -> bool:
        return value == scenes.size_of(self.names) or value in map(scenes.size_of, self.others)

    def take(self, value: int, scenes: Scenes, selection: Selection) -> int:
        return scenes.select(selection).size_of(self.names)

    def by_group(self, value: int, scenes: Scenes, apart: Apart) -> list[Any]:
        return [scenes.size_alone(self.names, group.size, apart) for group in scenes.groups]


class Factor(NamedTuple):
    """B or K, for an embedding that shows only their product."""

    def fits(self, value: Any, scenes: Scenes) -> bool:
        return value > 0 and scenes.count % value == 0

    def take(self, value: int, scenes: Scenes, selection: Selection) -> int:
        if len(selection.scenes) > 1:
            raise ValueError("only a single scene can be taken")
        return 1

    def by_group(self, value: int, scenes: Scenes, apart: Apart) -> list[Any]:
        return [1] * len(scenes.groups)


class Holder(NamedTuple):
    """A ptr, seq_start_end or a list of sizes: of the scenes, or of each of their samples."""

    form: str
    per: Apart

    def fits(self, value: Any, scenes: Scenes) -> bool:
        length = scenes.units(self.per) + (self.form == holders.PTR)
        return holders.is_whole_numbers(value) and len(value) == length

    def sizes(self, scenes: Scenes) -> list[int]:
        return [size for size in scenes.sizes for _ in range(scenes.size_of(self.per))]

    def take(self, value: Any, scenes: Scenes, selection: Selection) -> Any:
        return holders.write(self.sizes(scenes.select(selection)), self.form, value)

    def by_group(self, value: Any, scenes: Scenes, apart: Apart) -> list[Any]:
        copies = scenes.size_alone(self.per, 1, apart)
        return [holders.write([group.size] * copies, self.form, value) for group in scenes.groups]


class Listed(NamedTuple):
    """A list or an array with an item for each scene."""

    def fits(self, value: Any, scenes: Scenes) -> bool:
        return len(value) == scenes.count

    def take(self, value: Any, scenes: Scenes, selection: Selection) -> Any:
        chosen = list(selection.scenes)
        return [value[scene] for scene in chosen] if isinstance(value, list) else value[chosen]

    def by_group(self, value: Any, scenes: Scenes, apart: Apart) -> list[Any]:
        return one_by_one(self, value, scenes, apart)


Rule = Rows | Count | Factor | Holder | Listed | OtherNodes


def one_by_one(rule: Rule, value: Any, scenes: Scenes, apart: Apart) -> list[Any]:
    return [
        Each(
            [
                rule.take(value, scenes, scenes.unit(n, apart))
                for n in scenes.unit_numbers(group, apart)
            ]
        )
        for group in scenes.groups
    ]


def rules_for(
    value: Any, name: str, scenes: Scenes, apart: Apart, order: Sequence[str]
) -> list[Rule | None]:
    """The rules that the value allows, the likeliest first. None leaves it as it is."""
    if holders.is_count(value):
        return [None, *_counts(value, name, scenes, apart)]
    if holders.is_whole_numbers(value):
        for form, per in itertools.product(
            (holders.PTR, holders.BOUNDS, holders.SIZES), ((), apart)
        ):
            sizes = Holder(form, per).sizes(scenes)
            if holders.read(value, form, sum(sizes)) == (sizes, None):
                return [Holder(form, per)]
    if isinstance(value, list) or (type(value).__name__ == "ndarray" and value.ndim):
        is_whole = len(value) == scenes.count > 1
        return [Listed(), None] if is_whole else [None]
    if not isinstance(value, Tensor) or not (layout := layout_of(value.shape, scenes, order)):
        return [None]
    if not value.is_floating_point() and value.ndim == len(layout) and value.dtype != torch.bool:
        for numbered in (apart, ()):
            if {*numbered} <= {*itertools.chain(*layout)} and _numbers_graphs(
                value, layout, scenes, numbered
            ):
                return [Rows(layout, numbered)]
    if len(layout) == 1 and layout[0] != ("b",) and value.shape[1:2] == value.shape[:1]:
        square, rows = Rows(layout * 2), Rows(layout)  # an adjacency matrix, or wide by chance
        return [rows, square] if value.is_floating_point() else [square, rows]
    # Two or three numbers at the end are likelier to be coordinates than samples or agents.
    has_coordinates = value.is_floating_point() and 1 < value.shape[-1] <= _MOST_COORDINATES
    if has_coordinates and len(layout) == value.ndim:
        shorter = layout_of(value.shape[:-1], scenes, order)
        return [Rows(shorter), Rows(layout), None] if shorter else [Rows(layout), None]
    return [Rows(layout), None]


def layout_of(shape: Sequence[int], scenes: Scenes, order: Sequence[str]) -> Layout | None:
    """The layout that explains most of the leading axes. It must run over the scenes."""
    if order == scenes.orders()[0] and tuple(shape[: len(scenes.layout)]) == scenes.shape_of(
        scenes.layout
    ):
        found = scenes.layout
    else:
        orders = [order, *scenes.orders()]
        orders += [[("b" if name == "n" else name) for name in each] for each in orders]
        layouts = [
            layout
            for names in orders
            for layout in _layouts(tuple(shape), tuple(names), scenes)
            if layout and layout[-1] and {"b", "n"} & {*itertools.chain(*layout)}
        ]
        found = max(layouts, key=lambda layout: _coverage(layout, scenes), default=())
    return found or None


def _layouts(shape: tuple[int, ...], names: tuple[str, ...], scenes: Scenes) -> Iterator[Layout]:
    yield ()
    for count in range(len(names) + 1) if shape else ():
        for axis in itertools.combinations(names, count):
            if scenes.size_of(axis) == shape[0]:
                later = names[names.index(axis[-1]) + 1 :] if axis else names
                yield from ((axis, *rest) for rest in _layouts(shape[1:], later, scenes))


def _coverage(layout: Layout, scenes: Scenes) -> tuple[int, ...]:
    names = list(itertools.chain(*layout))
    return (
        scenes.size_of(names),
        len([axis for axis in layout if axis]),
        len(names),
        "a" in names,
    )


def _counts(value: int, name: str, scenes: Scenes, apart: Apart) -> list[Rule]:
    """One for each value that the count may have for a single graph."""
    factors = [*apart, *(name for name in scenes.factors if name not in apart)]
    if not _SAMPLE_COUNT.search(name):
        factors.sort(key=lambda each: each != "b")
    by_value: dict[int, Count] = {}
    for size in range(1, len(factors) + 1):
        for names in itertools.combinations(factors, size):
            is_batched = {"b", "n", *apart} & {*names} and not {"b", "n"} <= {*names}
            alone = scenes.size_alone(names, max(scenes.sizes), apart)
            if is_batched and scenes.size_of(names) == value != alone:
                first = by_value.setdefault(alone, Count(names))
                by_value[alone] = first._replace(others=(*first.others, names))
    is_factor = 1 < value < scenes.count and scenes.count % value == 0 and 1 not in by_value
    return [*by_value.values(), *[Factor()] * is_factor]


def _numbers_graphs(value: Tensor, layout: Layout, scenes: Scenes, apart: Apart) -> bool:
    """Whether it is a batch vector: it gives each graph a number of its own, counting from 0."""
    pairs = torch.stack([value.flatten().cpu().long(), scenes.labels(layout, apart).flatten()])
    numbers = pairs.unique(dim=1)[0]
    return len(numbers) > 1 and numbers.equal(torch.arange(scenes.units(apart), device="cpu"))
