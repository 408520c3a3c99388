"""Starting values: a zero out_proj and a set gate.

They replace only what an initialiser made. A host may initialise its weights after it has built
the graph, so they are written again after each initialiser, until the graph's first call.
"""

import contextlib
import math
import operator
import weakref
from typing import Any, NamedTuple

from torch import Tensor, nn

from sra_patch import nested, sharding, tree
from sra_patch.current import HostCall
from sra_patch.errors import CannotPatch
from sra_patch.events import Listener
from sra_patch.graph import structure
from sra_patch.graph.call import Graph, graph_of
from sra_patch.graph.find import Graphs
from sra_patch.graph.gates import GateNames, GateProbe
from sra_patch.graph.weight_origins import WeightOrigins
from sra_patch.identity import iterate_modules
from sra_patch.memory import share_memory
from sra_patch.runtime import Runtime
from sra_patch.settings.reading import START_TOGGLES
from sra_patch.training import Living, Origin


class Start(NamedTuple):
    """A layer or a lone parameter that is to start at a zero weight and this bias."""

    weight: Tensor | None
    bias: Tensor | None
    bias_value: float

    def pairs(self) -> list[tuple[Tensor, float]]:
        pairs = (self.weight, 0.0), (self.bias, self.bias_value)
        return [
            (x, value)
            for x, value in pairs
            if x is not None and not x.is_meta and not nn.parameter.is_lazy(x)
        ]

    def is_reached(self) -> bool:
        return all((sharding.local(x) == value).all() for x, value in self.pairs())


