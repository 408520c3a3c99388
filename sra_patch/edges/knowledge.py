"""What the graphs of a process have in common: the host's builders, and who calls them."""

import gc
import inspect
import types
from collections.abc import Iterator

from torch import nn

from sra_patch import nested
from sra_patch.edges.builder import Builder
from sra_patch.edges.handed_in import may_take_edges
from sra_patch.edges.routes import BuilderRoute
from sra_patch.edges.tracing import BuilderCall, Tracer, flatten
from sra_patch.runtime import Runtime
from sra_patch.trials import is_host_file

# Enough for a model to get from its first layer to its graph.
_MOST_CALLS_WATCHED = 50_000


class KnownBuilders:
    """The functions that were seen to return edges."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        asked = runtime.settings.edge_builder
        self.wanted = asked and asked.replace(":", ".").rpartition(".")[2]
        # The route that last worked for each class of graph. A cache may hide its builder later.
        self.routes: dict[type, BuilderRoute] = {}
        self._builders: dict[types.CodeType, Builder] = {}
        self._expected: set[type] = set()
        self._tracer: Tracer | None = None
        runtime.undo.callback(self.stop_watching_callers)

    def __iter__(self) -> Iterator[Builder]:
        return iter(dict.fromkeys(self._builders.values()))

    def behind(self, call: BuilderCall) -> Builder | None:
        if call.code not in self._builders and (function := call.function()) is not None:
            self._add(function)
        return self._builders.get(call.code)

    def _add(self, function: types.FunctionType) -> Builder:
        if function.__code__ not in self._builders:
            builder = Builder(function)
            for code in (function.__code__, builder.host.original.__code__):
                self._builders[code] = builder
        return self._builders[function.__code__]

    def divert(self, builder: Builder) -> None:
        if not builder.is_diverted:
            builder.is_diverted = True
            self.runtime.undo.callback(builder.host.clear_caches)
            self.runtime.undo.callback(builder.host.divert(builder.handle))

    def clear_caches(self) -> None:
        """An lru_cache around a builder would keep a trial's edges for the real call."""
        for builder in self:
            builder.host.clear_caches()

    def expect(self, graph: nn.Module) -> None:
        """Edges that a graph is given may be built long before it runs, by a function so named."""
        if type(graph) in self._expected or not (self.wanted or may_take_edges(graph.forward)):
            return
        self._expected.add(type(graph))
        for found in gc.get_objects():
            if type(found) is types.FunctionType and self._is_named_like_a_builder(found):
                self._record_calls_of(self._add(found))

    def _is_named_like_a_builder(self, function: types.FunctionType) -> bool:
        name, filename = function.__code__.co_name, function.__code__.co_filename
        is_named = (
            name == self.wanted
            if self.wanted
            else "edge" in name.lower() and "-packages" not in filename
        )
        is_plain = not (
            inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function)
        )
        return is_named and is_plain and is_host_file(filename)

    def _record_calls_of(self, builder: Builder) -> None:
        builder.records_calls = True
        self.divert(builder)

    def watch_callers(self) -> None:
        """From a model's first layer to its graph, see who builds the edges that are handed in."""
        if self._expected and self._tracer is None:
            self._tracer = Tracer(_MOST_CALLS_WATCHED).__enter__()

    def stop_watching_callers(self, inputs: object = None) -> None:
        """Builders whose edges have the shape of one of `inputs` are recorded from now on."""
        tracer, self._tracer = self._tracer, None
        if tracer is None:
            return
        tracer.__exit__()
        shapes = {tensor.shape for _, tensor in nested.tensors(inputs)}
        calls = flatten(tracer.calls) if self.wanted else tracer.calls
        for call in calls:
            is_given = any(tensor.shape in shapes for _, tensor in nested.tensors(call.result))
            if is_given and (builder := self.behind(call)) is not None:
                self._record_calls_of(builder)
                builder.record(call.values, call.result)
