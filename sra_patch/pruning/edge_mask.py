"""The tensor type of our masks."""

import re
from typing import Any

import torch
from torch import Tensor

from sra_patch import nested
from sra_patch.runtime import Runtime
from sra_patch.torch_compat import FOREACH_PREFIX, disable_subclass_functions

_COPIES = {"clone", "detach", "to", "cpu", "cuda", "contiguous", "__deepcopy__"}
_ARITHMETIC = re.compile(rf"({FOREACH_PREFIX}|__r|__i|__)?(add|sub|mul|(true)?div|lerp)_{{0,2}}")
_WRITES = re.compile(
    rf"[a-z]\w*[a-z]_|__(setitem|iand|ior|ixor|imul|iadd|isub|itruediv)__|{FOREACH_PREFIX}\w+_"
)


class EdgeMask(Tensor):
    """A bool tensor that a script's loop can average along with the weights.

    Where that arithmetic is an error for bools, the average takes the latest mask. In a file it
    is a plain tensor.
    """

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            func, name = Tensor.detach, "detach"  # so that a write through it is counted
        is_write = bool(_WRITES.fullmatch(name))
        if is_write and Runtime.active:
            Runtime.active.next_forward.ask()
        with disable_subclass_functions():
            try:
                result = args[0].clone() if name == "__deepcopy__" else func(*args, **kwargs)
            except (RuntimeError, TypeError):
                if not _ARITHMETIC.fullmatch(name):
                    raise
                return _average(func, args, kwargs, is_write)
            return as_edge_mask(result) if name in _COPIES else result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return plain(self).__reduce_ex__(protocol)


def as_edge_mask(tensor: Tensor) -> Tensor:
    is_plain_mask = type(tensor) is Tensor and tensor.dtype == torch.bool
    return tensor.as_subclass(EdgeMask) if is_plain_mask else tensor


def plain(tensor: Tensor) -> Tensor:
    return Tensor.as_subclass(tensor, Tensor) if type(tensor) is EdgeMask else tensor


def _average(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_write: bool) -> Any:
    if isinstance(args[0], (list, tuple)):  # a foreach operation, which has done none of its work
        single = getattr(Tensor, func.__name__.removeprefix(FOREACH_PREFIX))
        columns = [x if isinstance(x, (list, tuple)) else [x] * len(args[0]) for x in args]
        return [_one_of_many(single, row, kwargs) for row in zip(*columns, strict=True)]
    if not is_write or args[0].dtype != torch.bool:
        return func(*nested.map_tensors(_as_numbers, args), **kwargs)
    latest = [x for x in args[1:] if isinstance(x, Tensor) and x.dtype == torch.bool]
    return args[0].copy_(latest[0]) if latest else args[0]


def _one_of_many(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if any(isinstance(each, EdgeMask) for each in args):
        return _average(func, args, kwargs, func.__name__.endswith("_"))
    return func(*args, **kwargs)


def _as_numbers(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.bool else tensor
