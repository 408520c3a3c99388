"""Keeping a trial call from communicating with other ranks, which may not be making one.

Every collective of a process group reaches its back end as an operation in the dispatcher's `c10d`
namespace, whichever Python function issued it. So this module intercepts the namespace, and lists
no function names.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from sra_patch import nested, sharding
from sra_patch.console import process_group
from sra_patch.torch_compat import (
    DispatchMode,
    allow_completed_work,
    create_completed_work,
    get_schema,
    run_with_mode,
)


@contextlib.contextmanager
def isolate_rank(before_write: Callable[[Tensor], None]) -> Iterator[None]:
    """Complete this thread's collectives locally. `before_write` gets each output tensor."""
    if not process_group():
        yield
        return
    with allow_completed_work(), _LocalCollectives(before_write):
        yield


class _LocalCollectives(DispatchMode):
    """A reduction leaves its tensor unchanged, and other outputs repeat this rank's input."""

    def __init__(self, before_write: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._before_write = before_write

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "c10d":
            return self._complete_locally(get_schema(func), args)
        if func.namespace == "symm_mem":
            raise RuntimeError(f"{func} accesses other ranks' memory, which a trial call may not")
        tensors = nested.tensors_among((*args, *kwargs.values()))
        if any(map(sharding.is_sharded, tensors)):
            return NotImplemented  # DTensor then issues its collectives with this mode still on
        if func.namespace == "aten" or types or not tensors:
            return func(*args, **kwargs)
        # The kernel of a functional collective or a custom operation may issue collectives.
        return run_with_mode(self, func, args, kwargs, tensors)

    def _complete_locally(self, schema: Any, args: tuple[Any, ...]) -> Any:
        def select_tensors(prefix: str) -> list[Tensor]:
            pairs = zip(schema.arguments, args, strict=False)
            values = [value for argument, value in pairs if argument.name.startswith(prefix)]
            return [tensor for _, tensor in nested.tensors(values)]

        is_receive = schema.name.startswith("c10d::recv")
        self._fill(select_tensors("tensors" if is_receive else "output"), select_tensors("input"))
        # An operation returns nothing, a handle, or its first argument and a handle.
        results = (args[0], create_completed_work())
        return (None, results[1], results)[len(schema.returns)]

    def _fill(self, outputs: list[Tensor], inputs: list[Tensor]) -> None:
        """Fill `outputs` by cycling through the values of `inputs`, or else with zeros."""
        sources = [tensor.flatten() for tensor in inputs if tensor.numel()]
        values, offset = torch.cat(sources) if sources else torch.zeros(1, device="cpu"), 0
        for output in outputs:
            indices = torch.arange(offset, offset + output.numel(), device=values.device)
            self._before_write(output)
            output.copy_(values[indices % len(values)].view(output.shape))
            offset += output.numel()
