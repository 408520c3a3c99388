"""Turning what optimizers and gradient scalers do into events."""

import sys
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from sra_patch import compiling, sharding
from sra_patch.console import console
from sra_patch.events import Listener, Step
from sra_patch.hooks.first_run import FirstRun
from sra_patch.runtime import Original, Runtime
from sra_patch.settings.reading import PRUNING
from sra_patch.torch_compat import HOOKED_STEP, GradScaler, restore_step_hooks


class OptimizerHooks(Listener):
    """The source of `on_optimizer`, `before_step` and `on_step`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._first_run = runtime, runtime.feature(FirstRun)
        self._step_hook_calls = 0
        for handle in (
            register_optimizer_step_pre_hook(
                lambda *_: compiling.eagerly(runtime.emit, "before_step")
            ),
            register_optimizer_step_post_hook(
                lambda optimizer, *_: compiling.eagerly(self._after_step, optimizer)
            ),
        ):
            runtime.undo.callback(handle.remove)
        runtime.wrap(GradScaler, "step", self._scaler_step)
        runtime.wrap(Optimizer, "add_param_group", self._add_param_group)

    def _add_param_group(
        self, original: Original, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> None:
        original(optimizer, *args, **kwargs)
        restore_step_hooks()
        self._parameter_ids(optimizer)

    def _parameter_ids(self, optimizer: Optimizer) -> frozenset[int]:
        groups = [group["params"] for group in optimizer.param_groups]
        ids = self._runtime.optimizers.get(optimizer)
        # Scripts and libraries also swap an optimizer's parameters behind its back.
        if ids is None or not all(ids.issuperset(map(id, group)) for group in groups):
            ids = frozenset(id(parameter) for group in groups for parameter in group)
            self._runtime.optimizers[optimizer] = ids
            self._runtime.emit("on_optimizer", ids)
        return ids

    def _after_step(self, optimizer: Optimizer) -> None:
        self._step_hook_calls += 1
        if not _is_inner_step() and not _is_idle(optimizer):
            found_inf = getattr(optimizer, "found_inf", None)
            skipped = found_inf > 0 if isinstance(found_inf, Tensor) else False
            on_device = isinstance(skipped, Tensor) and not skipped.is_cpu
            self._announce_step(optimizer, skipped if on_device else bool(skipped))

    def _scaler_step(
        self, original: Original, scaler: Any, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> Any:
        before = self._step_hook_calls
        result = original(scaler, optimizer, *args, **kwargs)
        if self._step_hook_calls == before:
            compiling.eagerly(self._announce_step, optimizer, True)
        return result

    def _announce_step(self, optimizer: Optimizer, skipped: bool | Tensor) -> None:
        console.end_if_stopped()
        self._first_run.note()
        self._runtime.ranks.listen()
        if compiling.is_capturing():
            self._refuse_captured_step()
        self._runtime.emit("on_step", Step(optimizer, self._parameter_ids(optimizer), skipped))

    def _refuse_captured_step(self) -> None:
        if line := self._runtime.settings.line(("SRA_WARMUP_STEPS", *PRUNING)):
            self._runtime.stop(
                f"{line} is set, but a CUDA graph is capturing optimizer.step(), and its replays "
                "could not be counted.\nCapture only forward and backward."
            )


def _is_inner_step() -> bool:
    """An optimizer that wraps another, or calls super().step(), fires the hook twice a step."""
    frame: Any = sys._getframe()
    depth = 0
    while frame := frame.f_back:
        depth += frame.f_code is HOOKED_STEP
    return depth > 1


def _is_idle(optimizer: Optimizer) -> bool:
    """torch.distributed.checkpoint has an optimizer make its state by a step of nothing."""
    groups = optimizer.param_groups
    if any(isinstance(group.get("lr"), Tensor) or group.get("lr") != 0 for group in groups):
        return False
    gradients = [p.grad for group in groups for p in group["params"] if p.grad is not None]
    return not any(sharding.local(gradient).any() for gradient in gradients)
