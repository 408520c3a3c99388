"""Living with torch.compile, and with torch's other transforms."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from sra_patch.torch_compat import (
    TRACES_MODES,
    are_transforms_active,
    disable_compilation,
    get_jit_tracing_state,
    is_compiler_loaded,
    is_compiling,
    reset_compiled_code,
)

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


def is_capturing() -> bool:
    """Whether a CUDA graph is recording the kernels, to replay them without any Python."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def is_transformed() -> bool:
    """Whether torch.func, jit.trace or a CUDA graph has the code, which allows no trial calls."""
    is_traced = bool(get_jit_tracing_state()) or is_capturing()
    return is_traced or are_transforms_active()


def eagerly(function: Callable[..., Result], *args: Any) -> Result:
    """Call `function` as plain Python, even from code that is being compiled."""
    if is_compiling():
        return disable_compilation(function)(*args)
    return function(*args)


def remembered(function: Function) -> Function:
    """For arithmetic on sizes that every call repeats. The compiler's sizes cannot be keys."""

    @functools.wraps(function)
    def look_up(*args: Any) -> Any:
        return function(*args) if is_compiling() else _cached(function, *args)

    return cast(Function, look_up)


@functools.lru_cache(1024)
def _cached(function: Callable[..., Result], *args: Any) -> Result:
    return function(*args)


def learn_eagerly(function: Callable[..., Result], *args: Any) -> Result:
    """As `eagerly`, for a call that is needed once: the compiler then traces again without it."""
    if is_compiling():
        return disable_compilation(_call_and_forget_traces)(function, *args)
    return function(*args)


def _call_and_forget_traces(function: Callable[..., Result], *args: Any) -> Result:
    result = function(*args)
    # The caller's frame was compiled with a break at this call, and no guard would ever lift it.
    if result is not None and TRACES_MODES:
        reset_compiled_code()
    return result


def compiler_off() -> contextlib.AbstractContextManager[Any]:
    """Run compiled functions as plain Python."""
    if TRACES_MODES and is_compiler_loaded():
        return torch.compiler.set_stance("force_eager")
    return contextlib.nullcontext()
