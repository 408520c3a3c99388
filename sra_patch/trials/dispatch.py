"""Running an operation from inside a dispatch mode just as torch would have run it.

There torch switches off autocast and its tracking of views. An operation that is made of others
would then pick other kernels and other precisions than it does for the host.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from sra_patch.torch_compat import (
    has_kernel,
    is_dispatch_key_excluded,
    parse_dispatch_key,
    set_dispatch_key_excluded,
)

_AUTOCASTS = ("AutocastCPU", "AutocastCUDA")


def run_unobserved(func: Any, run: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`run` does the work of the operation `func`."""
    with torch.overrides.enable_reentrant_dispatch():  # the state in which the host called it
        keys = [key for key in _keys_for_its_parts(func) if not is_dispatch_key_excluded(key)]
    keys = list(filter(is_dispatch_key_excluded, keys))
    try:
        for key in keys:
            set_dispatch_key_excluded(key, False)
        return run(*args, **kwargs)
    finally:
        for key in keys:
            set_dispatch_key_excluded(key, True)


@functools.cache
def is_composite(func: Any) -> bool:
    return _has_kernel(func, "CompositeImplicitAutograd")


@functools.cache
def _keys_for_its_parts(func: Any) -> list[Any]:
    """A key that has dealt with the whole operation stays off for its parts."""
    names = [*_AUTOCASTS, "ADInplaceOrView"] if is_composite(func) else _AUTOCASTS
    is_known = func.name().startswith("aten")
    return [parse_dispatch_key(n) for n in names if is_known and not _has_kernel(func, n)]


def _has_kernel(func: Any, key: str) -> bool:
    name = func.name()
    return name.startswith("aten") and has_kernel(name, key)
