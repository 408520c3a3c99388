"""Enforcing every mask through steps, copies and the script's writes, whatever toggles are on."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from sra_patch.events import Listener, Step
from sra_patch.memory import address_of
from sra_patch.pruning.layers import weight_names
from sra_patch.pruning.mask import STATE, Mask, masks_of
from sra_patch.runtime import Runtime
from sra_patch.sharding import layout
from sra_patch.torch_compat import FOREACH_COPY, is_compiling
from sra_patch.training import Living


class Masks(Listener):
    """Every mask in the process."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._masks: weakref.WeakKeyDictionary[Mask, None] = weakref.WeakKeyDictionary()
        # For each EMA copy's mask: its leader's count of changes and its own, as they last agreed.
        self._shared: weakref.WeakKeyDictionary[Mask, Any] = weakref.WeakKeyDictionary()
        self._shapes: set[torch.Size] = set()
        self._was_written_to = self._has_idle_copies = False
        self._initialised: set[int] = set()

    def all(self) -> list[Mask]:
        return Living(self._masks)

    def attach(self, module: nn.Module) -> list[Mask]:
        if not masks_of(module) and (names := weight_names(module)):
            copied = vars(module).get(STATE, {})
            training = self._runtime.trainings.of(
                module, lambda layer: getattr(layer, names[0]), copied.get(names[0])
            )
            vars(module)[STATE] = {name: Mask(training, name, copied.get(name)) for name in names}
            if not self._shapes:
                self._watch_writes()
            for mask in masks_of(module):
                self._masks[mask] = None
                self._shapes.add(mask.weight.shape)
                self._runtime.emit("on_attached", mask)
        return masks_of(module)

    def detach(self, module: nn.Module) -> None:
        for mask in masks_of(module):
            self._runtime.emit("on_detached", mask)
            del self._masks[mask]
            mask.release()

    def _watch_writes(self) -> None:
        """As when an EMA is copied in for an evaluation. A loader may copy the masks after it."""
        runtime, data = self._runtime, Tensor.data

        def set_data(parameter: Tensor, value: Tensor) -> None:
            data.__set__(parameter, value)  # type: ignore[attr-defined]
            self.note_write(parameter, is_certain=True)

        def note_new(module: nn.Module, name: str, tensor: Tensor | None) -> None:
            if STATE in vars(module):
                self.note_write(tensor, is_certain=True)

        runtime.replace(nn.Parameter, "data", property(data.__get__, set_data))  # type: ignore[attr-defined]
        runtime.wrap(Tensor, "copy_", _copy)
        runtime.wrap(torch.autograd, "grad", _masked_gradients)
        if FOREACH_COPY:
            runtime.wrap(torch, FOREACH_COPY, _copy)
        for register in (
            torch_module.register_module_parameter_registration_hook,
            torch_module.register_module_buffer_registration_hook,
        ):
            runtime.undo.callback(register(note_new).remove)

    def note_write(self, target: Any, is_certain: bool = False) -> None:
        tensors = target if isinstance(target, (list, tuple)) else [target]
        # The compiler's own tensors have shapes that cannot be looked up.
        shapes = (x.shape for x in tensors if type(x) in (Tensor, nn.Parameter))
        if not self._was_written_to and (is_certain or not self._shapes.isdisjoint(shapes)):
            self._was_written_to = True
            self._runtime.next_forward.ask()

    def on_initialised(self, tensor: Tensor) -> None:
        if self._runtime.trainings.steps and tensor.shape in self._shapes:
            self._initialised.add(address_of(tensor))
            self.note_write(tensor)

    def before_forward(self, module: object) -> None:
        initialised, self._initialised = self._initialised, set()
        if initialised and any(
            m.is_pruned and address_of(m.weight) in initialised for m in self.all()
        ):
            self._runtime.say(
                "pruned layers were initialised again. They keep their masks and their count of "
                "steps, as a lottery-ticket control needs. For a new fold, build a new model."
            )
        was_written_to, self._was_written_to = self._was_written_to, False
        is_training = torch.is_grad_enabled() and getattr(module, "training", True)
        if self._has_idle_copies and not is_training:
            self._runtime.trainings.find_averages(may_sync=False)
        for mask in self.all():
            self._enforce(mask, was_written_to)

    def on_save(self, module: nn.Module) -> None:
        for mask in masks_of(module):
            training = mask.training
            if self._has_idle_copies and training.is_idle and training.has_moved(may_sync=True):
                self._runtime.trainings.find_averages()
            self._enforce(mask, self._was_written_to)

    def _enforce(self, mask: Mask, was_written_to: bool) -> None:
        if mask.training.is_average:
            self.share_with(mask)
        elif mask.notice_change():
            self._shapes.add(mask.weight.shape)
            was_written_to = True
        if was_written_to and mask.is_pruned:
            mask.zero_pruned()

    def on_restore(self, module: nn.Module, is_copy: bool) -> None:
        if STATE in vars(module):
            self.attach(module)

    def on_optimizer(self, parameter_ids: frozenset[int]) -> None:
        for mask in self.all():
            mask.guard_gradient()

    def on_step(self, step: Step) -> None:
        has_pruned = has_idle = False
        for mask in self.all():
            if mask.training.is_average:
                self.share_with(mask)
            elif step.holds(mask.weight):
                mask.notice_change()
                if mask.is_pruned or mask.is_hosts:
                    mask.zero_pruned()
                    has_pruned = True
            else:
                has_idle = has_idle or mask.training.is_idle
        self._has_idle_copies = has_pruned and has_idle
        if self._has_idle_copies:  # one may get its first update now, and be evaluated at once
            self._runtime.next_forward.ask()

    def on_averaged(self, average: nn.Module, model: nn.Module) -> None:
        self.share_with_averages()

    def share_with_averages(self) -> None:
        for mask in self.all():
            if mask.training.is_average:
                self.share_with(mask)

    def share_with(self, copy: Mask) -> None:
        """An EMA copy takes its leader's mask: averaging skips a bool buffer."""
        leader: Any = copy.training.leader.module  # type: ignore[union-attr]
        theirs = None if leader is None else vars(leader).get(STATE, {}).get(copy.weight_name)
        if theirs is None or not theirs.is_pruned or layout(theirs.weight) != layout(copy.weight):
            return
        if self._shared.get(copy) != (theirs.changes, copy.changes):
            copy.set_alive(theirs.snapshot())
            copy.zero_pruned()
            self._shared[copy] = theirs.changes, copy.changes
        copy.last_pruning = theirs.last_pruning

    def on_uninstall(self) -> None:
        for mask in self.all():
            mask.release()


def _masked_gradients(
    original: Callable[..., Any], outputs: Any, inputs: Any, *a: Any, **k: Any
) -> Any:
    """These gradients never reach `.grad`, where they would be masked."""
    if is_compiling() or not Runtime.active or isinstance(inputs, Mapping):
        return original(outputs, inputs, *a, **k)
    inputs = (
        tuple(inputs)
        if isinstance(inputs, Iterable) and not isinstance(inputs, (Tensor, tuple))
        else inputs
    )
    gradients = original(outputs, inputs, *a, **k)
    masks = {id(m.weight): m for m in Runtime.active.feature(Masks).all() if m.is_pruned}
    return tuple(
        gradient * masks[id(x)].alive if id(x) in masks and gradient is not None else gradient
        for x, gradient in zip(
            inputs if type(inputs) is tuple else [inputs], gradients, strict=True
        )
    )


def _copy(original: Callable[..., Any], target: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(target, *args, **kwargs)
    if not is_compiling() and Runtime.active:
        Runtime.active.feature(Masks).note_write(target)
    return result
