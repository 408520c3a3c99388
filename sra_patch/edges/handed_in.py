"""Edges that the graph's caller builds and hands in as an argument."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sra_patch import nested
from sra_patch.current import HostCall
from sra_patch.edges.arguments import Apart, layout_of
from sra_patch.edges.builder import Builder
from sra_patch.edges.edge_format import EdgeFormat, Part, format_of
from sra_patch.edges.nodes import numberings
from sra_patch.edges.readings import Reading, named_leaves
from sra_patch.edges.repair import Repair
from sra_patch.edges.repair_search import find_repair
from sra_patch.edges.routes import Misfit
from sra_patch.edges.scenes import Scenes
from sra_patch.edges.subgraph import Subgraph
from sra_patch.errors import CannotFixEdges
from sra_patch.trials import trial

_EDGE_NAME = re.compile(r"edge|src|dst|sender|receiver|pairs|links|^ei$|^e$", re.IGNORECASE)


def may_take_edges(forward: Callable[..., Any]) -> bool:
    names = inspect.signature(forward).parameters
    return any(_EDGE_NAME.search(name) or name in ("index", "data") for name in names)


def given_edges(
    call: HostCall, reading: Reading, scenes: Scenes, builders: Iterable[Builder]
) -> EdgeFormat | None:
    """Where the edges lie among the inputs, with every input that has a value for each of them."""
    recording = [builder for builder in builders if builder.records_calls]
    ids = {
        path: leaf
        for path, name, leaf in named_leaves(call)
        if isinstance(leaf, Tensor)
        and leaf.dtype in (torch.int64, torch.int32)
        and 0 < leaf.ndim <= 2
        if path != (reading.holder or [None])[0]
        if _EDGE_NAME.search(name.rpartition(".")[2])
        or any(builder.call_behind(leaf) for builder in recording)
        or (len(leaf) == 2 == leaf.ndim and not layout_of(leaf.shape, scenes, scenes.orders()[0]))
    }
    found = format_of(list(ids.values()))
    if found is None:
        return None
    paths = list(ids)
    parts = [part._replace(path=paths[part.path[0]]) for part in found.parts if part.holds_node_ids]
    count = ids[parts[0].path].shape[parts[0].axis]
    for path, tensor in nested.tensors(call.inputs):
        is_per_edge = tensor.shape[:1] == (count,) and all(path != part.path for part in parts)
        if is_per_edge and not layout_of(tensor.shape[:1], scenes, scenes.orders()[0]):
            parts.append(Part(path, 0, False))
    return EdgeFormat(tuple(parts), None)


def subgraph_of(
    edges: EdgeFormat, inputs: Any, scenes: Scenes, node_axes: Apart
) -> Subgraph | None:
    """None if the edges join scenes, or pile up in one: then no scene's own can be told."""
    index = edges.edge_index(edges.tensors(inputs))
    for apart in (node_axes, ()):
        for numbering in numberings(scenes, node_axes):
            if not numbering.crossing_share(index, scenes, apart):
                return (
                    None
                    if numbering.is_piled(index, scenes, apart)
                    else Subgraph(edges, numbering, apart)
                )
    return None


class HandedRepair(NamedTuple):
    """Asks the caller's builder again, for each scene, as its edges enter the graph."""

    repair: Repair
    # Where each of the builder's tensors is among the graph's inputs, if it is.
    paths: tuple[nested.Path | None, ...]

    def apply(self, inputs: Any, scenes: Scenes) -> Any:
        given = nested.pick(inputs, next(filter(None, self.paths)))
        values = self.repair.builder.call_behind(given)
        edges = values and self.repair.edges(values, scenes)
        if edges is None:
            raise Misfit
        for path, (_, tensor) in zip(self.paths, nested.tensors(edges), strict=True):
            if path is not None:
                inputs = nested.replace(inputs, path, tensor.to(given.device))
        return inputs


def handed_repairs(
    call: HostCall, edges: EdgeFormat, scenes: Scenes, node_axes: Apart, builders: Iterable[Builder]
) -> list[HandedRepair]:
    """One for each way in which the nodes may be numbered. Empty if the builder is not known."""
    given = edges.tensors(call.inputs)[0]
    for builder in builders:
        if builder.records_calls and (values := builder.call_behind(given)):
            with trial(builder.host.original, values):
                result = builder.host(values)
            paths = tuple(_place_of(tensor, edges, call) for _, tensor in nested.tensors(result))
            repairs = [
                find_repair(builder, values, result, scenes, each)
                for each in numberings(scenes, node_axes)
            ]
            if found := [HandedRepair(repair, paths) for repair in repairs if repair is not None]:
                _require_all_replaced(found, edges)
                return found
    return []


def _place_of(built: Tensor, edges: EdgeFormat, call: HostCall) -> nested.Path | None:
    for part, given in zip(edges.parts, edges.tensors(call.inputs), strict=True):
        if (
            built.dtype == given.dtype
            and built.shape == given.shape
            and built.to(given.device).allclose(given)
        ):
            return part.path
    return None


def _require_all_replaced(found: list[HandedRepair], edges: EdgeFormat) -> None:
    was_right = any(each.repair.findings["was_right"] for each in found)
    if not was_right and any(part.path not in found[0].paths for part in edges.parts):
        name = found[0].repair.builder.host.name
        raise CannotFixEdges(
            f"its caller makes other inputs from {name}'s edges, which a repair would leave wrong",
            f"Mend {name}, or compute those inputs inside the graph",
        )
