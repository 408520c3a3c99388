"""A way to read the scenes from a call."""

import inspect
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from sra_patch import nested
from sra_patch.compiling import remembered
from sra_patch.current import HostCall
from sra_patch.edges import holders
from sra_patch.edges.scenes import Layout, Scenes

AGENT_COUNT = re.compile(
    r"_?(a|(n|num|nb|max)_?(agent|player|ped|pedestrian|actor|vehicle)s?"
    r"|(agent|player)s?(_?(num|count|size))?|(agents|nodes)_per_(scene|graph)|(scene|graph)_size)",
    re.IGNORECASE,
)


class Source(NamedTuple):
    """Where a size is read on each call: an argument, one of its axes, an attribute, or nowhere."""

    value: int
    path: nested.Path | None = None
    axis: int | None = None
    attribute: str | None = None

    def read(self, call: HostCall) -> Any:
        if self.path is None:
            return self.value if self.attribute is None else getattr(call.module, self.attribute)
        value = nested.pick(call.inputs, self.path)
        return value if self.axis is None else value.shape[self.axis]


class Reading(NamedTuple):
    """One way to read the scenes from a call."""

    embedding: nested.Path
    layout: Layout
    # The value of SRA_SCENES that asks for it.
    line: str
    known: tuple[tuple[str, Source], ...] = ()
    holder: tuple[nested.Path, str] | None = None
    # The sizes were seen only in the host's local variables, so they hold for this shape alone.
    only_for: tuple[int, ...] | None = None
    # The counts of agents, and arguments that may be the B or the K of a joined axis.
    counts: tuple[Source, ...] = ()
    # Nothing speaks for it but that the usual reading failed.
    is_last_resort: bool = False

    def pattern(self, call: HostCall, scenes: Scenes) -> tuple[object, ...]:
        if not self.counts:
            return (scenes.pattern(),)
        counts = [source.read(call) for source in self.counts]
        return scenes.pattern(), *[(n == 1, n == scenes.factors["a"]) for n in counts]

    def read(self, call: HostCall) -> Scenes | None:
        shape = nested.pick(call.inputs, self.embedding).shape[:-1]
        if self.holder is None:
            return self._equal_scenes(shape, *[source.read(call) for _, source in self.known])
        if (sizes := self._factors(shape, ())) is None:
            return None
        found = holders.read(nested.pick(call.inputs, self.holder[0]), self.holder[1], sizes["n"])
        if found is None or not found[0]:
            return None
        agents, order = found
        if order is not None or min(agents) != max(agents):
            return Scenes(len(agents), agents, self._extras(sizes), self.layout, order)
        layout = tuple(("b", "a") if axis == ("n",) else axis for axis in self.layout)
        return Scenes(len(agents), agents[0], self._extras(sizes), layout)

    @remembered
    def _equal_scenes(self, shape: tuple[int, ...], *known: int) -> Scenes | None:
        if (sizes := self._factors(shape, known)) is None:
            return None
        return Scenes(sizes["b"], sizes["a"], self._extras(sizes), self.layout)

    def _extras(self, sizes: dict[str, int]) -> dict[str, int]:
        return {name: sizes[name] for axis in self.layout for name in axis if name[0] in "kt"}

    def _factors(self, shape: tuple[int, ...], known: tuple[int, ...]) -> dict[str, int] | None:
        if self.only_for is not None and self.only_for != shape:
            return None
        sizes = {name: size for (name, _), size in zip(self.known, known, strict=True)}
        for axis, size in zip(self.layout, shape, strict=True):
            part = math.prod([sizes[name] for name in axis if name in sizes])
            unknown = [name for name in axis if name not in sizes]
            if part < 1 or (size % part if unknown else size != part):
                return None
            if unknown:
                sizes[unknown[0]] = size // part
        return sizes


def named_leaves(call: HostCall) -> Iterator[tuple[nested.Path, str, Any]]:
    """Each argument and each thing inside one, with a name such as `data.batch`."""
    parameters = list(inspect.signature(call.forward).parameters)[1:]
    for path, leaf in nested.leaves(
        call.inputs, lambda v: v is not call.inputs[0] and holders.is_whole_numbers(v)
    ):
        if len(path) > 1:
            is_named = path[0] == 1 or path[1] >= len(parameters)
            yield (
                path,
                ".".join(map(str, (path[1] if is_named else parameters[path[1]], *path[2:]))),
                leaf,
            )
