"""Hooks on tensor methods. Each is installed only for the settings that need it."""

from typing import Any

from torch import Tensor, nn

from sra_patch import sharding
from sra_patch.runtime import Original, Runtime
from sra_patch.torch_compat import is_batched_tensor, is_compiling


def watch_initialisers(runtime: Runtime) -> None:
    for name in ("normal_", "uniform_", "erfinv_"):  # the last ends a truncated normal
        runtime.wrap(Tensor, name, _initialise)
    for name in [name for name in vars(nn.init) if name[-1] == "_" and name[0] != "_"]:
        runtime.wrap(nn.init, name, _initialise)


def batch_diagonal_fills(runtime: Runtime) -> None:
    runtime.wrap(Tensor, "fill_diagonal_", _fill_diagonal)


def _initialise(original: Original, *args: Any, **kwargs: Any) -> Any:
    tensor = original(*args, **kwargs)
    if not is_compiling() and Runtime.active:
        part = sharding.local(tensor)
        if type(part) in (Tensor, nn.Parameter):
            Runtime.active.emit("on_initialised", part)
    return tensor


def _fill_diagonal(original: Original, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """vmap would run `fill_diagonal_`, the usual way to rule out self-loops, scene by scene."""
    is_plain = tensor.ndim == 2 and len(args) == 1 and not kwargs
    if not (is_plain and (is_compiling() or is_batched_tensor(tensor))):
        return original(tensor, *args, **kwargs)
    tensor.diagonal().fill_(args[0])
    return tensor