class InitialValues(Listener):
    """Writes the starting values, and proves at a graph's first call that they took effect."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._settings = runtime, runtime.settings
        self._graphs = runtime.feature(Graphs)
        self._older = weakref.WeakSet(self._graphs.all())
        self._pending: weakref.WeakSet[Graph] = weakref.WeakSet()
        # For a gate that is not named so, once a call has shown it.
        self._gate_names: weakref.WeakKeyDictionary[Graph, GateNames] = weakref.WeakKeyDictionary()
        self._origins = WeightOrigins()

    def on_attached(self, holder: Any) -> None:
        if isinstance(holder, Graph) and not holder.has_started:
            self._pending.add(holder)
            for module in iterate_modules(holder.module) if _is_fresh(holder) else ():
                # Only torch's linear layers are sure to have met an initialiser.
                for parameter in () if type(module) is nn.Linear else module.parameters(False):
                    self._origins.note_made(parameter)
            self._write(holder)

    def on_child(self, parent: nn.Module, name: str, child: nn.Module) -> None:
        if tree.is_parallel_wrapper(parent):  # it is about to copy the weights to other devices
            for graph in filter(None, map(graph_of, iterate_modules(child))):
                self._settle(graph)
                self._runtime.emit("on_save", graph.module)
        elif around := graph_of(parent):
            self._write(around)

    def on_initialised(self, tensor: Tensor) -> None:
        self._origins.note_made(tensor)
        for graph in self._graphs.all() if tensor.is_leaf and not tensor.is_meta else ():
            if not graph.has_started and graph not in self._older:  # it may be starting again
                self._pending.add(graph)
            for parameter in graph.module.parameters():
                if share_memory(parameter, tensor):
                    self._origins.forget(parameter)
                    self._write(graph)

    def on_load(self, module: nn.Module, state_dict: dict[str, Any], prefix: str) -> None:
        for name, parameter in module.named_parameters(recurse=False):
            self._origins.note_load(parameter, state_dict.get(prefix + name))

    def on_restore(self, module: nn.Module, is_copy: bool) -> None:
        for parameter in () if is_copy else module.parameters(recurse=False):
            self._origins.note_loaded(parameter)

    def on_save(self, module: nn.Module) -> None:
        if graph := graph_of(module):
            self._write(graph)

    def on_optimizer(self, parameter_ids: frozenset[int]) -> None:
        for graph in Living(self._pending):
            self._write(graph)

    def on_graph_entry(self, graph: Graph, call: HostCall) -> None:
        if graph in self._older:
            cause = "it was built before activate(), and may hold trained weights"
            graph.refuse(CannotPatch(cause, "Build it after activate()"), START_TOGGLES)
        if graph in self._pending:
            self._start(graph, call)
        if call.module is not graph.module and not graph.training.was_stepped:
            # DataParallel made its replicas before their gate was found.
            for name in filter(None, self._gate_names.get(graph, ())):
                operator.attrgetter(name)(call.module).data.copy_(graph.module.get_parameter(name))

    def _start(self, graph: Graph, call: HostCall) -> None:
        """Write the values for the last time, and prove by a trial call that they took effect."""
        was_written, probe = self._settle(graph), None
        if not any(map(nn.parameter.is_lazy, graph.module.parameters())):
            with contextlib.suppress(Exception):  # the call itself will show the host's error
                probe = GateProbe(call)
        if probe is not None and not probe.projected:  # it went round the graph
            return
        if (
            probe
            and was_written
            and self._settings.soft_start
            and probe.projected[0].nan_to_num().any()
        ):
            cause = "the layer that out_proj declares last does not run last"
            remedy = "End out_proj in a linear layer, and declare its layers in running order"
            graph.refuse(CannotPatch(cause, remedy), ("SRA_SOFT_START",))
        if probe and (opening := self._settings.gate_init) is not None:
            try:
                self._check_gate(graph, call, probe, opening if was_written else None)
            except CannotPatch as problem:
                graph.refuse(problem, ("SRA_GATE_INIT",))
        self._pending.discard(graph)
        graph.has_started = True

    def _check_gate(
        self, graph: Graph, call: HostCall, probe: GateProbe, opening: float | None
    ) -> None:
        if (named := structure.named_gate(call.module)) is not None:
            if opening is not None:
                probe.require_sigmoid_of(named[1], opening)
            return
        names = probe.only_gate()
        # Its EMA copy has yet to move, and must start from the same values.
        for other in Living(self._pending):
            is_alike = type(other.module) is type(graph.module)
            if is_alike and {*filter(None, names)} <= dict(other.module.named_parameters()).keys():
                self._gate_names[other] = names
                self._write(other)
        self._settle(graph)

    def _starts(self, graph: Graph) -> list[Start]:
        module, starts = graph.module, []
        if self._settings.soft_start and (layer := structure.projection_layer(module)) is not None:
            starts.append(Start(structure.weight_of(layer), getattr(layer, "bias", None), 0.0))
        if (opening := self._settings.gate_init) is not None:
            names = self._gate_names.get(graph, ())
            found = [None if name is None else module.get_parameter(name) for name in names]
            if gate := found or structure.named_gate(module):
                starts.append(Start(gate[0], gate[1], math.log(opening / (1 - opening))))
        return starts

    def _write(self, graph: Graph) -> list[Start]:
        """Returns the starts that were left, as holding something that no initialiser made."""
        left = []
        for start in self._starts(graph) if graph in self._pending else ():
            # A constant, such as a lone scalar, says nothing of its origin; out_proj may.
            witnesses = [
                x for x, _ in start.pairs() if x is start.weight or self._origins.was_loaded(x)
            ]
            if start.weight is None:
                witnesses += nested.tensors_among((graph.training.weight,))
            if start.is_reached() or all(
                any(map(self._origins.is_initial, self._copies(each, graph))) for each in witnesses
            ):
                for tensor, value in start.pairs():
                    for each in self._copies(tensor, graph):
                        sharding.local(each).data.fill_(value)
                        self._origins.note_starting_value(each)
            else:
                left.append(start)
        return left

    def _copies(self, parameter: Tensor, graph: Graph) -> list[Tensor]:
        around = [*iterate_modules(graph.module), *self._runtime.tree.ancestors(graph.module)]
        shard = sharding.shard_behind(parameter, around)
        # An empty shard says nothing, and only a load could have filled the others.
        if shard is None or not (sharding.local(shard).numel() or _is_fresh(graph)):
            return [parameter]
        return [parameter, shard]

    def _settle(self, graph: Graph) -> bool:
        """Whether the graph starts at our values, rather than at loaded ones."""
        if graph not in self._pending:
            return False
        weight = graph.training.weight
        if self._settings.soft_start and (weight is None or weight.grad_fn is not None):
            cause = "it has no out_proj that ends in a linear layer with a plain weight"
            graph.refuse(CannotPatch(cause, "End out_proj in an nn.Linear"), ("SRA_SOFT_START",))
        left = self._write(graph)
        was_loaded = graph.training.origin is Origin.LOADED or any(
            map(self._origins.was_loaded, graph.module.parameters())
        )
        # Once a graph has been trained, its weights are copied and averaged into others.
        if left and not (
            was_loaded or any(each.training.was_stepped for each in self._graphs.all())
        ):
            graph.refuse(
                CannotPatch(
                    "the script has written to its weights, and we cannot tell whether it loaded "
                    "or initialised them",
                    "Load them with load_state_dict, or initialise them with torch.nn.init",
                ),
                START_TOGGLES,
            )
        if left and was_loaded:
            self._runtime.say(
                "the graph's weights were loaded, so they keep their values at the start"
            )
        return not left


def _is_fresh(graph: Graph) -> bool:
    return graph.training.origin is Origin.FRESH
