"""What a load does to a layer's masks, and going back to earlier weights in the course of a run."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sra_patch.events import Listener
from sra_patch.pruning.mask import NOT_YET, Mask
from sra_patch.runtime import Runtime
from sra_patch.steps import StepCount
from sra_patch.training import Living


class _Ahead(NamedTuple):
    """Where a layer's pruning stood before it went back."""

    alive: Tensor
    steps: int
    last_pruning: int | None


class Rewinds(Listener):
    """Earlier weights go under the present masks, and the count goes on, as a lottery ticket needs.

    A checkpoint from the middle of training may also be the best one, loaded to be evaluated and
    saved. So it is left whole until training goes on.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._ahead: weakref.WeakKeyDictionary[Mask, _Ahead] = weakref.WeakKeyDictionary()

    def keeps_its_masks(self, masks: list[Mask], saved_steps: float | None) -> bool:
        """Asked before a layer loads a checkpoint with this count."""
        training = masks[0].training
        if not training.was_stepped or saved_steps is None:
            return False
        earlier = self._ahead.get(masks[0])
        steps = earlier.steps if earlier else training.steps.exact()
        # An average's count is no whole number, and its masks lag behind too.
        if saved_steps < steps and (not saved_steps or not float(saved_steps).is_integer()):
            self._return(masks.__contains__)
            if masks[0].is_pruned and not saved_steps:
                self._runtime.say(
                    "the model went back to its initial weights. It keeps its masks and its count "
                    "of steps, as a lottery ticket needs. For a fresh start, build a new model."
                )
            return True
        for mask in masks:
            if saved_steps >= steps:
                self._ahead.pop(mask, None)
            elif mask not in self._ahead:
                self._ahead[mask] = _Ahead(mask.snapshot(), steps, mask.last_pruning)
                self._runtime.next_forward.ask()
                if mask.is_pruned:
                    self._runtime.say(
                        f"the model went back to step {saved_steps:.0f}, with the masks that it "
                        f"had then. If training goes on, it does so from step {steps}'s masks."
                    )
        return False

    def stay(self, masks: list[Mask]) -> None:
        """The script prunes the weights that it went back to, so it means to go on from there."""
        for mask in masks:
            self._ahead.pop(mask, None)

    def before_forward(self, module: object) -> None:
        if torch.is_grad_enabled() and getattr(module, "training", True):
            root = self._runtime.tree.root
            running = root(module) if isinstance(module, nn.Module) else None  # or a function
            self._return(lambda mask: running in (None, root(mask.module)))
        if self._ahead:
            self._runtime.next_forward.ask()

    def _return(self, is_meant: Callable[[Mask], bool]) -> None:
        for mask in filter(is_meant, Living(self._ahead)):
            ahead = self._ahead.pop(mask)
            mask.training.own_steps, mask.last_pruning = StepCount(ahead.steps), ahead.last_pruning
            mask.set_alive(ahead.alive)
            mask.zero_pruned()


def load(mask: Mask, state_dict: dict[str, Any], prefix: str, keeps_its_mask: bool) -> None:
    """Take the checkpoint's mask, and leave in `state_dict` what torch should copy."""
    key, weight_key = prefix + mask.name, prefix + mask.weight_name
    given, weight = None if keeps_its_mask else state_dict.get(key), state_dict.get(weight_key)
    mask.notice_change()
    if isinstance(given, Tensor) and given.shape == mask.tensor.shape and not given.is_meta:
        mask.set_alive(given.clone() if mask.is_hosts else _alive_in(given))
        if mask.is_pruned and not mask.training.steps.at_most and mask.last_pruning == NOT_YET:
            mask.last_pruning = None
    elif weight is not None and mask.is_pruned_at_start and not mask.training.was_stepped:
        mask.set_alive(None)  # step 0 was meant for these weights
        mask.last_pruning, mask.is_pruned_at_start = NOT_YET, False
    if not mask.is_hosts or (keeps_its_mask and mask.is_saved_by_host):
        state_dict[key] = mask.tensor
    elif not mask.is_saved_by_host:
        state_dict.pop(key, None)
    # Weights without a mask, such as an EMA's shadow, go under the mask that the layer has.
    if mask.is_pruned and isinstance(weight, Tensor) and weight.shape == mask.tensor.shape:
        state_dict[weight_key] = weight * mask.tensor.to(weight.device, torch.bool)


def _alive_in(given: Tensor) -> Tensor:
    """In an average of masks, only edges that were never pruned have the top value."""
    if given.is_floating_point() and given.numel():
        return (given == given.max()) & (given != 0)
    return given.to(torch.bool, copy=True)
