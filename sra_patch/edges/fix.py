"""The edge fix of one kind of call: finding its plan, and checking it again as the run goes on."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from sra_patch import nested
from sra_patch.compiling import eagerly, is_transformed, learn_eagerly
from sra_patch.current import HostCall
from sra_patch.edges.choice import EdgePlan, choose
from sra_patch.edges.knowledge import KnownBuilders
from sra_patch.edges.lab import Lab
from sra_patch.edges.proof import Proof
from sra_patch.edges.routes import AsWritten, BuilderRoute, Execute, Misfit
from sra_patch.edges.scenes import Scenes
from sra_patch.errors import CannotFixEdges
from sra_patch.torch_compat import get_jit_tracing_state, is_compiling, is_in_backward

_FIRST_INTERVAL, _GROWTH = 10, 3
_MOST_PLANS = 64


class EdgeFix:
    """Calls of one kind. Each pattern of sizes gets a plan, since a bug may hide behind another."""

    def __init__(
        self,
        known: KnownBuilders,
        embedding: nested.Path | None,
        report: Callable[[dict[str, Any]], None],
    ) -> None:
        self._known, self._embedding, self._report = known, embedding, report
        self._plans: list[EdgePlan] = []
        self._calls, self._next_check = 0, _FIRST_INTERVAL
        # Numbers on the module, such as a radius. A change to one brings the next check forward.
        self._numbers: dict[str, Any] | None = None
        self._changed_at = 0
        # Checks in which no agent heard another. After many, they too come ever more seldom.
        self._idle_checks = 0

    def check_next_call(self) -> None:
        self._next_check = 0

    def run(self, call: HostCall, execute: Execute) -> tuple[Any, list[Any]]:
        if self._embedding is not None and not nested.pick(call.inputs, self._embedding).numel():
            return execute(call, None)
        if not is_compiling() and get_jit_tracing_state():
            cause = "torch.jit.trace would keep the edges of one batch for all"
            raise CannotFixEdges(cause, "Mend the edges by hand for the traced model")
        plan, scenes = self._plan_in_compiler(call) if is_compiling() else self.plan(call)
        try:
            return self._follow(plan, scenes, call, execute)
        except (Misfit, RuntimeError) as error:
            # A branch that only these sizes take may be one that vmap refuses.
            if not isinstance(error, Misfit) and "vmap" not in str(error):
                raise
            plan, scenes = eagerly(self._plan_anew, call, plan)
        try:
            return self._follow(plan, scenes, call, execute)
        except Misfit:
            cause = "it builds its edges in another way on each call, so no repair can be checked"
            raise CannotFixEdges(
                cause, "Build them in one method, from its arguments alone"
            ) from None

    @staticmethod
    def _follow(
        plan: EdgePlan, scenes: Scenes, call: HostCall, execute: Execute
    ) -> tuple[Any, list[Any]]:
        if plan.handed is not None:
            call = call.given(eagerly(plan.handed.apply, call.inputs, scenes))
        return plan.route.run(call, scenes, execute)

    def plan(self, call: HostCall) -> tuple[EdgePlan, Scenes]:
        self._calls += 1
        is_due = self._has_changed(call) or self._calls >= self._next_check
        for plan in self._plans:
            if (scenes := plan.reading.read(call)) is not None and plan.reading.pattern(
                call, scenes
            ) == plan.pattern:
                if is_due and _allows_trials():
                    return self._check_again(call, plan, scenes)
                return plan, scenes
        return self._plan_anew(call, None)

    def _plan_in_compiler(self, call: HostCall) -> tuple[EdgePlan, Scenes]:
        """A new pattern would break the trace, so a plan serves if it saw every axis in use."""
        for plan in self._plans:
            if plan.terms is None or plan.is_provisional or plan.reading.holder is not None:
                continue
            if (scenes := plan.reading.read(call)) is not None:
                unseen = [name for name in plan.lone_axes if scenes.factors[name] > 1]
                if not unseen:
                    return plan, scenes
        return eagerly(self.plan, call) if self._plans else learn_eagerly(self.plan, call)

    def _has_changed(self, call: HostCall) -> bool:
        attributes = vars(call.module)
        if self._numbers is None:
            self._numbers = {
                name: v for name, v in attributes.items() if v is None or type(v) in (int, float)
            }
        changed = [
            name for name, value in self._numbers.items() if attributes.get(name) is not value
        ]
        if not changed:
            return False
        # What changes all the time is a counter, or a tensor that the host keeps to look at.
        is_restless, self._changed_at = self._calls - self._changed_at <= 2, self._calls
        for name in changed:
            value = self._numbers[name] = attributes.get(name)
            if is_restless or isinstance(value, torch.Tensor):
                del self._numbers[name]
        return True

    def _check_again(
        self, call: HostCall, plan: EdgePlan, scenes: Scenes
    ) -> tuple[EdgePlan, Scenes]:
        if plan.terms is None or max(scenes.sizes) == 1:  # this call shows nothing; the next may
            return plan, scenes
        if self._calls >= self._next_check:
            self._next_check = max(self._calls * _GROWTH, _FIRST_INTERVAL)
        if plan.is_provisional:
            return self._plan_anew(call, plan)
        with contextlib.suppress(Exception, Misfit):
            inputs = call.inputs if plan.handed is None else plan.handed.apply(call.inputs, scenes)
            lab = Lab(call.given(inputs), plan.reading.embedding, self._known.clear_caches)
            lab.batch_statistics = plan.batch_statistics
            if not plan.is_widened:
                lab.keep_hosts_precision()
            if not Proof(lab, scenes, plan.terms, lab.values, self._calls).fault(plan.route):
                return plan, scenes
        return self._plan_anew(call, plan)

    def _plan_anew(self, call: HostCall, failed: EdgePlan | None) -> tuple[EdgePlan, Scenes]:
        proven = next(
            (each.reading for each in self._plans if each.terms and not each.is_provisional), None
        )
        plan = choose(call, self._embedding, self._known, True, proven)
        has_changed = (
            failed is not None
            and not failed.is_provisional
            and plan.route is not failed.route
            and type(plan.route) is not AsWritten
        )
        if has_changed:  # what holds for other sizes is in doubt too
            self._plans.clear()
        self._plans = [plan, *(each for each in self._plans[:_MOST_PLANS] if each is not failed)]
        if plan.is_provisional:
            self._idle_checks += 1
            self._next_check = min(
                self._next_check, self._calls + 2 ** max(self._idle_checks - 20, 0)
            )
        if isinstance(plan.route, BuilderRoute):
            self._known.routes[type(call.module)] = plan.route
        edges = plan.findings["edges"] | ({"changed_at_call": self._calls} if has_changed else {})
        self._report(plan.findings | {"edges": edges})
        scenes = plan.reading.read(call)
        assert scenes is not None
        return plan, scenes


def _allows_trials() -> bool:
    """Not under a transform, nor while backward repeats a checkpointed call just as it was."""
    return not is_transformed() and not is_in_backward()


def examine(
    call: HostCall, embedding: nested.Path | None, known: KnownBuilders, tries_repair: bool
) -> dict[str, Any]:
    """The findings for a graph that is only measured.

    With `tries_repair`, `repair_problem` says why the edge fix would stop at a fault, if it would.
    """
    try:
        findings = choose(call, embedding, known, repairs=False).findings
    except CannotFixEdges as problem:
        return {"edge_problem": f"{problem}. {problem.remedy}"}
    if tries_repair and findings["edges"]["fault"]:
        try:
            choose(call, embedding, known, repairs=True)
        except CannotFixEdges as problem:
            return findings | {"repair_problem": f"{problem}. {problem.remedy}"}
        finally:
            for builder in known:  # the script goes on with its edges as written
                builder.latest_repair = None
    return findings
