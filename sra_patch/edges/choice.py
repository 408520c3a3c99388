"""Choosing among the readings of a call, and saying what the checks found."""

import dataclasses
import itertools
import shlex
from typing import Any

from sra_patch import nested
from sra_patch.compiling import is_transformed
from sra_patch.current import HostCall
from sra_patch.edges import handed_in, samples
from sra_patch.edges.batch_statistics import Places
from sra_patch.edges.evidence import SAY_SCENES, Evidence
from sra_patch.edges.handed_in import HandedRepair
from sra_patch.edges.knowledge import KnownBuilders
from sra_patch.edges.lab import Lab
from sra_patch.edges.proof import Terms
from sra_patch.edges.readings import Reading
from sra_patch.edges.routes import AsWritten, BuilderRoute, ForwardRoute, Route
from sra_patch.edges.scenes import Scenes
from sra_patch.edges.search import FirstLook, Search
from sra_patch.edges.tracing import Tracer, flatten
from sra_patch.errors import CannotFixEdges


@dataclasses.dataclass(frozen=True)
class EdgePlan:
    """A route that has passed the checks, and the calls that it holds for."""

    reading: Reading
    pattern: tuple[object, ...]
    route: Route
    findings: dict[str, Any]
    # None for a single scene, which needs no check.
    terms: Terms | None = None
    handed: HandedRepair | None = None
    # The batch showed little, as when no agent heard another.
    is_provisional: bool = False
    # Those that had a size of 1, along which no fault could show.
    lone_axes: tuple[str, ...] = ()
    # Whether its trials ran in a higher precision than the host's.
    is_widened: bool = False
    batch_statistics: Places = frozenset()


def choose(
    call: HostCall,
    embedding: nested.Path | None,
    known: KnownBuilders,
    repairs: bool,
    proven: Reading | None = None,
) -> EdgePlan:
    """Without `repairs`, only examine the graph as it is written. Raises CannotFixEdges."""
    if embedding is None or nested.pick(call.inputs, embedding).ndim < 2:
        raise CannotFixEdges(
            "none of its inputs has a row for each agent", "Pass the embedding to forward"
        )
    if is_transformed():
        cause = "it met a new kind of call under torch.func or a CUDA graph, which allows no checks"
        raise CannotFixEdges(cause, "Call it once on such a batch beforehand")
    lab = Lab(call, embedding, known.clear_caches)
    lab.find_batch_statistics()
    earlier = known.routes.get(type(call.module))
    look, tracer = _first_look(lab)
    if known.wanted and not any(builder.host.name.endswith(known.wanted) for builder in known):
        seen = ", ".join(sorted({each.code.co_name for each in flatten(tracer.calls)})) or "none"
        cause = f"no function is named {known.wanted} (these returned edges: {seen})"
        raise CannotFixEdges(cause, "Correct SRA_EDGE_BUILDER, or unset it")
    tiers = Evidence(call, embedding, tracer.local_counts).tiers(known.runtime.settings.scenes)
    # A reading that has held once is not given up for a batch that shows less.
    tiers = itertools.chain([[proven]] if proven else [], tiers)
    strained: list[Search] = []
    silent: list[Search] = []
    problems: list[CannotFixEdges] = []
    for readings in tiers:
        if strained and any(reading.is_last_resort for reading in readings):
            break
        read = [(reading, scenes) for reading in readings if (scenes := reading.read(call))]
        for reading, scenes in read:
            if scenes.units(tuple(scenes.extras)) <= 1 and not strained:
                findings = _findings(reading, None, None)
                return EdgePlan(reading, reading.pattern(call, scenes), AsWritten(), findings)
        searches = [s for each in read for s in _searches(lab, look, *each, known, problems)]
        # Lone agents hear nobody, and an argument that holds the scenes needs no support.
        viable = [
            search
            for search in searches
            if search.has_links
            or (max(search.scenes.sizes) == 1 and (len(read) == 1 or search.reading.known))
            or search.reading.holder
            or search.reading is proven
        ]
        # A count of agents still speaks for its axis when that batch shows no links along it.
        viable += [search for search in silent if viable and search.reading.counts]
        if any(not search.has_fixed_nodes or search.reading is proven for search in viable):
            return _decide([s for s in viable if not s.has_fixed_nodes] or viable, earlier, repairs)
        strained = strained or viable
        silent += searches
        if any(reading.holder for reading, _ in read):
            break
    if strained or (silent and not problems):
        for search in () if strained or known.runtime.settings.scenes else silent:
            search.reading = search.reading._replace(is_last_resort=True)
        return _decide(strained or silent[:1], earlier, repairs)
    raise (
        problems[0]
        if problems
        else CannotFixEdges("nothing in its call says how many agents a scene has", SAY_SCENES)
    )


