"""Pruning and regrowing at the steps that the settings name."""

import bisect
import contextlib
import math
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from sra_patch.console import console
from sra_patch.errors import UsageError
from sra_patch.events import Listener, Step
from sra_patch.pruning import policies, prune, sparsity
from sra_patch.pruning.census import census
from sra_patch.pruning.completion import Completion
from sra_patch.pruning.mask import NOT_YET, Mask
from sra_patch.pruning.masks import Masks
from sra_patch.pruning.selection import Selection
from sra_patch.pruning.targets import group_by_model
from sra_patch.runtime import Runtime
from sra_patch.settings.reading import PRUNING


class Schedule(Listener):
    """Each layer goes by its own count of steps. Under global ranking, a model's go together."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._settings = runtime, runtime.settings
        self._prunings = self._settings.prune_at_step
        self._regrowths = frozenset(self._settings.prune_regrow_at)
        self._steps = sorted({*self._prunings, *self._regrowths})
        self._selection = runtime.feature(Selection)
        self._completion = Completion(runtime)
        self._optimizers_seen: weakref.WeakSet[object] = weakref.WeakSet()
        # Each mask that trains, with its last step of the schedule and its next.
        self._upcoming: list[tuple[weakref.ref[Mask], int | None, float]] = []

    def on_attached(self, holder: Any) -> None:
        self._upcoming = []
        self._runtime.next_forward.ask()

    def on_load(self, module: nn.Module, state_dict: dict[str, Any], prefix: str) -> None:
        self._runtime.next_forward.ask()

    def on_optimizer(self, parameter_ids: frozenset[int]) -> None:
        self._runtime.next_forward.ask()

    def on_first_run(self) -> None:
        self._completion.note_weights(self._selection.masks())
        self.before_forward(None)

    def before_forward(self, module: object) -> None:
        if self._steps[0] == 0:
            with self._explained():
                self._prune_at_start()
        if self._settings.prune_regrow == "rigl":
            self._await_regrowth(may_start=torch.is_grad_enabled())

    def before_step(self) -> None:
        if self._steps[0] == 0 and not self._runtime.trainings.steps:  # for lazy layers
            self._selection.settle()
            self.before_forward(None)

    def _prune_at_start(self) -> None:
        has_optimizers = bool(self._runtime.optimizers)
        due = [
            mask
            for mask in self._selection.masks()
            if mask.last_pruning in (NOT_YET, None) and not mask.training.was_stepped
            if mask.weight.requires_grad and not mask.weight.is_meta
            if mask.training.has_optimizer or not (has_optimizers or mask.training.leader)
        ]
        if due:
            self._selection.require_matches("the model began to run")
        for model, masks in self._by_model(due):
            self._act(model, masks, 0)

    def _await_regrowth(self, may_start: bool) -> None:
        """The dense gradient is kept only for a step that ends in a regrowth."""
        for mask in self._selection.masks():
            planned = self._next_step(mask, after=mask.training.steps.at_most - 1)
            if planned not in self._regrowths or mask.keeps_dense_gradient:
                continue
            if mask.training.has_optimizer and mask.training.steps.reached(planned - 1):
                mask.keep_dense_gradient() if may_start else self._runtime.next_forward.ask()

    def on_step(self, step: Step) -> None:
        if step.optimizer in self._optimizers_seen and self._is_far_from_due():
            return
        with self._explained():
            if step.optimizer not in self._optimizers_seen:
                self._meet_optimizer(step)
            held = [mask for mask in self._selection.masks() if step.holds(mask.weight)]
            keeping = [mask for mask in held if mask.keeps_dense_gradient]
            for mask in keeping:
                mask.stop_keeping()
            due = [mask for mask in held if mask.weight.grad is not None]
            self._completion.note_step(due)
            has_trained = bool(due)
            while (due := list(filter(self._is_due, due))) and self._run(due, step):
                pass
            for mask in keeping if not due else ():
                mask.dense_gradient = None
        if self._settings.prune_regrow == "rigl":
            self._await_regrowth(may_start=False)
        self._upcoming = [
            (weakref.ref(mask), mask.last_pruning, self._next_step(mask) or math.inf)
            for mask in self._selection.masks()
            if mask.training.has_optimizer and has_trained
        ]

    def _is_far_from_due(self) -> bool:
        """The short way through most steps. A regrowth must be seen coming one step ahead."""
        for reference, last_pruning, planned in self._upcoming:
            if (mask := reference()) is not None and (
                mask.last_pruning != last_pruning or mask.training.own_steps.at_most + 1 >= planned
            ):
                return False
        return bool(self._upcoming)

    def _meet_optimizer(self, step: Step) -> None:
        self._optimizers_seen.add(step.optimizer)
        self._selection.settle()  # a lazy layer has its weight by now
        self._selection.require_matches("training began")
        for mask in self._selection.masks():
            if not mask.training.was_stepped:  # it may have got its mask just now
                mask.training.count(step)
            if (last := mask.last_pruning) and self._steps[0] < last and last not in self._steps:
                self._runtime.say(
                    f"the checkpoint was last pruned at step {last}, by another schedule. Steps "
                    "count on from the checkpoint's, so those up to that one are taken as done."
                )
            # Not the others: a dropped model may still exist on one rank alone.
            if any(map(step.holds, mask.module.parameters())):
                edges = prune.edges_of(mask, self._runtime.tree)
                if pattern := self._settings.prune_pattern:
                    policies.pattern_axes(edges, pattern.group)

    def _next_step(self, mask: Mask, after: int = NOT_YET) -> int | None:
        last = max(NOT_YET if mask.last_pruning is None else mask.last_pruning, after)
        place = bisect.bisect(self._steps, last)
        return self._steps[place] if place < len(self._steps) else None

    def _is_due(self, mask: Mask) -> bool:
        if mask.last_pruning is None:
            mask.last_pruning = mask.training.steps.exact() - 1
        planned = self._next_step(mask)
        return planned is not None and mask.training.steps.reached(planned)

    def _by_model(self, masks: list[Mask]) -> list[tuple[nn.Module, list[Mask]]]:
        return group_by_model(masks, lambda mask: mask.module, self._runtime)

    def _run(self, due: list[Mask], step: Step) -> bool:
        """Does the earliest of what is due. False if it must wait for another optimizer."""
        planned = min(self._next_step(mask) or 0 for mask in due)
        groups = self._by_model([mask for mask in due if self._next_step(mask) == planned])
        if self._settings.prune_scope == "global" and planned in self._prunings:
            waiting = [m for m in self._selection.masks() if (self._next_step(m) or 0) <= planned]
            waiting = [m for m in waiting if m.weight.requires_grad and m.training.has_optimizer]
            waiting = [m for m in waiting if self._next_step(m) is not None]
            peers = {id(model): masks for model, masks in self._by_model(waiting)}
            groups = [(model, peers.get(id(model), masks)) for model, masks in groups]
            is_on_time = due[0].training.steps.exact() == planned
            if is_on_time and any(
                _is_about_to_step(m, step, planned) for _, masks in groups for m in masks
            ):
                return False
        for model, masks in groups:
            self._act(model, masks, planned)
        return True

    def _act(self, model: nn.Module, masks: list[Mask], planned: int) -> None:
        runtime, settings = self._runtime, self._settings
        now = max(mask.training.steps.exact() for mask in masks)
        when = f"after step {now}" if masks[0].training.was_stepped else "before its first step"
        is_late = 0 < planned < now
        if planned in self._prunings:
            prune.apply(runtime, masks, self._policy(planned))
            summary = census(model, runtime.tree)
            late = f" (due after step {planned}, before this run resumed)" if is_late else ""
            console.say("\n".join([f"pruned {when}{late}:", *sparsity.lines(summary)]))
            runtime.emit("on_pruned", now, summary)
        if settings.prune_regrow and planned in self._regrowths and not is_late:
            policy = policies.regrow(settings.prune_regrow, settings.prune_regrow_fraction, planned)
            swapped = prune.apply(runtime, masks, policy).regrown
            self._completion.regrown = (self._completion.regrown or 0) + swapped
            console.say(f"regrew {swapped:,} edges of {runtime.tree.name(model)} {when}")
        for mask in masks:
            mask.last_pruning, mask.is_pruned_at_start = planned, not planned
            mask.dense_gradient = mask.dense_gradient if is_late else None
        self._completion.note_step(masks, is_trained=bool(planned))
        runtime.trainings.find_averages()
        runtime.feature(Masks).share_with_averages()

    def _policy(self, planned: int) -> policies.Policy:
        settings = self._settings
        if settings.prune_threshold is not None:
            return policies.by_threshold(settings.prune_threshold)
        if settings.prune_fraction is not None:
            return policies.by_fraction(settings.prune_fraction, settings.prune_scope)
        if settings.prune_pattern is not None:
            return policies.by_pattern(*settings.prune_pattern)
        progress = bisect.bisect(self._prunings, planned) / len(self._prunings)
        return policies.to_sparsity(settings.prune_sparsity or 0.0, progress, settings.prune_scope)

    def on_exit(self) -> None:
        if not console.ended_in_error():
            with self._explained():
                self._selection.require_matches("the run has ended")
                self._completion.require()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self._settings.line(PRUNING)} is set, but {error}") from None


def _is_about_to_step(mask: Mask, step: Step, planned: int) -> bool:
    """Whether another optimizer has yet to update it in this iteration."""
    has_gradient = mask.weight.grad is not None
    return (
        has_gradient and not step.holds(mask.weight) and mask.training.steps.exact() == planned - 1
    )
