"""Following out_proj's output where it runs outside the graph's forward.

A script may do that to look at the residual. Backward does it to repeat a checkpointed block,
whose sum we then cap again. Any other sum would go unpatched.
"""

import sys
from typing import Any, Protocol

import torch
from torch import Tensor

from sra_patch import nested
from sra_patch.graph import sums
from sra_patch.torch_compat import disable_subclass_functions, is_in_backward


class Owner(Protocol):
    """What a stray residual needs of its graph."""

    lines: sums.Lines

    @property
    def module(self) -> Any: ...

    def adder(self, traced: bool) -> sums.Adder: ...

    def fail_because_forward_bypassed(self, place: str) -> None: ...


class StrayResidual(Tensor):
    """A tensor that was computed from out_proj's output."""

    graph: Owner
    module: Any  # it keeps the graph's module alive

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        with disable_subclass_functions():
            strays = [x for _, x in nested.tensors((args, kwargs)) if isinstance(x, cls)]
            res_first = bool(args) and isinstance(args[0], cls)
            is_alone = len(strays) == 1 or not res_first
            args, kwargs = nested.map_tensors(_plain, (args, kwargs or {}))
        graph = strays[0].graph
        if func in sums.ALL and is_alone:
            frame = sys._getframe(1)
            is_sum = graph.lines.is_sum(frame, func, res_first)
            if is_sum and is_in_backward():
                return graph.adder(False).add(func, args, kwargs, res_first)
            other = sums.other_operand(func, args, kwargs, res_first)
            is_wide = other is not None and other.ndim >= 2
            if is_sum is not False and is_wide and graph.lines.may_be_sum(func):
                code = frame.f_code
                graph.fail_because_forward_bypassed(
                    f"{code.co_name}(), at {code.co_filename}:{frame.f_lineno}"
                )
        result = func(*args, **kwargs)
        return nested.map_tensors(lambda tensor: follow(tensor, graph), result)


def follow(tensor: Tensor, graph: Owner) -> Tensor:
    if type(tensor) is not Tensor or tensor.ndim < 2 or not tensor.is_floating_point():
        return tensor
    stray = tensor.as_subclass(StrayResidual)
    stray.graph, stray.module = graph, graph.module
    return stray


def _plain(tensor: Tensor) -> Tensor:
    with torch.enable_grad():  # or it would lose its history, as when backward is given it
        return tensor.as_subclass(Tensor) if isinstance(tensor, StrayResidual) else tensor
