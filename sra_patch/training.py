"""The account of a module's training: its steps, where it came from and whom it follows."""

import enum
import operator
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sra_patch import sharding
from sra_patch.events import Listener, Step
from sra_patch.identity import WeakIdentityDict, iterate_modules
from sra_patch.memory import address_of, spread_sample
from sra_patch.steps import StepCount
from sra_patch.torch_compat import get_parameters, get_submodules, get_version
from sra_patch.tree import Tree

Holder = TypeVar("Holder")
_module_of = operator.attrgetter("module")
# Frozen layers are many, so only in the steps after a module is made do we always look for a move.
_STEPS_BETWEEN_LOOKS = 25
# In half precision a slow average moves in no clear direction, but again and again.
_MOVES_OF_AN_AVERAGE = 4


class Origin(enum.Enum):
    """Where a module's weights came from."""

    FRESH = enum.auto()
    LOADED = enum.auto()
    COPY = enum.auto()


class Training:
    """One graph's or one pruned layer's account."""

    def __init__(self, module: nn.Module, weight_of: Callable[[nn.Module], Tensor | None]) -> None:
        self._module, self._weight_of = weakref.ref(module), weight_of
        self.token = os.urandom(8).hex()
        self.origin = Origin.FRESH
        self.own_steps = StepCount()
        self.has_optimizer = self.was_stepped = False
        # An EMA copy is never stepped: it goes by the count of the module that it follows.
        self.leader: Training | None = None
        # Whether its weights were seen to move, which tells an average from a frozen teacher.
        self.is_average = False
        # Whether its count came averaged from a checkpoint.
        self.count_lags = False
        self._moves = 0
        self._at_rest: tuple[Tensor, Tensor] | None = None
        # For each optimizer of the last step: a parameter that it updated, and by which gradient.
        self._updates: dict[int, tuple[int, weakref.ref[Tensor], int]] = {}

    @property
    def module(self) -> nn.Module:
        return self._module()  # type: ignore[return-value]

    @property
    def weight(self) -> Tensor | None:
        return self._weight_of(self.module)

    @property
    def steps(self) -> StepCount:
        return (self.leader or self).own_steps

    @property
    def is_idle(self) -> bool:
        """A frozen module, or an average that has not been seen to move yet."""
        return not (self.has_optimizer or self.is_average)

    def summary(self) -> dict[str, Any]:
        """What a pickle or a deep copy holds of this account."""
        return {"steps": self.steps.exact(), "source": self.token}

    def copied_from(self, source: "Training | None", steps: int) -> None:
        self.origin, self.own_steps = Origin.COPY, StepCount(steps)
        if source is not None and source.leader is not None and not source.is_average:
            self.own_steps = StepCount(source.own_steps.exact())
        # A copy made before training is there to be averaged into. A later one may be a snapshot.
        if source is not None and not (source.was_stepped and source.steps.at_most):
            self.leader = source

    def loaded(self, steps: float | None) -> None:
        """`steps` is the checkpoint's count, if it has one."""
        # Some averages are updated by loading. Their counts are averaged too, and lag behind.
        is_whole = steps is not None and float(steps).is_integer()
        if self.is_average and steps == self.steps.at_most:
            return
        if is_whole or self.origin is not Origin.LOADED:
            self.origin, self._at_rest = Origin.LOADED, None
        if steps is not None and (is_whole or not self.steps.at_most):
            self.own_steps, self.leader, self.is_average = StepCount(round(steps)), None, False
            self.count_lags = not is_whole

    def start_again(self) -> None:
        self.origin, self.own_steps = Origin.FRESH, StepCount()
        self.was_stepped = self.count_lags = False
        self._updates.clear()

    def give_optimizer(self) -> None:
        if self.is_average:
            self.own_steps = StepCount(self.steps.exact())
        self.has_optimizer, self.leader, self.is_average = True, None, False

    def count(self, step: Step) -> None:
        module = self.module
        own = module.parameters() if get_submodules(module) else get_parameters(module).values()
        updated: Any = next(filter(step.updates, own), None)
        if updated is None:
            return
        if not self.has_optimizer:
            self.give_optimizer()
        if self._starts_a_step(step):
            self._updates.clear()
            self.own_steps.tick(step.skipped)
            if not self.was_stepped and self.own_steps.at_most == 1:
                # A checkpoint without our count may have restored the optimizer's.
                theirs = step.optimizer.state.get(updated, {}).get("step", 0)
                # One more than ours may be the idle step by which a loader makes that state.
                is_resumed = theirs > 2 or (theirs and self.origin is Origin.LOADED)
                self.own_steps = StepCount(int(theirs) if is_resumed else self.own_steps.exact())
        self.was_stepped, self.count_lags = True, False
        gradient = updated.grad
        self._updates[id(step.optimizer)] = (
            id(updated),
            weakref.ref(gradient),
            get_version(gradient),
        )

    def _starts_a_step(self, step: Step) -> bool:
        """Optimizers share a step if they update other parameters, or use the same gradients."""
        if not self._updates or id(step.optimizer) in self._updates:
            return True
        gradients = {id(p): p.grad if step.holds(p) else None for p in self.module.parameters()}
        return any(
            key not in gradients  # the script has replaced that parameter since
            or (
                (now := gradients[key]) is not None
                and (now is not used() or get_version(now) != version)
            )
            for key, used, version in self._updates.values()
        )

    def has_moved(self, may_sync: bool) -> bool:
        """Whether anything has written to the weight since the first time that this was asked.

        Without `may_sync` a GPU's answer is not waited for, so it may come at a later call.
        """
        weight = self.weight
        if weight is None or weight.is_meta:
            return False
        now = spread_sample(weight).nan_to_num()
        if self._at_rest is None or self._at_rest[0].shape != now.shape:
            with torch.inference_mode(False):
                self._at_rest = now, torch.zeros((), device="cpu", pin_memory=now.is_cuda)
            return False
        before, answer = self._at_rest
        is_other = (now != before.to(now.device, non_blocking=True)).any()
        return bool(answer.copy_(is_other.float(), non_blocking=not may_sync))

    def forget_weight(self) -> None:
        self._at_rest = None

    def follow_nearest(self, trained: list["Training"]) -> None:
        """An average moves towards its model. Weights from some other checkpoint do not."""
        assert self._at_rest is not None
        before, now = self._at_rest[0].cpu(), _sample_of(self)
        leader = min(trained, key=lambda other: float((_sample_of(other) - now).norm()))
        moved, ahead = now - before, _sample_of(leader) - before
        agreement = float(nn.functional.cosine_similarity(moved, ahead, 0, 1e-30))
        self._moves += 1
        is_short = moved.norm() < 0.7 * ahead.norm()
        if agreement > (0.3 if is_short else 0.8) or self._moves >= _MOVES_OF_AN_AVERAGE:
            self.leader, self.is_average = leader, True
        self._at_rest = None
        self.has_moved(may_sync=False)


