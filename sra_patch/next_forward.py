"""Hearing of the next module call. The hook is there only while someone waits for one."""

from collections.abc import Callable
from typing import Any

from torch import nn

from sra_patch.compiling import is_transformed
from sra_patch.torch_compat import get_current_dispatch_mode, is_compiling


class NextForward:
    """A listener that is not done after one call asks again."""

    def __init__(self, tell: Callable[[Any], None]) -> None:
        self._tell = tell
        self._hook: Any = None
        self._is_wanted = False

    def ask(self) -> None:
        self._is_wanted = True
        if self._hook is None:
            self._hook = nn.modules.module.register_module_forward_pre_hook(self.announce)

    def announce(self, module: Any, *_: Any) -> None:
        if is_compiling() or not self._is_wanted or is_transformed():
            return
        if type(get_current_dispatch_mode()).__name__ != "Trial":  # which would undo the work
            self._is_wanted = False
            self._tell(module)
            if not self._is_wanted:
                self.close()

    def close(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        self._hook, self._is_wanted = None, False
