"""Finding the scenes of a call, and the fastest route that passes the checks on it."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from sra_patch import nested, sharding
from sra_patch.edges import handed_in, samples
from sra_patch.edges.arguments import Apart
from sra_patch.edges.handed_in import HandedRepair
from sra_patch.edges.knowledge import KnownBuilders
from sra_patch.edges.lab import Lab, Run, Values
from sra_patch.edges.nodes import Numbering, numberings
from sra_patch.edges.proof import CROSSING, MISPLACED, Proof, Terms, outputs
from sra_patch.edges.readings import Reading
from sra_patch.edges.repair import Repair
from sra_patch.edges.repair_search import find_repair
from sra_patch.edges.routes import AsWritten, BuilderRoute, ForwardRoute, Misfit, Route
from sra_patch.edges.samples import Axis
from sra_patch.edges.scenes import Scenes, Selection
from sra_patch.edges.single_scene import SingleSceneSearch, nearer
from sra_patch.edges.splitter import can_batch
from sra_patch.edges.subgraph import Subgraph
from sra_patch.edges.tracing import BuilderCall, flatten
from sra_patch.errors import CannotFixEdges

_NOT_BY_EDGES = (
    "its edges look right, but it mixes scenes, as a mean or maximum over the batch does"
)
_ONE_BUILDER = "Build the batch's edges in one method, from its arguments alone"


class FirstLook(NamedTuple):
    """The call as the host wrote it, with the functions that returned edges in it."""

    run: Run
    builder_calls: list[BuilderCall]


class Search:
    """The trials of one call under one reading. Raises CannotFixEdges."""

    def __init__(
        self,
        lab: Lab,
        look: FirstLook,
        reading: Reading,
        scenes: Scenes,
        known: KnownBuilders,
        handed: HandedRepair | None,
    ) -> None:
        self.lab, self.reading, self.scenes, self.handed = lab, reading, scenes, handed
        self._look, self._known = look, known
        self._node_axes = samples.node_axes(look.run.observed, scenes)
        self._values: Values = lab.values
        if handed is not None:
            with lab.conditions(lab.values, None):
                inputs = handed.apply(lab.call.inputs, scenes)
            for path in filter(None, handed.paths):
                self._values = nested.replace(
                    self._values, path, nested.pick(inputs, path).detach()
                )
        self._given = handed_in.given_edges(lab.call, reading, scenes, known)
        self._subgraph = self._find_subgraph()
        self._found_repairs: dict[Numbering, list[Repair]] = {}
        edge_paths = [part.path for part in self._given.parts] if self._given else []
        single = SingleSceneSearch(lab, self._values, scenes, self._subgraph, look.run)
        self._single = single.find(reading, edge_paths)
        self._splitter, self._resizable, self.has_links = self._single[:3]

    def _find_subgraph(self) -> Subgraph | None:
        if (given := self._given) is None:
            return None
        index = given.edge_index(given.tensors(self._values))
        width = nested.pick(self._values, self.lab.embedding).shape[-1]
        is_small = not index.numel() or index.max() < min(self.scenes.sizes)
        is_tiled = self._look.run.observed.traffic >= index.shape[1] * self.scenes.count * width
        if is_small and is_tiled and index.numel() and len(index.unique(dim=1).T) == index.shape[1]:
            return None  # one scene's edges, which the graph repeats for itself
        found = handed_in.subgraph_of(given, self._values, self.scenes, self._node_axes)
        if found is None:
            raise CannotFixEdges(
                "the edges that it is given do not lie within their scenes, and we did not see "
                "them built",
                "Name the function that builds them in SRA_EDGE_BUILDER, or mend it. Edges that "
                "are passed in and lead to other nodes, such as lanes, cannot be checked",
            )
        return found

    @property
    def has_fixed_nodes(self) -> bool:
        """Whether the graph insists on the size of an axis that this reading takes for samples."""
        return any(name not in self._resizable for name in self._node_axes)

    @functools.cached_property
    def terms(self) -> Terms:
        terms = Terms(self._splitter, self._subgraph, ())
        take = functools.partial(terms.take, self._values, self.scenes)
        axes = {}
        for name in self._resizable:
            with contextlib.suppress(Exception):  # then its size is fixed, as far as we can tell
                axes[name] = samples.classify(name, self.lab, self.scenes, self._splitter, take)
        fixed = tuple(name for name in self._node_axes if name not in axes)
        apart, mixed = (
            tuple(name for name in axes if axes[name] is kind) for kind in (Axis.APART, Axis.MIXED)
        )
        return terms._replace(apart=apart, mixed=mixed + fixed, node_axes=self._node_axes)

    def fault(self, route: Route, terms: Terms | None = None) -> str | None:
        proof = Proof(self.lab, self.scenes, terms or self.terms, self._values)
        try:
            return proof.fault(route)
        except (Exception, Misfit) as error:
            return f"a trial call failed with {error!r}"

    @functools.cached_property
    def fault_as_written(self) -> str | None:
        """What the checks find in the host's own graph."""
        found = self.fault(AsWritten())
        # An edge from one time to another is no fault, if all else is right.
        coarse = self.terms._replace(
            apart=_without_time(self.terms.apart), mixed=_without_time(self.terms.mixed)
        )
        may_be_right = (
            found and coarse != self.terms and type(self.lab.call.module) not in self._known.routes
        )
        if may_be_right and not (
            self.fault(AsWritten(), coarse) or self.hidden_fault(AsWritten(), coarse)
        ):
            self.terms = coarse
            return None
        return found

    def hidden_fault(self, route: Route, terms: Terms | None = None) -> str | None:
        """What a route that is right on this batch would get wrong on a harder one.

        A radius graph that forgets its scenes is right for as long as they lie far apart. A wrong
        offset is right while scenes are few, their sizes agree, or they have no edges.
        """
        if self._single.uses_numbers:  # copies of a scene would share its number, and so merge
            return None
        scenes, terms = self.scenes, terms or self.terms
        by_size = scenes.largest_first()
        copies = [0] * (3 if max(scenes.sizes) != 3 else 2)
        chosen = [by_size[0], by_size[-1], by_size[0], by_size[0]]
        harder = Selection(chosen, dict.fromkeys(terms.apart, copies))
        try:
            values = terms.take(self._values, scenes, harder)
            batches = [values]
            if self._single.is_out_of_reach:
                batches += nearer(values, self.lab.embedding)
            proofs = (Proof(self.lab, scenes.select(harder), terms, each) for each in batches)
            return next(filter(None, (proof.fault(route) for proof in proofs)), None)
        except (Exception, Misfit):  # the host cannot take such a batch, so it never meets one
            return None

    def builder_routes(self) -> Iterator[BuilderRoute]:
        for numbering in numberings(self.scenes, self._node_axes):
            if repairs := self._repairs(numbering):
                yield BuilderRoute(repairs)

    def _repairs(self, numbering: Numbering) -> list[Repair]:
        if numbering in self._found_repairs:
            return self._found_repairs[numbering]
        calls, wanted = self._look.builder_calls, self._known.wanted
        calls = (
            [call for call in flatten(calls) if call.code.co_name == wanted] if wanted else calls
        )
        repairs = self._found_repairs[numbering] = []
        edge_counts: set[int] = set()

        def learn(call: BuilderCall) -> None:
            takes = [
                x
                for _, x in nested.tensors(call.values)
                if not x.is_floating_point() and x.ndim <= 2
            ]
            if not any(edge_counts & {*x.shape} for x in takes):  # or it adds to repaired edges
                builder, repair = self._known.behind(call), None
                if any(r.builder is builder and r.fits(call.values, self.scenes) for r in repairs):
                    return
                with contextlib.suppress(Exception):
                    repair = builder and find_repair(
                        builder, call.values, call.result, self.scenes, numbering
                    )
                if not repair:
                    for inner in call.inner:
                        learn(inner)
                    return
                repairs.append(repair)
            edge_counts.update(max(x.shape) for _, x in nested.tensors(call.result)[:1])
            edge_counts.discard(self.scenes.size_of(numbering.order))

        for call in calls[-8:]:  # more would be a loop over the scenes
            learn(call)
        return repairs

    def repair(self, earlier: BuilderRoute | None) -> Route:
        for route in itertools.chain(filter(None, [earlier]), self.builder_routes()):
            for each in route.repairs:
                self._known.divert(each.builder)
            if not (self.fault(route) or self.hidden_fault(route)):
                return route
        if self.reading.is_last_resort:
            cause = f"{self.fault_as_written}, and nothing says which axis holds the agents"
            remedy = (
                f"If its axes are '{self.reading.line}', set SRA_SCENES to that. If the agents "
                "come first, as in nn.Transformer, put a first: 'a b d'"
            )
            raise CannotFixEdges(cause, remedy)
        return self._forward_route()

    def _forward_route(self) -> ForwardRoute:
        lab = self.lab
        if obstacle := self._obstacle():
            raise CannotFixEdges(
                f"{self.cause}. No builder can be replaced to mend that, and it cannot "
                f"run scene by scene, because {obstacle}",
                self.line_to_mend() or _ONE_BUILDER,
            )
        route = self._scene_by_scene()
        route.is_batched = True
        with lab.conditions(self._values, None):
            attempt = functools.partial(
                route.run_plainly, lab.call.given(self._values[:2]), self.scenes
            )
            route.is_batched = can_batch(attempt, lab.call.module) and route.is_batched
        if route.is_batched and not self.fault(route):
            return route
        route.is_batched = False
        if found := self.fault(route):
            raise CannotFixEdges(
                f"even when it runs scene by scene, {found}", self.line_to_mend() or _ONE_BUILDER
            )
        return route

    def _scene_by_scene(self) -> ForwardRoute:
        rows = outputs(self._look.run.result, self.scenes, self.terms.apart)
        layouts = {path: layout for path, (_, layout) in rows.items()}
        return ForwardRoute(self.terms.splitter, self.terms.apart, layouts)

    def _obstacle(self) -> str | None:
        """Why running on each scene would change the function in another way than by its edges."""
        look = self._look.run
        rows = outputs(look.result, self.scenes, self.terms.apart)
        results = dict(nested.tensors(look.result))
        if self.lab.batch_norms or self.lab.batch_statistics or look.observed.uses_batch_statistics:
            return "its batch norm would take other statistics"
        if sharding.inner_units(self.lab.call.module):
            return "FSDP would gather its layers' weights for each scene, and ranks differ in those"
        if look.wrote_to_tensors:
            return "it updates a buffer or an input, and would do so for each scene"
        if results.keys() != rows.keys() or any(
            results[path] is not rows[path][0] for path in rows
        ):
            return "it returns something other than rows of agents, which cannot be put together"
        if self._subgraph is not None:
            return "it is given the edges of the whole batch"
        if self.fault_as_written != CROSSING and not look.observed.traffic:
            return "it uses no edges, so the difference has another cause"
        if self.terms.mixed and self.fault(self._scene_by_scene()):
            return "it treats the samples of a scene together, as a mean over K does"
        return None

    @property
    def cause(self) -> str | None:
        """`fault_as_written`, unless the edges in use are seen not to be at fault."""
        return _NOT_BY_EDGES if self._uses_right_edges else self.fault_as_written

    @functools.cached_property
    def _uses_right_edges(self) -> bool:
        scenes, observed = self.scenes, self._look.run.observed
        in_use = observed.edges_among(sum(scenes.sizes) * scenes.size_of(self._node_axes))
        return self.fault_as_written in (CROSSING, MISPLACED) and any(
            all(repair.findings["was_right"] for repair in route.repairs)
            and in_use
            and not any(route.repairs[0].numbering.crossing_share(x, scenes) for x in in_use)
            for route in self.builder_routes()
        )

    def line_to_mend(self) -> str | None:
        line = None if self._uses_right_edges else self._look.run.observed.edges_made_at
        return line and f"Mend the edges that are made at {line[0]}:{line[1]}"


def _without_time(axes: Apart) -> Apart:
    return tuple(name for name in axes if not name.startswith("t"))
