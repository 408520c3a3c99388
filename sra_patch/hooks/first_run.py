"""Noticing that a process runs a model. Launchers and data workers run none, and need no graph."""

import functools
import multiprocessing.util
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from sra_patch import compiling
from sra_patch.console import console
from sra_patch.events import Listener
from sra_patch.identity import iterate_parameters
from sra_patch.runtime import Runtime


class FirstRun(Listener):
    """The source of `on_first_run` and `on_exit`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._hook: Any = None
        self._await()
        multiprocessing.util.register_after_fork(self, FirstRun._after_fork)

    @property
    def is_awaited(self) -> bool:
        return self._hook is not None

    def on_uninstall(self) -> None:
        if self._hook is not None:
            self._hook.remove()

    def _await(self) -> None:
        if self._hook is None:
            self._hook = register_module_forward_pre_hook(self._before_forward)

    def _before_forward(self, module: nn.Module, args: Any) -> None:
        compiling.learn_eagerly(self.note, module)

    def _after_fork(self) -> None:
        # A forked worker checks its own run only.
        if Runtime.active is self._runtime:
            console.take_exit_checks()
            self._await()

    def note(self, module: nn.Module | None = None) -> bool | None:
        """Tell the listeners, once, and take the hook off every later call."""
        if self._hook is None:
            return None
        # Transforms are modules too, and a data worker may even run a frozen feature extractor.
        is_transform = module is not None and next(iterate_parameters(module), None) is None
        if is_transform or torch.utils.data.get_worker_info():
            return None
        self._hook.remove()
        self._hook = None
        if module is not None:
            self._runtime.tree.link_all(module)
        console.at_exit(functools.partial(self._runtime.emit, "on_exit"))
        self._runtime.ranks.listen()
        self._runtime.emit("on_first_run")
        return True
