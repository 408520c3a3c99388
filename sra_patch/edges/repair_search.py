"""Finding, by trying them, which of a builder's arguments grow with the batch."""

import functools
from typing import Any

import torch

from sra_patch import nested
from sra_patch.current import Context, run_in
from sra_patch.edges import holders
from sra_patch.edges.builder import Builder
from sra_patch.edges.edge_format import format_of
from sra_patch.edges.function import Values
from sra_patch.edges.nodes import Numbering, distinct_edges
from sra_patch.edges.repair import Repair
from sra_patch.edges.scenes import Scenes
from sra_patch.edges.splitter import (
    Outcome,
    SceneSplitter,
    can_batch,
    find_splitter,
    share_of,
)
from sra_patch.trials import trial


def find_repair(
    builder: Builder, values: Values, result: Any, scenes: Scenes, numbering: Numbering
) -> Repair | None:
    """None if the builder cannot be asked for one scene, or already gives just one."""
    host, apart, edges = builder.host, numbering.apart, format_of(result)
    if edges is None:
        return None
    values = (*values[:-1], host.implicit_counts(values).all())
    own = edges.edge_index(edges.tensors(result))
    is_one_scene = own.numel() and own.max() < max(scenes.sizes)
    if is_one_scene and len(distinct_edges(own)) == own.shape[1] and not nested.tensors(values):
        return None  # the host repeats it for each scene
    samples, by_size = scenes.size_of(apart), scenes.largest_first()
    chosen = [
        scenes.unit(n, apart) for n in (by_size[0] * samples, (by_size[-1] + 1) * samples - 1)
    ]

    def run_alone(splitter: SceneSplitter) -> Outcome | None:
        indexes = []
        for selection in chosen:
            try:
                with trial(host.original, values):
                    alone = run_in(Context(builder), host, splitter.take(values, scenes, selection))
                    indexes.append(index := edges.edge_index(edges.tensors(alone)))
            except Exception:
                return None
            if (
                len(index) != 2
                or ((index < 0) | (index >= scenes.sizes[selection.scenes[0]])).any()
            ):
                return None
        has_links = any(bool((index[0] != index[1]).any()) for index in indexes)
        return Outcome(
            has_links, [share_of(x.shape[1], own.shape[1], scenes.units(apart)) for x in indexes]
        )

    # Edges among its arguments are one scene's, for it to repeat.
    templates: dict[nested.Path, Any] = {
        path: None
        for path, x in nested.tensors(values)
        if format_of(x)
        and x.numel()
        and 0 <= x.min() <= x.max() < max(scenes.sizes)
        and own.numel() % x.numel() == 0
    }
    found = find_splitter(values, scenes, apart, numbering.order, run_alone, templates)
    if found is None or not found[0].rules:
        return None
    repair = Repair(builder, edges, found[0], numbering)
    agents = [
        path
        for path, n in nested.leaves(values[:-1])
        if holders.is_count(n) and n == scenes.factors.get("a")
    ]
    repair.agents_at = next((path for path in agents if path not in dict(found[0].rules)), None)
    values = repair.with_implicit(values)
    with trial(host.original, values):
        repair.is_batched = can_batch(functools.partial(repair.union, values, scenes), values[0])
    with trial(host.original, values):
        before = torch.get_rng_state()
        union = edges.edge_index(repair.union(values, scenes))
        # One draw must not stand for all scenes.
        repair.is_batched &= before.equal(torch.get_rng_state())
    repair.findings = {
        "name": host.name,
        "scenes": scenes.units(apart),
        "agents": max(scenes.sizes),
        "crossing_share": numbering.crossing_share(own, scenes),
        "crossing_share_in_use": numbering.crossing_share(union, scenes),
        "was_right": own.shape == union.shape and distinct_edges(own).equal(distinct_edges(union)),
        "scene_by_scene": not repair.is_batched,
    }
    return repair
