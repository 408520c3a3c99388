"""The graph call that this thread is in. DataParallel runs several at once."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

Inputs = tuple[tuple[Any, ...], dict[str, Any]]


class Context(NamedTuple):
    """What the hook on out_proj and a replaced edge builder need to know of the call."""

    # Whose code is running: a graph, a target or not, or an edge builder that we have called.
    owner: Any = None
    # Told of out_proj's input and output.
    projection_watcher: Any = None
    # Gives the edges in place of a builder, where they are to be repaired.
    edge_source: Any = None


class _Current(threading.local):
    """Each thread's context."""

    def __init__(self) -> None:
        self.context = Context()


current = _Current()


def run_in(context: Context, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    outer = current.context
    current.context = context
    try:
        return function(*args, **kwargs)
    finally:
        current.context = outer


class HostCall(NamedTuple):
    """A call of the graph's forward as the host wrote it."""

    module: nn.Module
    forward: Callable[..., Any]
    inputs: Inputs

    def given(self, inputs: Inputs) -> "HostCall":
        return HostCall(self.module, self.forward, inputs)

    def run(self, projection_watcher: Any = None, edge_source: Any = None) -> Any:
        context = Context(self.module, projection_watcher, edge_source)
        return run_in(context, self.forward, self.module, *self.inputs[0], **self.inputs[1])
