"""Turning the building, copying, saving and loading of modules into events."""

import copy
import sys
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from sra_patch import sharding
from sra_patch.checkpoints import keys
from sra_patch.events import Listener
from sra_patch.identity import get_named_children, iterate_modules
from sra_patch.pruning.mask import masks_of
from sra_patch.runtime import Original, Runtime
from sra_patch.torch_compat import (
    IS_REPLICA_KEY,
    LOAD_METHOD,
    SAVE_METHOD,
    SUBMODULES_KEY,
    get_buffers,
)


class ModuleHooks(Listener):
    """The source of `on_child`, `on_save`, `on_pickle`, `on_restore` and `on_load`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._savers: set[type] = set()
        runtime.undo.callback(register_module_module_registration_hook(self.announce_child).remove)
        runtime.wrap(nn.Module, "__getstate__", self._get_state)
        runtime.wrap(nn.Module, "__setstate__", self._set_state)
        runtime.wrap(nn.Module, SAVE_METHOD, self._save)
        runtime.wrap(nn.Module, LOAD_METHOD, self._load)

    def announce_child(self, parent: nn.Module, name: str, child: nn.Module | None) -> None:
        # DataParallel builds its replicas anew for every batch; they share the original's state.
        if child is not None and not vars(parent).get(IS_REPLICA_KEY):
            self._runtime.tree.link(parent, name, child)
            self._runtime.emit("on_child", parent, name, child)
            if sharding.is_fsdp1(parent):
                self._refuse_fsdp1(child)

    def _refuse_fsdp1(self, wrapped: nn.Module) -> None:
        """It trains flat copies of the weights, in which we could find no layer again."""
        runtime = self._runtime
        line, modules = runtime.settings.line(), set(map(id, iterate_modules(wrapped)))
        if any(
            id(account.module) in modules and (line or masks_of(account.module))
            for account in runtime.trainings.all()
        ):
            runtime.stop(
                f"{line or 'pruning'} is on, but the model is being wrapped in "
                "FullyShardedDataParallel (FSDP1), which cannot be patched.\n"
                "Use torch.distributed.fsdp.fully_shard (FSDP2), or DistributedDataParallel."
            )

    def _get_state(self, original: Original, module: nn.Module) -> Any:
        self._runtime.emit("on_save", module)
        state = original(module)
        self._runtime.emit("on_pickle", module, state)
        return state

    def _set_state(self, original: Original, module: nn.Module, state: Any) -> None:
        original(module, state)
        self._runtime.emit("on_restore", module, _is_inside_copy())
        for name, child in get_named_children(module):
            if SUBMODULES_KEY in vars(child):  # a cycle's end is still empty
                self.announce_child(module, name, child)

    def _save(self, original: Original, module: nn.Module, *args: Any) -> None:
        self._runtime.emit("on_save", module)
        original(module, *args)

    def on_attached(self, holder: Any) -> None:
        kind = type(holder.module)
        if (
            getattr(kind, SAVE_METHOD) is not getattr(nn.Module, SAVE_METHOD)
            and kind not in self._savers
        ):
            self._savers.add(kind)
            self._runtime.wrap(kind, SAVE_METHOD, self._save_with_ours)

    def _save_with_ours(
        self, original: Original, module: nn.Module, state: Any, prefix: str, *args: Any
    ) -> None:
        """A class may save its weights in its own way, as PyG's Linear does, and no buffers."""
        self._save(original, module, state, prefix, *args)
        for key in keys.ours_in(get_buffers(module)):
            state.setdefault(prefix + key, get_buffers(module)[key].detach())

    def _load(
        self, original: Original, module: nn.Module, state: Any, prefix: str, *args: Any, **kw: Any
    ) -> None:
        if any(map(nn.parameter.is_lazy, module.parameters(recurse=False))):
            original(module, state, prefix, {}, False, [], [], [])  # a mask needs its weight's size
        self._runtime.emit("on_load", module, state, prefix)
        original(module, state, prefix, *args, **kw)


def _is_inside_copy() -> bool:
    frame: Any = sys._getframe()
    while (frame := frame.f_back) and frame.f_globals is not vars(copy):
        pass
    return frame is not None
