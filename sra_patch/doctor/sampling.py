"""The doctor's look at a sampling pass: its ratios, its drift, and what its graph is fed."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sra_patch import nested, sharding
from sra_patch.current import HostCall
from sra_patch.doctor.diagnosis import UNCAPPED, USUAL_CAPS
from sra_patch.doctor.graph_inputs import GraphInputs
from sra_patch.doctor.replay import Tape
from sra_patch.errors import CannotPatch
from sra_patch.events import GraphCall, Listener, Step
from sra_patch.graph.analyze import float_inputs
from sra_patch.graph.call import Graph
from sra_patch.graph.find import Graphs
from sra_patch.maths.cap import Limits, ResidualStats
from sra_patch.monitor import summary
from sra_patch.monitor.passes import FollowedCall, Passes
from sra_patch.monitor.provenance import DATASET, MODEL, REIMPORTED
from sra_patch.runtime import Runtime

_MOST_VALUES = 200_000
# Some scripts sample before they train.
_SECONDS_TO_WAIT_FOR_TRAINING = 5
_EVALUATIONS_WITHOUT_A_PASS = 3
_STEPS_BEFORE_A_HINT = 20
_SAW_A_PASS = "it had made a whole sampling pass"


class Taped(NamedTuple):
    """A call's place on the tape, and its float inputs as the script gave them."""

    entry: int
    embedding: nested.Path
    inputs: dict[nested.Path, Tensor]


