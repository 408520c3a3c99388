"""The readings that a call allows, and what speaks for each."""

import itertools
import math
import re
from collections.abc import Iterator

from torch import Tensor

from sra_patch import nested
from sra_patch.current import HostCall
from sra_patch.edges import holders
from sra_patch.edges.holders import is_count
from sra_patch.edges.readings import AGENT_COUNT, Reading, Source, named_leaves
from sra_patch.edges.scenes import Layout
from sra_patch.errors import CannotFixEdges
from sra_patch.settings.axes import is_argument_name, parse_axes

_SCENE_COUNT = re.compile(r"b|bs|batch(_?size)?|(n|num)_?(graphs|scenes)", re.IGNORECASE)
_SCENE_HOLDER = re.compile(
    r"batch|scene|graph|seq|ptr|size|split|group|start|count|^b$", re.IGNORECASE
)
SAY_SCENES = "Say which rows form a scene, as in SRA_SCENES=batch or SRA_SCENES='(b a=11) k d'"


class Evidence:
    """What one call says of its scenes. `local_counts` are the whole numbers of its functions."""

    def __init__(
        self, call: HostCall, embedding: nested.Path, local_counts: list[dict[str, int]]
    ) -> None:
        self._call, self._embedding, self._locals = call, embedding, local_counts
        self._shape = tuple(nested.pick(call.inputs, embedding).shape[:-1])
        self._leaves = [each for each in named_leaves(call) if each[0] != embedding]

    def tiers(self, asked: str | None) -> Iterator[list[Reading]]:
        """Strongest first. A later tier counts only if the graph fits no earlier one."""
        if asked:
            yield [self._as_asked(asked)]
            return
        holding = list(self._by_holders())
        named = [r for r in holding if _SCENE_HOLDER.search(r.line.rpartition(".")[2])]
        # Any whole numbers may be a batch vector: diffusion steps, or the agents' teams.
        telling = [r for r in holding if self._is_telling(r)]
        if certain := named or [r for r in telling if len(self._shape) == 1 or not _is_vector(r)]:
            yield certain
        shape, counts = self._shape, self._agent_counts()
        matching = [a for a, size in enumerate(shape) if a and any(c.value == size for c in counts)]
        for axis in self._as_declared(matching):
            yield [*telling, *self._credible([self._with_agents_at(axis)])]
        yield [*telling, *self._credible(self._by_counts())]
        for axis in () if counts else range(1, len(self._shape) - 1)[::-1]:
            yield [self._with_agents_at(axis)._replace(is_last_resort=True)]
        yield [r for r in holding if len(self._shape) == 1]
        if any(leaf is None and _SCENE_HOLDER.search(name) for _, name, leaf in self._leaves):
            yield [self._with_agents_at(0)]  # as in PyG, no batch vector means one scene

    def _credible(self, readings: list[Reading]) -> Iterator[Reading]:
        """Any graph is right on one scene, so that reading may not overrule the caller's count."""
        passed = [c.value for c in self._agent_counts() if c.path and self._shape[0] % c.value == 0]
        for reading in readings:
            scenes = reading.read(self._call)
            if scenes and (not passed or scenes.count > 1 or scenes.factors["a"] in passed):
                yield reading

    def _as_asked(self, asked: str) -> Reading:
        if is_argument_name(asked):
            for reading in self._by_holders():
                if f".{asked}." in f".{reading.line}.":
                    return reading
            names = ", ".join(dict.fromkeys(name for _, name, _ in self._leaves)) or "none"
            cause = f"no argument {asked} gives scenes for an embedding with rows {self._shape}"
            raise CannotFixEdges(cause, f"Correct SRA_SCENES; the other arguments are {names}")
        return self._from_axes(asked)

    def _from_axes(self, asked: str) -> Reading:
        axes = parse_axes(asked)
        names = [name for axis in axes for name, _ in axis if name != "a"]
        scene = "b" if "b" in names else next(iter(names), "b")
        rename = {name: f"{'t' if name[0] == 't' else 'k'}{n}" for n, name in enumerate(names)}
        rename |= {scene: "b", "a": "a"}
        known = {rename[name]: Source(size) for axis in axes for name, size in axis if size}
        layout = [[rename[name] for name, _ in axis] for axis in axes]
        for axis in layout:
            if "a" in axis and len(axis) > 1 and "a" not in known and {*axis} - {"a"} - {*known}:
                known |= dict(zip("a", self._agent_counts(), strict=False))
            # Nothing tells (b k) apart, and nothing needs to.
            unknown = sorted(name for name in axis if name not in known and name != "a")
            known |= {name: Source(1) for name in unknown[1:]}
        if not names:
            layout[0].insert(0, "b")
            known["b"] = Source(1)
        reading = Reading(self._embedding, tuple(map(tuple, layout)), asked, tuple(known.items()))
        is_solved = all(sum(name not in known for name in axis) <= 1 for axis in layout)
        if len(axes) != len(self._shape) or not is_solved or reading.read(self._call) is None:
            cause = f"SRA_SCENES='{asked}' does not describe an embedding with rows {self._shape}"
            raise CannotFixEdges(cause, "Give each of its axes, and the size of a in a joined one")
        return reading

    def _by_holders(self) -> Iterator[Reading]:
        for (path, name, leaf), (axis, size) in itertools.product(
            self._leaves, enumerate(self._shape)
        ):
            if form := holders.form_of(leaf, size):
                yield Reading(
                    self._embedding, self._named({axis: ("n",)}), name, holder=(path, form)
                )

    def _is_telling(self, reading: Reading) -> bool:
        scenes = reading.read(self._call)
        if scenes is None or not 1 < scenes.count < sum(scenes.sizes):
            return False
        vector = nested.pick(self._call.inputs, reading.holder[0])  # type: ignore[index]
        is_numbered = not _is_vector(reading) or max(vector) == scenes.count - 1
        return is_numbered and (scenes.order is None or len(self._shape) == 1)

    def _by_counts(self) -> list[Reading]:
        shape, counts = self._shape, self._agent_counts()
        joined = [
            self._joined(axis, "a", count)
            for count in counts or self._unnamed_counts()
            for axis, size in enumerate(shape)
            if size % count.value == 0 and (axis == 0 or size > count.value)
        ]
        if len(shape) == 1:
            groups = [
                Source(n, path)
                for path, name, n in self._leaves
                if is_count(n) and _SCENE_COUNT.fullmatch(name)
            ]
            return joined or [self._joined(0, "b", each) for each in groups if each.value]
        shared = [
            self._with_agents_at(axis)
            for axis in range(1, len(shape) - 1)
            if any(
                x.shape[:2] == (shape[0], shape[axis]) and x.shape[: len(shape)] != shape
                for _, x in self._tensors()
            )
            and shape[axis] != shape[-1]
        ]
        return [*joined, *shared, self._with_agents_at(len(shape) - 1)]

    def _as_declared(self, axes: list[int]) -> list[int]:
        """Of axes of one size, the one that `B, A, K, D = x.shape` names; or all, last first."""
        for counts in self._locals if len(axes) > 1 else ():
            names, sizes = list(counts), tuple(counts.values())
            for start in range(len(names)):
                if sizes[start : start + len(self._shape)] == self._shape:
                    named = [axis for axis in axes if AGENT_COUNT.fullmatch(names[start + axis])]
                    return named or axes[::-1]
        return axes[::-1]

    def _agent_counts(self) -> list[Source]:
        """Whole numbers whose names say that they count agents."""
        counts = [
            (name.rpartition(".")[2], Source(n, path))
            for path, name, n in self._leaves
            if is_count(n)
        ]
        counts += [
            (name, Source(n, attribute=name))
            for name, n in vars(self._call.module).items()
            if is_count(n)
        ]
        readable = [source for _, source in counts] + self._other_axes()
        for name, n in itertools.chain(*(each.items() for each in self._locals)):
            alike = [source for source in readable if source.value == n and source.path is not None]
            counts.append((name, alike[0] if len(alike) == 1 else Source(n)))
        named: dict[int, Source] = {}
        for name, source in counts:
            if source.value > 0 and AGENT_COUNT.fullmatch(name):
                named.setdefault(source.value, source)
        return list(named.values())

    def _unnamed_counts(self) -> list[Source]:
        """Numbers that multiply to the rows of a flat embedding, or the axes of another input."""
        found = self._other_axes()
        arguments = [Source(n, path) for path, _, n in self._leaves if is_count(n)]
        for counts in (arguments, *([*map(Source, each.values())] for each in self._locals)):
            for size in (3, 2) if len(self._shape) == 1 and not found else ():
                for factors in itertools.combinations(counts[:8], size):
                    if math.prod(each.value for each in factors) == self._shape[0] > 0:
                        found = found or list(factors[::-1])
        return found

    def _other_axes(self) -> list[Source]:
        """`A`, where the embedding joins the `[B, A]` or `[B, K, A]` of another input."""
        return [
            Source(x.shape[axis], path, axis)
            for path, x in self._tensors()
            for axis in range(1, x.ndim - x.is_floating_point())
            if math.prod(x.shape[: axis + 1]) == self._shape[0] > x.shape[0] and x.shape[axis] > 1
        ]

    def _tensors(self) -> list[tuple[nested.Path, Tensor]]:
        return [(path, leaf) for path, _, leaf in self._leaves if isinstance(leaf, Tensor)]

    def _with_agents_at(self, axis: int) -> Reading:
        if axis == 0:
            return self._joined(0, "b", Source(1))
        layout = self._named({0: ("b",), axis: ("a",)})
        counts = tuple(self._agent_counts())
        return Reading(self._embedding, layout, _spelled(layout, ""), counts=counts)

    def _joined(self, axis: int, name: str, source: Source) -> Reading:
        layout = self._named({0: ("b",), axis: ("k9", "a")} if axis else {0: ("b", "a")})
        agents = source.value if name == "a" else self._shape[axis] // source.value
        is_local = source.path is None and source.attribute is None and name == "a"
        return Reading(
            self._embedding,
            layout,
            _spelled(layout, f"={agents}"),
            ((name, source),),
            only_for=self._shape if is_local else None,
            counts=tuple(
                Source(n, path)
                for path, _, n in self._leaves
                if is_count(n) and n > 0 and self._shape[axis] % n == 0
            ),
        )

    def _named(self, given: dict[int, tuple[str, ...]]) -> Layout:
        """The first other axis holds samples, unless the host calls it T. Later ones hold time."""
        others = [axis for axis in range(len(self._shape)) if axis not in given]
        called = {(name.lower(), n) for each in self._locals for name, n in each.items()}
        is_time = [
            axis != others[0]
            or (("t", self._shape[axis]) in called and ("k", self._shape[axis]) not in called)
            for axis in others
        ]
        extras = {
            axis: (f"{'t' if time else 'k'}{axis}",)
            for axis, time in zip(others, is_time, strict=True)
        }
        return tuple((given | extras)[axis] for axis in range(len(self._shape)))


def _is_vector(reading: Reading) -> bool:
    return reading.holder is not None and reading.holder[1] == holders.VECTOR


def _spelled(layout: Layout, agents: str) -> str:
    letters = [name[0] for axis in layout for name in axis]

    def word(name: str) -> str:
        return "a" + agents if name == "a" else name if letters.count(name[0]) > 1 else name[0]

    words = [" ".join(map(word, axis)) for axis in layout]
    return " ".join([*(f"({each})" if " " in each else each for each in words), "d"])
