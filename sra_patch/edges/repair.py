"""Calling a builder for each scene alone, and joining its results."""

from typing import Any

from sra_patch import nested
from sra_patch.compiling import eagerly
from sra_patch.current import Context, run_in
from sra_patch.edges.builder import Builder
from sra_patch.edges.builder_scenes import scenes_in
from sra_patch.edges.edge_format import EdgeFormat
from sra_patch.edges.function import Values
from sra_patch.edges.nodes import Numbering
from sra_patch.edges.scenes import Scenes
from sra_patch.edges.splitter import SceneSplitter, Tensors
from sra_patch.edges.union import Union
from sra_patch.torch_compat import is_compiling


class Repair:
    """How one builder's arguments are cut into scenes."""

    def __init__(
        self, builder: Builder, edges: EdgeFormat, splitter: SceneSplitter, numbering: Numbering
    ) -> None:
        self.builder, self.numbering = builder, numbering
        self._format, self._splitter = edges, splitter
        self.is_batched = True
        # What its own edges were like, on the batch that it was found on.
        self.findings: dict[str, Any] = {}
        self._latest: Scenes | None = None
        # The argument that counts a scene's agents, if one does.
        self.agents_at: nested.Path | None = None
        self._union = Union(edges.parts, numbering)

    def fits(self, values: Values, scenes: Scenes) -> bool:
        return self._splitter.fits(self.with_implicit(values), scenes)

    def edges(self, values: Values, scenes: Scenes) -> Any:
        """The right edges, or None if these arguments are not the kind that it knows."""
        values = self.with_implicit(values)
        if not self._splitter.fits(values, scenes):
            return None
        if not is_compiling():
            self._latest, self.builder.latest_repair = scenes, self
        if self.is_batched and scenes.ragged_sizes is None:
            return self._format.rebuild(self.union(values, scenes))
        return self._format.rebuild(eagerly(self.union, values, scenes))

    def outside_forward(self, values: Values) -> Any:
        """With no call of the graph to give the scenes, the arguments must."""
        if (latest := self._latest) is None:
            return None
        values = self.with_implicit(values)
        try:
            scenes = scenes_in(values, self._splitter, self.agents_at, latest)
        except (LookupError, AttributeError, TypeError):
            return None
        return scenes and self.edges(values, scenes)

    def with_implicit(self, values: Values) -> Values:
        if not self._splitter.implicit:
            return values
        return (
            *values[:-1],
            self.builder.host.implicit_counts(values).read(self._splitter.implicit),
        )

    def union(self, values: Values, scenes: Scenes) -> Tensors:
        # A builder may call another builder, which must then see its one scene as written.
        arguments = self._one_graph, values, scenes, self.numbering.apart, self.is_batched
        groups = run_in(Context(self), self._splitter.map, *arguments)
        return self._union.of(groups, scenes)

    def _one_graph(self, values: Values) -> Tensors:
        return self._format.tensors(self.builder.host(values))