def _sample_of(account: Training) -> Tensor:
    return spread_sample(account.weight).nan_to_num().cpu()  # type: ignore[arg-type]


class Living(list[Holder]):
    """Those whose module is alive. The list keeps it from being collected during a loop."""

    def __init__(self, holders: Iterable[Holder]) -> None:
        super().__init__(holders)
        self._modules = list(map(_module_of, self))
        if id(None) in map(id, self._modules):
            self[:] = [each for each, m in zip(self, self._modules, strict=True) if m is not None]


class Trainings(Listener):
    """Every account. It counts their steps, and finds the module that each EMA copy follows."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._accounts: WeakIdentityDict[nn.Module, Training] = WeakIdentityDict()
        self._by_token: weakref.WeakValueDictionary[str, Training] = weakref.WeakValueDictionary()
        # Of any optimizer.
        self.steps = 0
        self._looks_until = 0
        self._initialised: set[int] = set()

    def of(
        self,
        module: nn.Module,
        weight_of: Callable[[nn.Module], Tensor | None],
        copied: dict[str, Any] | None = None,
    ) -> Training:
        """The module's account. `copied` is the summary that came with a copy of it."""
        if module not in self._accounts:
            account = self._accounts[module] = Training(module, weight_of)
            self._by_token[account.token] = account
            self._looks_until = self.steps + _STEPS_BETWEEN_LOOKS
            if copied is not None:
                account.copied_from(self._by_token.get(copied.get("source", "")), copied["steps"])
        return self._accounts[module]

    def all(self) -> list[Training]:
        return Living(self._accounts.get_values())

    def on_optimizer(self, parameter_ids: frozenset[int]) -> None:
        for account in self.all():
            if not parameter_ids.isdisjoint(map(id, account.module.parameters())):
                account.give_optimizer()

    def on_initialised(self, tensor: Tensor) -> None:
        if self.steps:
            self._initialised.add(address_of(tensor))

    def on_step(self, step: Step) -> None:
        self.steps += 1
        for account in self.all():
            account.count(step)
        if self.steps < self._looks_until or self.steps % _STEPS_BETWEEN_LOOKS == 0:
            self.find_averages(may_sync=False)

    def on_averaged(self, average: nn.Module, model: nn.Module) -> None:
        for ours, theirs in zip(iterate_modules(average), iterate_modules(model), strict=False):
            if ours in self._accounts and theirs in self._accounts:
                account = self._accounts[ours]
                account.leader, account.is_average = self._accounts[theirs], True

    def find_averages(self, may_sync: bool = True) -> None:
        accounts, initialised, self._initialised = self.all(), self._initialised, set()
        for account in accounts if initialised else ():
            if account.weight is not None and address_of(account.weight) in initialised:
                account.forget_weight()  # the next trial's seed may put it near the last one's
        moved = [each for each in accounts if each.is_idle and each.has_moved(may_sync)]
        by_place: dict[Any, list[Training]] = {}
        for account in accounts if moved else ():
            for place in self._places(account) if account.was_stepped else ():
                by_place.setdefault(place, []).append(account)
        for account in moved:
            candidates = next(filter(None, map(by_place.get, self._places(account))), [])
            if candidates:
                account.follow_nearest(candidates)

    def _places(self, account: Training) -> list[tuple[Any, ...]]:
        """Its type and shape, with each end of its path, the longest first."""
        kind = type(account.module), sharding.layout(account.weight)
        path = self._tree.path(account.module)
        return [(*kind, *path[start:]) for start in range(len(path) or 1)]
