"""Attaching to graphs as a host builds and copies them, and stopping if there are none."""

import weakref
from typing import Any

from torch import Tensor, nn

from sra_patch.console import console
from sra_patch.edges.knowledge import KnownBuilders
from sra_patch.errors import CannotPatch, UsageError
from sra_patch.events import Listener, Step
from sra_patch.graph import description, forward, structure
from sra_patch.graph.call import STATE, Graph, graph_of
from sra_patch.identity import WeakIdentityDict, get_named_children, iterate_modules
from sra_patch.memory import share_memory
from sra_patch.runtime import Runtime
from sra_patch.settings.reading import GRAPH_TOGGLES
from sra_patch.settings.table import is_named
from sra_patch.torch_compat import get_submodules
from sra_patch.training import Living


class Graphs(Listener):
    """Every graph in the process, and what they share."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._settings, self._tree = runtime, runtime.settings, runtime.tree
        self._has_toggles = bool(self._settings.changed(GRAPH_TOGGLES))
        self.edges = KnownBuilders(runtime)
        # Whether a listener needs both norms of every call, or the residual's in training.
        self.measures = self.is_watched = False
        self.called_a_graph = self.prepares_compiler = False
        self._graphs: weakref.WeakKeyDictionary[Graph, None] = weakref.WeakKeyDictionary()
        self._containers: WeakIdentityDict[nn.Module, None] = WeakIdentityDict()
        self._last_name = ""
        self._candidates: dict[str, str] = {}
        self._steps_without_call = 0
        self._eager_after: dict[int, int] = {}

    def all(self) -> list[Graph]:
        return Living(self._graphs)

    def on_child(self, parent: nn.Module, name: str, child: nn.Module) -> None:
        globs = self._settings.target
        joins_list = parent in self._containers and (
            structure.holds_out_proj(child) or structure.is_container(child)
        )
        if joins_list or is_named((name, type(child).__name__), globs):
            for container in structure.containers_within(child):
                self._containers[container] = None
            for module in structure.graphs_within(child):
                self._attach(module)
        # A graph may be the root of its model, or get a new out_proj after it was attached.
        is_graph = STATE in vars(parent) or is_named([type(parent).__name__], globs)
        if name == "out_proj" and is_graph and not isinstance(parent, nn.MultiheadAttention):
            get_submodules(parent)["out_proj"] = child  # as torch is about to
            self._attach(parent)

    def _attach(self, module: nn.Module) -> None:
        copied = vars(module).get(STATE)
        graph = vars(module)[STATE] = graph_of(module) or Graph(module, self._runtime, self, copied)
        self._graphs[graph], self._last_name = None, type(module).__name__
        if self._has_toggles or self.measures:
            try:
                forward.patch(module, self._runtime)
            except CannotPatch as problem:
                if self._has_toggles:
                    graph.refuse(problem, GRAPH_TOGGLES)
        if self._settings.edge_fix or self.measures:
            self.edges.expect(module)
        if graph is not copied:
            self._runtime.emit("on_attached", graph)

    def on_restore(self, module: nn.Module, is_copy: bool) -> None:
        if isinstance(vars(module).get(STATE), dict):
            self._attach(module)

    def on_initialised(self, tensor: Tensor) -> None:
        """A graph whose out_proj is drawn anew, as for the next fold, starts from the beginning."""
        for graph in self.all() if tensor.is_leaf and not tensor.is_meta else ():
            weight = graph.training.weight
            if weight is not None and share_memory(weight, tensor):
                graph.training.start_again()
                graph.has_started, graph.announces_entry = False, True

    def on_pickle(self, module: nn.Module, state: dict[str, Any]) -> None:
        forward.remove_hook(state)

    def on_uninstall(self) -> None:
        for graph in self.all():
            del vars(graph.module)[STATE]

    def needs_eager_call(self, model: object, is_first: bool) -> bool:
        """The first call, and under the edge fix one after steps 10, 30, 90 and so on."""
        steps = self._runtime.trainings.steps
        if not is_first and not (self._settings.edge_fix and steps >= self._eager_after[id(model)]):
            return False
        self._eager_after[id(model)] = max(3 * steps, 10)
        graphs = self.all()
        if isinstance(owner := getattr(model, "__self__", model), nn.Module):
            graphs = [graph for graph in map(graph_of, iterate_modules(owner)) if graph]
        is_new = any(graph.description is None for graph in graphs)
        if (self._has_toggles or self.measures) and (
            is_new or (graphs and self._settings.edge_fix)
        ):
            self.prepares_compiler = True
            self.edges.watch_callers()
            return True
        return False

    def on_compiled_call(self) -> None:
        for graph in self.all():
            graph.copy_compiled_stats()

    def on_first_run(self) -> None:
        # ModuleList.insert, for one, fires no hook.
        for parent in self._tree.modules():
            for name, child in get_named_children(parent):
                if not graph_of(child):
                    self.on_child(parent, name, child)
        self._candidates = description.candidates(self._tree)  # at exit, the model may be gone
        self.edges.watch_callers()

    def on_step(self, step: Step) -> None:
        self.edges.stop_watching_callers()
        if not self._has_toggles and not self.measures:
            return
        graphs = self.all()
        if self._has_toggles and not self.called_a_graph:
            self._require_call(graphs, step)
        for graph in graphs:
            if graph.description is None and graph.training.was_stepped and self._has_toggles:
                cause = "its weights are being trained, but its forward() has not run out_proj"
                graph.refuse(
                    CannotPatch(cause, "Run it through its class's forward"), GRAPH_TOGGLES
                )
            if graph.trained_stats and _concerns(graph, step):
                stats, graph.trained_stats = graph.trained_stats, []
                self._runtime.emit("on_graph_step", graph, stats, step)

    def _require_call(self, graphs: list[Graph], step: Step) -> None:
        if window := self._settings.watchdog_steps:
            self._require_graph("training began")
            trained = [graph for graph in graphs if graph.training.has_optimizer] or graphs
            self._steps_without_call += not trained or any(_concerns(g, step) for g in trained)
            if self._steps_without_call >= window:
                self._never_called(f"{window} steps have passed")

    def _require_graph(self, when: str) -> None:
        if not self._last_name:
            seen = description.candidates(self._tree) or self._candidates
            raise UsageError(description.nothing_to_patch(when, self._settings, seen))

    def _never_called(self, when: str) -> None:
        names = [graph.name for graph in self.all()] or [self._last_name]
        raise UsageError(description.never_called(when, names, self._settings))

    def on_exit(self) -> None:
        if console.ended_in_error() or not self._has_toggles:
            return
        if not self.called_a_graph:
            self._require_graph("the run has ended")
            self._never_called("the run has ended")


def _concerns(graph: Graph, step: Step) -> bool:
    """A graph with an optimizer waits out the steps of others."""
    return not graph.training.has_optimizer or any(map(step.holds, graph.module.parameters()))
