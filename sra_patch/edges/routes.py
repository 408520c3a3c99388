"""The ways to run a graph so that each scene gets what it would get alone."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sra_patch import nested
from sra_patch.compiling import eagerly
from sra_patch.current import HostCall
from sra_patch.edges import left_behind
from sra_patch.edges.arguments import Apart
from sra_patch.edges.builder import Builder
from sra_patch.edges.function import Values
from sra_patch.edges.lab import implicit_counts
from sra_patch.edges.repair import Repair
from sra_patch.edges.scenes import Layout, Scenes
from sra_patch.edges.splitter import GroupResult, SceneSplitter, Tensors
from sra_patch.torch_compat import is_compiling

# Runs a call with a source of edges, or None. Gives its result, and what was measured in it.
Execute = Callable[[HostCall, Any], tuple[Any, list[Any]]]


class Misfit(BaseException):
    """A call is not like the one that its route was found on. It passes through the host's code."""


class Route:
    """The graph as it is written."""

    name = "as written"
    # Whether it keeps edges off the samples of a scene that it is given alone.
    repairs_samples = False
    runs_whole_batch = True

    def edge_source(self, scenes: Scenes) -> Any:
        return None

    def run(self, call: HostCall, scenes: Scenes, execute: Execute) -> tuple[Any, list[Any]]:
        return execute(call, self.edge_source(scenes))

    def run_plainly(self, call: HostCall, scenes: Scenes) -> Any:
        return self.run(call, scenes, lambda each, edges: (each.run(None, edges), []))[0]


AsWritten = Route


class BuilderRoute(Route):
    """The graph's builders are replaced."""

    name = "builder"
    repairs_samples = True

    def __init__(self, repairs: list[Repair]) -> None:
        self.repairs = repairs

    def edge_source(self, scenes: Scenes) -> Any:
        if not is_compiling():
            for repair in self.repairs:
                if repair.builder.cache_is_stale:
                    repair.builder.cache_is_stale = False
                    repair.builder.host.clear_caches()
        return functools.partial(self._edges, scenes)

    def _edges(self, scenes: Scenes, builder: Builder, values: Values) -> Any:
        ours = [repair for repair in self.repairs if repair.builder is builder]
        for repair in ours:
            if (edges := repair.edges(values, scenes)) is not None:
                return edges
        if ours:
            raise Misfit
        return builder.host(values)


class ForwardRoute(Route):
    """The graph's forward runs on each scene, and the results are put together."""

    name = "forward"
    runs_whole_batch = False

    def __init__(
        self, splitter: SceneSplitter, apart: Apart, layouts: dict[nested.Path, Layout]
    ) -> None:
        self._splitter, self._apart, self._layouts = splitter, apart, layouts
        self.is_batched = False

    def run(self, call: HostCall, scenes: Scenes, execute: Execute) -> tuple[Any, list[Any]]:
        return eagerly(self._run_guarded, call, scenes, execute)

    def _run_guarded(
        self, call: HostCall, scenes: Scenes, execute: Execute
    ) -> tuple[Any, list[Any]]:
        # vmap is only for a forward that leaves no tensor behind.
        self.is_batched = self.is_batched and not left_behind.hooked_layers(call.module)
        if self.is_batched:
            return self._run(call, scenes, execute)
        with left_behind.guarded(call.module, call.inputs):
            return self._run(call, scenes, execute)

    def _run(self, call: HostCall, scenes: Scenes, execute: Execute) -> tuple[Any, list[Any]]:
        counts, attributes = implicit_counts(call), vars(call.module)
        values = (*call.inputs, counts.read(self._splitter.implicit))
        if not self._splitter.fits(values, scenes):
            raise Misfit
        # A count of calls on the module is to go up by one, not by one for each scene.
        numbers = {name: n for name, n in attributes.items() if type(n) in (int, float)}
        shells: list[Any] = []

        def one_graph(values: Any) -> Tensors:
            attributes.update(numbers)
            with counts.set_to(values[2]):
                result, stats = execute(call.given(values[:2]), None)
            shells.append((result, stats))
            results = [nested.pick(result, path) for path in self._layouts]
            return (*results, *[tensor for _, tensor in nested.tensors(stats)])

        groups = self._splitter.map(one_graph, values, scenes, self._apart, self.is_batched)
        result = shells[0][0]
        for number, (path, layout) in enumerate(self._layouts.items()):
            parts = [_column(group, number) for group in groups]
            result = nested.replace(result, path, self._put_together(parts, layout, scenes))
        return result, self._stats(groups, shells)

    def _put_together(self, parts: list[Tensor], layout: Layout, scenes: Scenes) -> Tensor:
        shape, rest = scenes.shape_of(layout), parts[0].shape[1 + len(layout) :]
        places = torch.arange(torch.Size(shape).numel(), device="cpu").view(shape)
        places = torch.cat(
            [each.flatten() for each in scenes.by_group(places, layout, self._apart)]
        )
        rows = torch.cat([part.reshape(-1, *rest) for part in parts])
        back = places.argsort().to(rows.device, non_blocking=True)
        return rows.index_select(0, back).view(*shape, *rest)

    def _stats(self, groups: list[GroupResult], shells: list[Any]) -> list[Any]:
        if not self.is_batched:
            return list(itertools.chain(*(stats for _, stats in shells)))
        found = []
        for group, (_, stats) in zip(groups, shells, strict=True):  # vmap's own must not leave it
            for number, (path, _) in enumerate(nested.tensors(stats), start=len(self._layouts)):
                column = _column(group, number)
                stats = nested.replace(stats, path, column[0] if column.ndim == 1 else column)
            found += stats
        return found


def _column(group: GroupResult, number: int) -> Tensor:
    return (
        group[number] if isinstance(group, tuple) else torch.stack([each[number] for each in group])
    )
