"""Imports that host code performs in a trial call: a `lazy import`, or an import in a function.

A module is executed once, so its import cannot be undone like the rest of the trial. It runs
outside the trial instead, and only what the trial then does to the module's state is undone.
"""

import builtins
import contextlib
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from sra_patch.trials.host_state import Undo, is_host_file, save_module


@contextlib.contextmanager
def intercept_imports(
    suspend_trial: Callable[[], contextlib.AbstractContextManager[Any]], saved: list[Undo]
) -> Iterator[None]:
    """Run this thread's host imports in `suspend_trial()`, and add their state to `saved`."""
    original, thread = builtins.__import__, threading.get_ident()
    saved_modules: set[int] = set()
    is_importing = False

    def import_module(name: str, globals: Any = None, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_importing
        is_host = isinstance(globals, dict) and is_host_file(globals.get("__file__") or "")
        if is_importing or not is_host or threading.get_ident() != thread:
            return original(name, globals, *args, **kwargs)
        is_importing = True
        try:
            with suspend_trial():
                result = original(name, globals, *args, **kwargs)
                # `import a.b` returns `a`, and `from a import b` may have loaded `a.b`.
                attributes = getattr(result, "__dict__", {}).values()
                for module in (result, sys.modules.get(name), *attributes):
                    if isinstance(module, types.ModuleType) and id(module) not in saved_modules:
                        saved_modules.add(id(module))
                        saved.extend(save_module(module))
        finally:
            is_importing = False
        return result

    builtins.__import__ = import_module
    try:
        yield
    finally:
        builtins.__import__ = original