class Sampling(Listener):
    """Records the first sampling pass, then calls `end`. It must listen after `Passes`."""

    def __init__(self, runtime: Runtime, end: Callable[[str], None]) -> None:
        self._runtime, self._end = runtime, end
        self._passes = runtime.feature(Passes)
        self._inputs = GraphInputs(self._passes)
        self._tape: Tape | None = None
        self._returned: Callable[[Any], None] | None = None
        self._taped: dict[FollowedCall, Taped] = {}
        self._entered: FollowedCall | None = None
        self._given: dict[nested.Path, Tensor] = {}
        self._drift_of: str | None = None
        self._pass: list[FollowedCall] = []
        self._seen_at, self._trained_steps = 0.0, 0
        self._steps_evaluated: set[int] = set()
        # For each time that the script read computed values into Python, the length of the tape.
        self._reads: list[int] = []
        hook = nn.modules.module.register_module_forward_pre_hook(self._before_forward)
        runtime.undo.callback(hook.remove)
        for name in (
            "item",
            "tolist",
            "numpy",
            "__float__",
            "__int__",
            "__reduce_ex__",
            "__dlpack__",
        ):
            runtime.wrap(Tensor, name, self._read)

    def _before_forward(self, module: nn.Module, args: Any) -> None:
        """What the graph is fed may have been computed long before it is called."""
        if not (self._pass or (torch.is_grad_enabled() and module.training)):
            self._passes.provenance.start()

    def _read(self, original: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if self._tape and self._tape.is_recording:
            provenance = self._passes.provenance
            if provenance.of([tensor]) & ~(MODEL | REIMPORTED | DATASET | provenance.draws):
                self._reads.append(len(self._tape.entries))
                # An array can be reshaped to any size. Single numbers, such as losses, add up.
                provenance.reimport_size += math.inf if tensor.numel() > 1 else 1
        return original(tensor, *args, **kwargs)

    def on_first_run(self) -> None:
        self._inputs.watch_step()

    def on_graph_entry(self, graph: Graph, call: HostCall) -> None:
        self._inputs.note_call(call)
        self._check_reimports(call)
        self._entered = None if self._pass else self._passes.entered
        if self._entered and self._tape is None:
            self._tape = Tape(self._runtime.feature(Graphs).edges)
            self._trained_steps = self._runtime.trainings.steps
        if self._tape and not self._pass:
            self._returned = self._tape.graph_call(graph, call)
            self._given = {path: _thinned(x) for path, x in float_inputs(call).items()}

    def _check_reimports(self, call: HostCall) -> None:
        provenance = self._passes.provenance
        is_reimported = provenance.of(x for _, x in nested.tensors(call.inputs)) & REIMPORTED
        if self._passes.entered and is_reimported:
            self._passes.blind_spot = (
                "the model's output goes to numpy or Python, and a tensor from there enters the "
                "graph afterwards"
            )
        if provenance.reimport_size < math.inf:
            provenance.reimport_size = 0

    def on_graph_call(self, graph: Graph, call: GraphCall) -> None:
        if self._tape and self._returned and call.host:
            if self._entered and call.embedding:
                self._taped[self._entered] = Taped(
                    len(self._tape.entries), call.embedding, self._given
                )
            self._returned(call.result)
        self._returned = None
        if self._pass and time.monotonic() > self._seen_at + _SECONDS_TO_WAIT_FOR_TRAINING:
            self._end(_SAW_A_PASS)

    def on_evaluated(self, graph: Graph, stats: list[ResidualStats]) -> None:
        self._steps_evaluated.add(self._runtime.trainings.steps)

    def on_sampling_pass(self, graph: Graph, calls: list[FollowedCall]) -> None:
        if not self._pass:
            self._pass, self._seen_at = calls, time.monotonic()

    def on_passes_told(self) -> None:
        if self._tape is not None:
            self._tape.is_recording = False
            if not self._pass:
                self._tape.close()
                self._tape, self._taped, self._reads = None, {}, []
        if self._pass and self._inputs.in_training:
            self._end(_SAW_A_PASS)

    def on_step(self, step: Step) -> None:
        steps = self._runtime.trainings.steps
        if self._passes.provenance.watcher:
            self._inputs.end_step()
            # The first step's noise may have been drawn before we began to watch.
            if steps == 1 or not self._inputs.in_training:
                self._inputs.watch_step()
                return
        if self._pass:
            self._end(_SAW_A_PASS)
        if len(self._steps_evaluated) >= _EVALUATIONS_WITHOUT_A_PASS:
            self._end(f"it had evaluated {len(self._steps_evaluated)} times")
        if steps == _STEPS_BEFORE_A_HINT:
            self._runtime.say(
                "the doctor is waiting for the first sampling pass. An evaluation command, or one "
                "that evaluates sooner, is quicker."
            )

    def findings(self) -> dict[str, Any]:
        self._passes.provenance.is_paused = True
        found = self._inputs.findings(self._pass) | {"saw_evaluation": bool(self._steps_evaluated)}
        steps = [{"step": call.step, "ratio": summary.ratio_of(call.stats)} for call in self._pass]
        problem = None
        try:
            drifts = self._drifts() if self._pass else {}
        except (Exception, CannotPatch) as error:
            drifts, problem = {}, str(error).strip().partition("\n")[0]
        for number, step in enumerate(steps):
            step["drift"] = {arm: values[number] for arm, values in drifts.items()}
        last = self._taped.get(self._pass[-1]) if self._pass else None
        return found | {
            "graph": self._pass[0].graph.description["name"] if self._pass else None,  # type: ignore[index]
            "steps": steps,
            "trained_steps": self._trained_steps,
            "independent_calls": self._passes.independent_call_counts.total(),
            "may_hide_feedback": self._passes.blind_spot is not None,
            "blind_spot": self._passes.blind_spot,
            "drift_of": self._drift_of,
            "drift_problem": problem,
            "drift_is_approximate": bool(last and any(at <= last.entry for at in self._reads)),
        }

    def _drifts(self) -> dict[str, list[float]]:
        if sharding.units(self._runtime.tree.modules()):  # it frees the weights that a replay needs
            raise ValueError("its weights are sharded by FSDP, so run the doctor without that")
        if not all(call.stats and call in self._taped for call in self._pass):
            raise ValueError("its residual could not be found in every call")
        taped = [self._taped[call] for call in self._pass]
        path = self._fed_back(taped[-1])
        self._drift_of = (
            "the embedding" if path == taped[-1].embedding else self._inputs.names[path]
        )
        again = self._replay(None, taped, path)
        if not all(
            _distance(x, each.inputs[path]) < 0.01 for x, each in zip(again, taped, strict=True)
        ):
            raise ValueError("with the same noise and settings, it could not be repeated")
        scale = float(self._pass[0].stats[0].scale) or 1.0
        arms = {UNCAPPED: Limits(scale)} | {
            f"SRA_RES_CAP_REL={cap}": Limits(scale, relative=cap)
            for cap in reversed(USUAL_CAPS["SRA_RES_CAP_REL"])
        }
        off = self._replay(Limits(0.0), taped, path)
        adds_something = any(each.res_norm.any() for each in self._pass[0].stats)
        if adds_something and all(map(torch.equal, off, self._replay(Limits(scale), taped, path))):
            raise ValueError(
                "its feedback goes by a way that cannot be replayed, such as x.data = y"
            )
        return {
            arm: list(map(_distance, self._replay(limits, taped, path), off))
            for arm, limits in arms.items()
        }

    def _fed_back(self, taped: Taped) -> nested.Path:
        """The embedding, or if earlier calls never reach that, the largest input that they do."""
        sources = sum(call.source for call in self._pass)
        paths = {p for call in self._pass for p, mark in call.inputs.items() if mark & sources}
        if not (paths := paths & taped.inputs.keys()):
            raise ValueError("it feeds back only whole numbers, such as edges, which have no drift")
        return max(paths, key=lambda path: (path == taped.embedding, taped.inputs[path].numel()))

    def _replay(self, limits: Limits | None, taped: list[Taped], path: nested.Path) -> list[Tensor]:
        assert self._tape is not None
        self._tape.is_recording = False
        order = sorted(taped, key=lambda each: each.entry)
        device = next(self._pass[0].graph.module.parameters()).device.type
        with torch.inference_mode(), torch.autocast(device, enabled=False):
            inputs = self._tape.replay(limits, [each.entry for each in order])
            found = {
                each.entry: _thinned(nested.pick(given, path))
                for each, given in zip(order, inputs, strict=False)
            }
        return [found[each.entry] for each in taped]


def _thinned(values: Tensor) -> Tensor:
    """Evenly spaced rows, as a copy on the CPU."""
    rows = values.detach().reshape(-1, max(values.shape[-1], 1))
    stride = (rows.numel() // _MOST_VALUES) | 1  # odd, and so never 0
    return rows[::stride].to("cpu", torch.float32, copy=True)


def _distance(embedding: Tensor, reference: Tensor) -> float:
    is_padding = ~reference.isfinite()
    if is_padding.all():
        raise ValueError("its values are not finite, even with the graph off")
    gap, size = (x.masked_fill(is_padding, 0).norm() for x in (embedding - reference, reference))
    return float(gap / size) if gap else 0.0
