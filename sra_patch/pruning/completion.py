"""Stopping a run that ends without the prunings that were asked for."""

import dataclasses
import weakref

from torch import Tensor, nn

from sra_patch.errors import UsageError
from sra_patch.identity import WeakIdentityDict
from sra_patch.memory import spread_sample
from sra_patch.pruning.mask import NOT_YET, Mask
from sra_patch.pruning.targets import group_by_model
from sra_patch.runtime import Runtime
from sra_patch.steps import StepCount


@dataclasses.dataclass
class _Furthest:
    """How far any layer of a model has come. It outlives the model, and any going back."""

    name: str
    steps: StepCount
    last_pruning: int = NOT_YET


class Completion:
    """What the schedule has got done."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._settings = runtime, runtime.settings
        # None until a regrowth is due.
        self.regrown: int | None = None
        self._all: list[_Furthest] = []
        self._by_model: WeakIdentityDict[nn.Module, _Furthest] = WeakIdentityDict()
        self._by_mask: weakref.WeakKeyDictionary[Mask, _Furthest] = weakref.WeakKeyDictionary()
        self._was_pruned_at_start = False
        # A few weights as they first were, to notice training that uses no torch optimizer.
        self._first_seen: list[tuple[Tensor, Tensor]] = []

    def note_weights(self, masks: list[Mask]) -> None:
        weights = [mask.weight for mask in masks if not mask.weight.is_meta][:8]
        self._first_seen = [(weight, spread_sample(weight)) for weight in weights]
        self._was_pruned_at_start |= any(mask.last_pruning != NOT_YET for mask in masks)

    def note_step(self, masks: list[Mask], is_trained: bool = True) -> None:
        if not is_trained:
            self._was_pruned_at_start = True
            return
        self._first_seen = []
        new = [mask for mask in masks if mask not in self._by_mask]
        for model, group in group_by_model(new, lambda mask: mask.module, self._runtime):
            if model not in self._by_model:
                self._all.append(_Furthest(self._runtime.tree.name(model), StepCount()))
                self._by_model[model] = self._all[-1]
            self._by_mask.update(dict.fromkeys(group, self._by_model[model]))
        for mask in masks:
            furthest, steps = self._by_mask[mask], mask.training.steps
            if steps.at_most > furthest.steps.at_most:
                furthest.steps = steps
            if mask.last_pruning is not None and mask.last_pruning > furthest.last_pruning:
                furthest.last_pruning = mask.last_pruning

    def require(self) -> None:
        prunings, regrowths = self._settings.prune_at_step, self._settings.prune_regrow_at
        has_moved = any(
            weight.grad is not None and not spread_sample(weight).cpu().equal(first.cpu())
            for weight, first in self._first_seen
        )
        only_evaluated = not self._runtime.trainings.steps and not has_moved
        if only_evaluated and (0 not in prunings or self._was_pruned_at_start):
            return
        if not self._all:
            raise UsageError(
                "no torch optimizer ever updated a target, so nothing was pruned.\n"
                "Point SRA_PRUNE_TARGET at layers that train."
            )
        # A smoke test, an abandoned trial or the part before a resume has a namesake that finished.
        by_name = {m.name: m for m in sorted(self._all, key=lambda each: each.last_pruning)}
        for model in self._all:
            if prunings and model.last_pruning < prunings[-1] and model is not by_name[model.name]:
                self._runtime.say(f"one {model.name} of this run ended before its last pruning")
        for model in by_name.values():
            missed = [("pruning", step) for step in prunings if step > model.last_pruning]
            missed += [("regrowth", step) for step in regrowths[:1] if step > model.last_pruning]
            for what, step in missed:
                raise UsageError(
                    f"the training of {model.name} ended after step {model.steps.exact()}, before "
                    f"the {what} at step {step}.\n"
                    "Resume the run, train for longer, or name earlier steps."
                )
        if self.regrown == 0 and not prunings:
            raise UsageError("no edge was regrown, since none was pruned.\nSet SRA_PRUNE_AT_STEP.")
