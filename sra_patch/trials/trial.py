"""The block in which a trial call runs."""

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from sra_patch import sharding
from sra_patch.compiling import compiler_off
from sra_patch.memory import address_of
from sra_patch.torch_compat import DispatchMode, disable_dispatch_modes, get_schema
from sra_patch.trials.collectives import isolate_rank
from sra_patch.trials.dispatch import is_composite, run_unobserved
from sra_patch.trials.host_state import Undo, save_random_streams, save_reachable
from sra_patch.trials.imports import intercept_imports

trial_lock = threading.RLock()  # DataParallel's threads share the random state


class Trial(DispatchMode):
    """Copies each older tensor just before it is written to, wherever the host keeps it."""

    def __init__(self) -> None:
        super().__init__()
        self._new: set[int] = set()
        self._saved: dict[Any, tuple[Tensor, Tensor]] = {}
        # Runs each operation in place of torch.
        self.run_operation: Callable[..., Any] = lambda func, args, kwargs: func(*args, **kwargs)

    @property
    def written(self) -> list[Tensor]:
        return [tensor for tensor, _ in self._saved.values()]

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, schema = kwargs or {}, get_schema(func)
        if is_composite(func):  # in inference mode, torch leaves it to us to take it apart
            with self:
                return run_unobserved(func, func.decompose, args, kwargs)
        if schema.is_mutable or "_norm" in schema.name:
            for position, argument in enumerate(schema.arguments):
                # Batch norm updates its statistics without saying so.
                is_written = argument.alias_info is not None and argument.alias_info.is_write
                if is_written or argument.name.startswith("running_"):
                    given = args[position] if position < len(args) else kwargs.get(argument.name)
                    for tensor in given if isinstance(given, (list, tuple)) else [given]:
                        self.save_tensor(tensor)
        result = self.run_operation(func, args, kwargs)
        if schema.returns and (schema.returns[0].alias_info is None or "fresh" in schema.name):
            made = result if isinstance(result, (tuple, list)) else [result]
            self._new.update([address_of(x) for x in made if isinstance(x, Tensor)])
        return result

    def save_tensor(self, tensor: Any) -> None:
        """Copy `tensor` for `restore`, unless the trial itself created it."""
        if isinstance(tensor, Tensor) and (address := address_of(tensor)) not in self._new:
            view = address, tensor.storage_offset(), tensor.shape, tensor.stride()
            if view not in self._saved:
                self._saved[view] = tensor.detach(), tensor.detach().clone()

    def restore(self) -> None:
        for tensor, values in reversed(self._saved.values()):
            with torch.inference_mode(tensor.is_inference()):
                tensor.data.copy_(values)


@contextlib.contextmanager
def trial(*roots: Any, saved: list[Undo] | None = None) -> Iterator[Trial]:
    """Silence the block, then undo what it did to tensors, random streams and the roots' state.

    Trials that follow one another may share a list `saved`, which the first one fills.
    """
    saved = [] if saved is None else saved
    mode = Trial()

    @contextlib.contextmanager
    def suspend_trial() -> Iterator[None]:
        """The block acts on the host's own random streams and stdout, and is not undone."""
        with disable_dispatch_modes(), silencer.pause():
            trial_streams = save_random_streams(roots)
            _undo_all(streams)
            try:
                yield
            finally:
                streams[:] = save_random_streams(roots)
                _undo_all(trial_streams)

    with trial_lock, contextlib.ExitStack() as stack:
        stack.enter_context(compiler_off())
        saved[:] = saved or save_reachable(roots)
        streams = save_random_streams(roots)
        stack.callback(_undo_all, streams)
        stack.callback(_undo_all, saved)
        for unit in sharding.inner_units(roots[0]) if isinstance(roots[0], nn.Module) else ():
            sharding.remove_hooks(unit)
        silencer = _Silencer()  # under the lock, so that it wraps no other trial's stdout
        stack.enter_context(silencer.silence_thread())
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        # Autocast would otherwise keep our gradient-free casts of the weights for the real call.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        stack.enter_context(torch.no_grad())
        stack.callback(mode.restore)
        with intercept_imports(suspend_trial, saved), isolate_rank(mode.save_tensor), mode:
            yield mode


def _undo_all(undos: list[Undo]) -> None:
    for undo in reversed(undos):
        undo()


class _Silencer:
    """A stdout, and a filter for logging, that drop what one thread writes."""

    def __init__(self) -> None:
        self._stream = sys.stdout
        self._silenced_thread: int | None = threading.get_ident()

    def write(self, text: str) -> int:
        is_silenced = threading.get_ident() == self._silenced_thread
        return len(text) if is_silenced else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def silence_thread(self) -> Iterator[None]:
        handle = logging.Logger.handle

        def handle_other_threads(logger: logging.Logger, record: logging.LogRecord) -> None:
            if threading.get_ident() != self._silenced_thread:
                handle(logger, record)

        logging.Logger.handle = handle_other_threads  # type: ignore[method-assign,assignment]
        try:
            with contextlib.redirect_stdout(self):
                yield
        finally:
            logging.Logger.handle = handle  # type: ignore[method-assign]
            self._silenced_thread = None  # a module that was imported meanwhile may have kept us

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        thread, self._silenced_thread = self._silenced_thread, None
        try:
            yield
        finally:
            self._silenced_thread = thread
