"""Seeing which of the host's functions return edges, whatever they are called."""

import gc
import math
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from sra_patch.edges.edge_format import format_of
from sra_patch.edges.function import Values, parameter_names
from sra_patch.edges.holders import is_count
from sra_patch.trials import is_host_file

_MOST_KEPT = 64


class BuilderCall(NamedTuple):
    """A call that returned edges, with those of its own calls that did."""

    code: types.CodeType
    closure: dict[str, Any]
    values: Values
    result: Any
    inner: list["BuilderCall"]

    def function(self) -> types.FunctionType | None:
        """The function that ran. Those made by one decorator share code and differ by closure."""
        for found in gc.get_referrers(self.code):
            if type(found) is types.FunctionType and found.__code__ is self.code:
                cells = zip(self.code.co_freevars, found.__closure__ or (), strict=True)
                callables = [(n, cell) for n, cell in cells if callable(self.closure.get(n))]
                if all(cell.cell_contents is self.closure[name] for name, cell in callables):
                    return found
        return None


def flatten(calls: list[BuilderCall]) -> Iterator[BuilderCall]:
    for call in calls:
        yield call
        yield from flatten(call.inner)


class Tracer:
    """Keeps the outermost calls that returned edges. It ends by itself after `most_calls`."""

    def __init__(self, most_calls: float = math.inf) -> None:
        self.calls: list[BuilderCall] = []
        self._counts: dict[types.CodeType, dict[str, int]] = {}
        self._stack: list[tuple[types.FrameType, dict[str, Any], list[BuilderCall]]] = []
        self._calls_left = most_calls
        self._undo: tuple[Any, Any] | None = None

    @property
    def local_counts(self) -> list[dict[str, int]]:
        """The whole numbers that each function held as it returned, outermost first."""
        return list(self._counts.values())

    def __enter__(self) -> "Tracer":
        # A profiler that is written in C, such as torch's, could not be put back.
        if sys.getprofile() is None:
            self._undo = sys.setprofile, None
        else:
            self._undo = sys.settrace, sys.gettrace()
        self._undo[0](self._on_event)
        return self

    def __exit__(self, *error: object) -> None:
        if self._undo is not None:
            setter, before = self._undo
            if self._on_event in (sys.getprofile(), sys.gettrace()):
                setter(before)
            self._undo = None
        for _, _, inner in self._stack:
            self.calls += inner
        self._stack.clear()

    def _on_event(self, frame: types.FrameType, event: str, result: Any) -> Any:
        if event == "call":
            self._calls_left -= 1
            if self._calls_left < 0:
                self.__exit__()
            elif _may_build(frame.f_code):
                self._stack.append((frame, dict(frame.f_locals), []))
                self._counts.setdefault(frame.f_code, {})
                return self._on_event
        elif event == "return" and self._stack and self._stack[-1][0] is frame:
            _, given, found = self._stack.pop()
            code = frame.f_code
            self._counts[code] = {name: n for name, n in frame.f_locals.items() if is_count(n)}
            if result is not None and format_of(result):
                values: Values = (*(given.get(name) for name in parameter_names(code)), {})
                closure = {name: given.get(name) for name in code.co_freevars}
                found = [BuilderCall(code, closure, values, result, found)]
            outer = self._stack[-1][2] if self._stack else self.calls
            outer += found
            del outer[:-_MOST_KEPT]
        return None if event == "call" else self._on_event


def _may_build(code: types.CodeType) -> bool:
    is_function = not code.co_name.startswith("<") or code.co_name == "<lambda>"
    is_ours = code.co_filename.startswith("<sra_patch")
    return is_function and not is_ours and is_host_file(code.co_filename)
