"""Hand-written batch norm. Like torch's own, it joins scenes in training, but by no edge."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sra_patch import nested
from sra_patch.edges.observation import Line, host_line

_REDUCTIONS = {"mean", "sum", "var", "std", "var_mean", "std_mean", "nanmean"}
# As a mean, a mean square and a variance, it gives a finite result.
_CONSTANT = 0.5

Places = frozenset[tuple[Line, str]]


class BatchStatistics(TorchFunctionMode):
    """Finds where all `rows` are reduced to a number per feature. At `held`, gives a constant."""

    def __init__(self, rows: int, held: Places = frozenset()) -> None:
        super().__init__()
        self._rows, self._held = rows, held
        self.found: set[tuple[Line, str]] = set()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "batch_norm" and kwargs.get("training"):
            self.found.add(place := (host_line(), name))
            return args[0] if place in self._held else func(*args, **kwargs)
        result = func(*args, **kwargs)
        if name not in _REDUCTIONS or not args or not args[0].is_floating_point():
            return result
        if (place := (host_line(), name)) in self._held:
            return nested.map_tensors(lambda x: torch.full_like(x, _CONSTANT), result)
        values, width = args[0], _first(result).numel()
        is_whole_batch = 1 < width in values.shape[1:] and values.numel() >= self._rows * width
        if is_whole_batch and _first(func(values[:1], *args[1:], **kwargs)).numel() == width:
            self.found.add(place)
        return result


def _first(result: Any) -> Tensor:
    return result[0] if isinstance(result, tuple) else result
