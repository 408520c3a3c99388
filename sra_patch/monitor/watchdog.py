"""Stopping a run whose graph is dead or non-finite, and cannot recover.

Each step leaves its norms on the device. They are read only when a full window may be about to pass
since the last healthy step, so a healthy run syncs once a window.
"""

import dataclasses
import math
import weakref
from typing import Any

import torch
from torch import Tensor

from sra_patch import sharding
from sra_patch.current import HostCall
from sra_patch.errors import UsageError
from sra_patch.events import Listener, Step
from sra_patch.graph import sums
from sra_patch.graph.call import Graph
from sra_patch.graph.gates import GateProbe
from sra_patch.graph.residual import CheckedSum, SumPlan
from sra_patch.maths.cap import ResidualStats
from sra_patch.runtime import Runtime
from sra_patch.trials import trial

_NON_FINITE = -1.0
# So many steps' norms take about as much memory as one embedding.
_MOST_UNREAD = 100


@dataclasses.dataclass
class _Watch:
    """One graph's recent steps."""

    # For each step: the residual's norms, and whether a gradient scaler skipped it.
    unread: list[tuple[Tensor, bool | Tensor]] = dataclasses.field(default_factory=list)
    bad_steps: int = 0
    last_peak: float = 0.0
    stuck_steps: int = 0


class Watchdog(Listener):
    """Watches the residual of every graph that trains."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._window = runtime, runtime.settings.watchdog_steps
        self._watches: weakref.WeakKeyDictionary[Graph, _Watch] = weakref.WeakKeyDictionary()

    def on_graph_step(self, graph: Graph, stats: list[ResidualStats], step: Step) -> None:
        training = graph.training
        norms = [each.res_norm.flatten() for each in stats] if len(stats) > 1 else None
        res_norm = torch.cat(norms) if norms else stats[0].res_norm
        if training.leader is not None or not res_norm.numel():
            return
        watch = self._watches.get(graph) or self._watches.setdefault(graph, _Watch())
        if self._runtime.settings.warmup_steps and training.steps.at_most <= 1:
            if training.was_stepped:
                return  # the first step of a warm-up has scale 0, so nothing can learn from it
            watch.stuck_steps += step.skipped is False and not training.steps.at_most
            if watch.stuck_steps >= self._window:
                self._stop(
                    graph,
                    "been held at scale 0 by the warm-up",
                    *_why_unmoved(graph, self._runtime),
                )
        watch.unread.append((res_norm, step.skipped))
        if len(watch.unread) >= min(self._window - 1 - watch.bad_steps, _MOST_UNREAD):
            _read(watch)
            if watch.bad_steps >= self._window:
                self._judge(graph, watch)
            graph.kept_calls = [] if watch.bad_steps >= max(self._window - 1, 1) else None

    def _judge(self, graph: Graph, watch: _Watch) -> None:
        if watch.last_peak != 0:
            self._stop(
                graph,
                "been non-finite",
                "training has diverged, or all of its inputs are NaN",
                "Look at the data, or resume from an earlier checkpoint at a lower learning rate",
            )
        if graph.kept_calls is None:
            return  # a window of one step has given no warning
        weight = graph.training.weight
        # Compiled calls are not kept, and sharded ones cannot run now. There the weight decides.
        can_repeat = graph.kept_calls and not sharding.is_sharded(weight)
        call, plan = graph.kept_calls[0] if can_repeat else (None, None)
        is_zero = weight is not None and _is_zero(weight)
        if is_zero and (call is None or plan is None or _would_pass_messages(call, plan)):
            self._stop(graph, "been exactly zero", *_why_unmoved(graph, self._runtime))
        if call is not None and any(gate.highest == 0 for gate in GateProbe(call).gates):
            remedy = "Give the gate a less negative bias, or set SRA_GATE_INIT=0.1"
            self._stop(graph, "been exactly zero", "its gate is shut, and has no gradient", remedy)
        if is_zero or weight is None or weight.grad is None or _is_zero(weight.grad):
            self._runtime.say(
                f"the residual of {graph.name} has been zero for {self._window} steps, as it is "
                "for agents without neighbours. It can recover, so the run goes on."
            )
        watch.bad_steps = 0

    def _stop(self, graph: Graph, state: str, cause: str, remedy: str) -> None:
        raise UsageError(
            f"the residual of {graph.name} has {state} for {self._window} steps: {cause}.\n"
            f"{remedy}.\nIf that is meant to last longer, raise SRA_WATCHDOG_STEPS or set it to 0."
        )


def _is_zero(tensor: Tensor) -> bool:
    part = sharding.local(tensor)
    return part.numel() > 0 and not part.any()


def _read(watch: _Watch) -> None:
    """From the latest step back to a healthy one, which in a healthy run is the latest itself."""
    unread, watch.unread, bad_steps = watch.unread, [], 0
    for age, (res_norm, skipped) in enumerate(reversed(unread)):
        # NaN in some rows may be padding that the host masks, unless it makes the scaler skip.
        finite = res_norm if skipped is True else res_norm.nan_to_num(_NON_FINITE, _NON_FINITE)
        peak = float(finite.max())
        if not age:
            watch.last_peak = peak
        if 0 < peak < math.inf:
            watch.bad_steps = 0
            break
        bad_steps += peak != 0 or not skipped  # a skipped step gave a zero out_proj no chance
    watch.bad_steps += bad_steps


class _WithLiveProjection(CheckedSum):
    """The call as it would go if out_proj's weight were not zero."""

    def after_projection(self, args: Any, output: Any) -> Any:
        output = output + args[0].abs().sum(-1, keepdim=True).expand_as(output)
        super().after_projection(args, output)
        return output


def _would_pass_messages(call: HostCall, plan: SumPlan) -> bool:
    checked = _WithLiveProjection(plan, sums.Adder(None, False, True, False), None)
    with trial(call.module, call.inputs):
        checked.run(call)
    return any(each.res_norm.nan_to_num().any() for each in checked.stats)


def _why_unmoved(graph: Graph, runtime: Runtime) -> tuple[str, str]:
    """The cause, and its remedy."""
    weight = graph.training.weight
    if weight is None or not weight.requires_grad:
        return "out_proj gets no gradient, because it is frozen", "Unfreeze the graph"
    if not any(id(weight) in ids for ids in runtime.optimizers.values()):
        return "out_proj is in no optimizer", "Give the graph's parameters to the optimizer"
    if weight.grad is None:
        cause = "out_proj gets no gradient, because the loss does not depend on it"
        return cause, "Use the graph's output in the loss, without detaching it"
    if not _is_zero(weight.grad):
        return "out_proj gets a gradient but does not move", "Give it a learning rate above 0"
    return (
        "out_proj gets no gradient. A cap in the script such as min(norm, c) / (norm + eps) has "
        "none at zero",
        "Remove the script's own cap, and set SRA_RES_CAP or SRA_RES_CAP_REL",
    )
