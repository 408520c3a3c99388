"""Following what each tensor was computed from. It slows every operation, so it is seldom on."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from sra_patch import sharding
from sra_patch.nested import tensors_among
from sra_patch.runtime import Original, Runtime
from sra_patch.torch_compat import (
    DispatchMode,
    get_current_dispatch_mode,
    is_compiling,
    may_be_written_externally,
    synchronize_dispatch_keys,
)
from sra_patch.trials.dispatch import run_unobserved

# A mark is a set of sources, one bit for each. This one stands for any parameter.
MODEL = 1
# This one stands for a tensor that may have been built from model output that left torch.
REIMPORTED = 2
# This one stands for values that no observed operation computed, such as a dataset's.
DATASET = 4
# A script that has gone on to other work is not slowed for ever.
_MOST_OPERATIONS = 2_000_000
# These give a tensor the values of Python data, of an array, or of an unpickled storage.
_IMPORTS = ("lift_fresh", "lift_fresh_copy", "set_")
_OVERWRITES = ("copy_", "fill_", "zero_", "normal_", "uniform_")


class Provenance(DispatchMode):
    """Marks go with a tensor's memory, so that its views share them."""

    supports_higher_order_operators = True

    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        runtime.wrap(torch.inference_mode, "__exit__", self._exit_inference_mode)
        self._has_started = False
        # A tensor that is created from Python or numpy data is REIMPORTED up to this size.
        # At infinity, so is any tensor whose memory can be written from outside torch.
        self.reimport_size = 0.0
        self.is_on = self.is_paused = False
        # Told of each operation's name and operands.
        self.watcher: Callable[[str, list[Tensor]], None] | None = None
        # The bits of random draws, which get marks only while there is a watcher.
        self.draws = 0
        self._marks: dict[Any, int] = {}
        self._last_source = DATASET
        self._operations = 0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def start(self) -> bool:
        """Never inside another mode, whose end would take this one off in its place."""
        if not self.is_on and get_current_dispatch_mode() is None:
            self.is_on, self._has_started, self._operations = True, True, 0
            self.__enter__()
        return self.is_on

    def stop(self) -> None:
        """It stays on while the host has a mode of its own on top of it."""
        if self.is_on and get_current_dispatch_mode() is self:
            self.__exit__(None, None, None)
            self.is_on, self._last_source, self.draws = False, DATASET, 0
            self.reimport_size = 0
            self._marks.clear()

    def _exit_inference_mode(self, original: Original, *args: Any) -> None:
        """This mode may have been started or stopped inside the block."""
        original(*args)
        if not is_compiling() and self._has_started:
            synchronize_dispatch_keys()

    def is_receiving_operations(self) -> bool:
        """Check by a probe that this thread's operations still reach this mode and are marked."""
        count = self._operations
        torch.empty(0, device="cpu")
        return count < self._operations <= _MOST_OPERATIONS

    def new_source(self) -> int:
        self._last_source <<= 1
        return self._last_source

    def of(self, tensors: Iterable[Tensor]) -> int:
        mark = 0
        for tensor in tensors:
            memory = _memory_of(tensor)
            mark |= self._marks.get(memory, 0) | isinstance(tensor, nn.Parameter)
            if self.reimport_size == math.inf and memory is not None:
                storage = sharding.local(tensor).untyped_storage()
                mark |= REIMPORTED if may_be_written_externally(storage) else 0
        return mark

    def add(self, tensors: Iterable[Tensor], mark: int) -> None:
        for tensor in tensors:
            if (memory := _memory_of(tensor)) is not None:
                self._marks[memory] = self._marks.get(memory, 0) | mark

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = run_unobserved(func, func, args, kwargs or {})
        self._operations += 1
        if self.is_paused or self._operations > _MOST_OPERATIONS:
            return result
        name = func.name().partition("::")[2].partition(".")[0]
        operands = tensors_among((*args, *(kwargs or {}).values()))
        if self.watcher is not None:
            self.watcher(name, operands)
        if name in _OVERWRITES and _covers_its_memory(operands[0]):
            self._marks.pop(_memory_of(operands[0]), None)
        takes_only_shape = name.endswith("_like") or name.startswith("new_")
        mark = 0 if takes_only_shape else self.of(operands)
        if name in _IMPORTS and 1 < result.numel() <= self.reimport_size:
            mark |= REIMPORTED
        if self.watcher and torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()):
            mark |= self.new_source()
            self.draws |= self._last_source
        elif self.watcher and isinstance(result, Tensor) and not takes_only_shape:
            sources = [x for x in operands if x.is_floating_point() and not self.of([x])]
            mark |= DATASET if any(1 < x.numel() == result.numel() for x in sources) else 0
        if mark:
            self.add(tensors_among((args[0] if result is None else result,)), mark)
        return result


def _memory_of(tensor: Tensor) -> Any:
    """While a weak reference to it lasts, no other memory can take its address."""
    try:
        return StorageWeakRef(sharding.local(tensor).untyped_storage())
    except (RuntimeError, NotImplementedError):  # sparse, or a wrapper
        return None


def _covers_its_memory(tensor: Tensor) -> bool:
    size = tensor.numel() * tensor.element_size()
    return _memory_of(tensor) is not None and size == tensor.untyped_storage().nbytes()