def _first_look(lab: Lab) -> tuple[FirstLook, Tracer]:
    try:
        with Tracer() as tracer:
            return FirstLook(lab.run(lab.values), tracer.calls), tracer
    except Exception as error:
        if lab.is_widened:
            lab.keep_hosts_precision()
            return _first_look(lab)
        remedy = "It must run as written, and more than once on one input"
        raise CannotFixEdges(f"a trial call of it failed with {error!r}", remedy) from None


def _searches(
    lab: Lab,
    look: FirstLook,
    reading: Reading,
    scenes: Scenes,
    known: KnownBuilders,
    problems: list[CannotFixEdges],
) -> list[Search]:
    """One for each repair of the edges that the graph is given, or one if they need none."""
    try:
        given = handed_in.given_edges(lab.call, reading, scenes, known)
        node_axes = samples.node_axes(look.run.observed, scenes)
        found = handed_in.handed_repairs(lab.call, given, scenes, node_axes, known) if given else []
        found = [each for each in found if each.repair.findings["was_right"]][:1] or found
        return [Search(lab, look, reading, scenes, known, each) for each in found or [None]]  # type: ignore[list-item]
    except CannotFixEdges as problem:
        problems.append(problem)
        return []


def _decide(searches: list[Search], earlier: BuilderRoute | None, repairs: bool) -> EdgePlan:
    right = [search for search in searches if not search.fault_as_written]
    untouched = [s for s in right if s.handed is None or s.handed.repair.findings["was_right"]]
    lines = {
        _partition(search): search.reading.line for search in (untouched[:1] or right or searches)
    }
    if len(lines) > 1:
        options = " or ".join(f"SRA_SCENES={shlex.quote(line)}" for line in lines.values())
        raise CannotFixEdges(
            "cannot tell which rows form a scene, and it is right under no reading",
            f"Set {options}",
        )
    search = (untouched or right or searches)[0]
    route, is_provisional = AsWritten(), not search.has_links
    if repairs and not right:
        route = search.repair(earlier)
    elif repairs and earlier is not None and not search.fault(earlier):
        route = earlier  # it may be right only because it has cached the edges that we gave it
    elif right and (hidden := search.hidden_fault(route)):
        search.fault_as_written = f"{hidden} in a trial batch made from its scenes"
        try:
            route = search.repair(earlier) if repairs else route
        except CannotFixEdges:  # this batch is right, and the next ones are checked one by one
            search.fault_as_written, is_provisional = None, True
    handed = search.handed if repairs and not untouched else None
    findings = _findings(search.reading, search, route if repairs else None)
    lone_axes = tuple(name for name, size in search.scenes.factors.items() if size == 1)
    pattern = search.reading.pattern(search.lab.call, search.scenes)
    return EdgePlan(
        search.reading,
        pattern,
        route,
        findings,
        search.terms,
        handed,
        is_provisional,
        lone_axes,
        search.lab.is_widened,
        search.lab.batch_statistics,
    )


def _partition(search: Search) -> Any:
    """Readings that put the same rows together are one."""
    scenes = search.scenes
    labels = (
        scenes.labels(scenes.layout, search.terms.apart + search.terms.mixed).flatten().tolist()
    )
    first: dict[int, int] = {}
    return tuple(first.setdefault(label, len(first)) for label in labels)


def _findings(reading: Reading, search: Search | None, route: Route | None) -> dict[str, Any]:
    """As the run record and the doctor give them. `route` is None if nothing is repaired."""
    edges: dict[str, Any] = {
        "scenes": reading.line,
        "route": (route or AsWritten).name,
        "is_checked": False,
        "fault": None,
    }
    found: dict[str, Any] = {
        "edges": edges,
        "builders": [],
        "edge_problem": None,
        "single_scene": search is None,
    }
    if search is None:
        return found
    in_use = route.repairs if isinstance(route, BuilderRoute) else []
    seen = sorted(
        search.builder_routes(), key=lambda r: not all(x.findings["was_right"] for x in r.repairs)
    )
    repairs = [r for r in in_use if any(r in each.repairs for each in seen)] or (
        seen[0].repairs if seen else in_use
    )
    repairs = [search.handed.repair, *repairs] if search.handed else repairs
    builders = list({repair.findings["name"]: dict(repair.findings) for repair in repairs}.values())
    fault = search.cause
    if search.handed and not builders[0]["was_right"]:
        fault, edges["route"] = (
            "it is given the wrong edges",
            "builder" if route else edges["route"],
        )
    if not fault and not in_use:  # a numbering that we did not think of
        builders = [builder for builder in builders if builder["was_right"]]
    for builder in builders if edges["route"] == AsWritten.name else ():
        builder["crossing_share_in_use"] = builder["crossing_share"]
    edges |= {
        "is_checked": search.has_links or bool(fault),
        "fault": fault,
        "batch": search.scenes.describe(search.terms.apart + search.terms.mixed),
        "mend": search.line_to_mend() if fault else None,
        "is_batched": route.is_batched if isinstance(route, ForwardRoute) else None,
    }
    return found | {"builders": builders}
