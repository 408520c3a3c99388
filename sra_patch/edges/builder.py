"""The function that stands in a host's edge builder's place."""

import collections
import types
import weakref
from typing import Any

from torch import Tensor

from sra_patch import nested
from sra_patch.compiling import eagerly
from sra_patch.current import current
from sra_patch.edges.edge_format import format_of
from sra_patch.edges.function import HostFunction, Values
from sra_patch.torch_compat import is_compiling, is_in_backward

_MOST_RECENT = 16


class Builder:
    """One of the host's functions that return edges. It runs as written unless a call says not."""

    def __init__(self, function: types.FunctionType) -> None:
        self.host = HostFunction(function)
        self.is_diverted = False
        # Whether its cache may hold edges that it built as written.
        self.cache_is_stale = False
        # Gives the edges of a call that comes from outside the graph's forward, if it can.
        self.latest_repair: Any = None
        # Set if the graph's caller may be using it: its calls, by the id of their edges.
        self.records_calls = False
        self._calls: dict[int, tuple[weakref.ref[Tensor], Values]] = {}
        self._recent: collections.deque[Tensor] = collections.deque(maxlen=_MOST_RECENT)

    def handle(self, values: Values) -> Any:
        context = current.context
        if context.edge_source is not None:
            return context.edge_source(self, values)
        is_outside = context.owner is None
        if is_outside and self.latest_repair is not None and not is_compiling():
            # Backward repeats a checkpointed block, or a script calls the graph's own method.
            is_own = "_sra_patch" in getattr(values[0], "__dict__", ())
            is_asked = is_own or is_in_backward()
            if is_asked and (edges := self.latest_repair.outside_forward(values)) is not None:
                return edges
        self.cache_is_stale = True
        result = self.host(values)
        if is_outside and self.records_calls:
            eagerly(self.record, values, result)
        return result

    def record(self, values: Values, result: Any) -> None:
        if found := format_of(result):
            parts = zip(found.tensors(result), found.parts, strict=True)
            edges = next(tensor for tensor, part in parts if part.holds_node_ids)
            self.remember(edges, values)
            self._recent.append(edges)

    def call_behind(self, edges: Tensor) -> Values | None:
        """The arguments from which it built `edges`, however long the host has kept them."""
        if id(edges) not in self._calls:  # the host may have moved or copied them
            for built in [ref() for ref, _ in reversed(self._calls.values())]:
                if (
                    built is not None
                    and built.shape == edges.shape
                    and built.to(edges).equal(edges)
                ):
                    self.remember(edges, self._calls[id(built)][1])
                    break
        return self._calls.get(id(edges), (None, None))[1]

    def remember(self, edges: Tensor, values: Values) -> None:
        key, calls = id(edges), self._calls
        if not any(tensor is edges for _, tensor in nested.tensors(values)):
            calls[key] = weakref.ref(edges, lambda _: calls.pop(key, None)), values
