"""Calling a host's function from outside, and taking its place under every name that it has."""

import contextlib
import functools
import gc
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

from sra_patch.edges.holders import is_count

Values = tuple[Any, ...]

_HANDLER = "sra_patch_handler"
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def parameter_names(code: types.CodeType) -> tuple[str, ...]:
    """Positional, then keyword-only, then `*args` and `**kwargs`."""
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _VARIADIC).bit_count()
    return code.co_varnames[:count]


class ImplicitCounts:
    """Whole numbers that code reads from `self` or from its module, such as a batch size."""

    def __init__(self, attributes: dict[str, Any], functions: list[types.FunctionType]) -> None:
        self._attributes, self._functions = attributes, functions

    def all(self) -> dict[str, int]:
        names = [*self._attributes, *(n for f in self._functions for n in f.__code__.co_names)]
        return self.read(tuple(name for name in names if is_count(self._home(name).get(name))))

    def read(self, names: tuple[str, ...]) -> dict[str, int]:
        return {name: self._home(name)[name] for name in names}

    @contextlib.contextmanager
    def set_to(self, counts: dict[str, int]) -> Iterator[None]:
        saved = self.read(tuple(counts))
        changed = [name for name in counts if counts[name] != saved[name]]
        try:
            for name in changed:
                self._home(name)[name] = counts[name]
            yield
        finally:
            for name in changed:
                self._home(name)[name] = saved[name]

    def _home(self, name: str) -> dict[str, Any]:
        homes = [self._attributes, *(function.__globals__ for function in self._functions)]
        return next((home for home in homes if name in home), {})


class HostFunction:
    """A function as the host wrote it, called with one value for each of its parameters.

    One more value follows them: counts that it reads from `self` or its module, to override.
    """

    def __init__(self, function: types.FunctionType) -> None:
        code = function.__code__
        self.name = function.__qualname__.rpartition("<locals>.")[2]
        self.parameters = parameter_names(code)
        flat = code.replace(
            co_argcount=len(self.parameters),
            co_posonlyargcount=0,
            co_kwonlyargcount=0,
            co_flags=code.co_flags & ~_VARIADIC,
        )
        self.original = types.FunctionType(flat, function.__globals__, closure=function.__closure__)
        self._function = function
        self._caches = _lru_caches(function)

    def __call__(self, values: Values) -> Any:
        if not values[-1]:
            return self.original(*values[:-1])
        with self.implicit_counts(values).set_to(values[-1]):
            return self.original(*values[:-1])

    def implicit_counts(self, values: Values) -> ImplicitCounts:
        owner = values[0].__dict__ if self.parameters[:1] == ("self",) else {}
        return ImplicitCounts(owner, [self.original])

    def clear_caches(self) -> None:
        for cache in self._caches:
            cache.cache_clear()

    def divert(self, handler: Callable[[Values], Any]) -> Callable[[], None]:
        """Swap the function's code, which reaches imports by name, partials and bound methods."""
        function = self._function
        before = function.__code__, function.__kwdefaults__

        def undo() -> None:
            function.__code__, function.__kwdefaults__ = before

        function.__code__ = _forwarding_code(function.__code__)
        function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), _HANDLER: handler}
        return undo


def _forwarding_code(code: types.CodeType) -> types.CodeType:
    names = parameter_names(code)
    declared = list(names[: code.co_argcount])
    if code.co_posonlyargcount:
        declared.insert(code.co_posonlyargcount, "/")
    keywords = names[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    declared += [
        f"*{names[code.co_argcount + len(keywords)]}" if code.co_flags & inspect.CO_VARARGS else "*"
    ]
    declared += [*keywords, _HANDLER]
    declared += [f"**{names[-1]}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    # A function accepts new code only if that has as many free variables as the old.
    free = ", ".join(code.co_freevars)
    source = (
        f"def outer({free}):\n"
        f"    def forwarding({', '.join(declared)}):\n"
        f"        {'nonlocal ' + free if free else 'pass'}\n"
        f"        return {_HANDLER}(({''.join(name + ', ' for name in names)}{{}},))\n"
        f"    return forwarding\n"
    )
    namespace: dict[str, Any] = {}
    exec(compile(source, f"<sra_patch: {code.co_name}>", "exec"), namespace)
    return namespace["outer"](*code.co_freevars).__code__


def _lru_caches(function: types.FunctionType) -> list[Any]:
    cache_type = type(functools.lru_cache(len))
    caches = (found for found in gc.get_objects() if type(found) is cache_type)
    return [cache for cache in caches if inspect.unwrap(cache) is function]
