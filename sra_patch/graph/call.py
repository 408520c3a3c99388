"""One attached graph, and the path of each of its calls."""

import functools
import weakref
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from sra_patch import nested, pickled, sharding
from sra_patch.compiling import eagerly, is_transformed, learn_eagerly
from sra_patch.current import HostCall
from sra_patch.edges.fix import EdgeFix, examine
from sra_patch.errors import CannotFixEdges, CannotPatch
from sra_patch.events import GraphCall
from sra_patch.graph import description, structure, sums
from sra_patch.graph.plans import Plan, Plans
from sra_patch.graph.residual import CheckedSum, SumPlan, is_in_autograd_function
from sra_patch.identity import iterate_modules
from sra_patch.maths.cap import Limits, ResidualStats
from sra_patch.runtime import Runtime
from sra_patch.settings.reading import LOCATING, RESIDUAL_TOGGLES, SAVED_TOGGLES
from sra_patch.torch_compat import is_compiling, is_transform_wrapper
from sra_patch.trials.trial import trial_lock

# The module attribute that holds its Graph.
STATE = "_sra_patch"
_MOST_EXAMINED = 5


class Graph:
    """The layer's side of one of the host's graphs."""

    def __init__(self, module: nn.Module, runtime: Runtime, shared: Any, copied: Any) -> None:
        self._runtime, self._settings, self._shared = runtime, runtime.settings, shared
        self.training = runtime.trainings.of(module, structure.projection_weight, copied)
        self._alters_sum = bool(self._settings.changed(RESIDUAL_TOGGLES))
        self.alters_calls = self._alters_sum or self._settings.edge_fix
        # Format 1 holds the settings as the key of a state_dict.
        line = copied and (copied.get("settings") or (copied.get("stamp") or "").partition(" ")[2])
        self.pickled_settings: str | None = line
        self.has_started = bool(copied and copied["started"])
        self.announces_entry = True
        self.description: dict[str, Any] | None = None
        self.trained_stats: list[ResidualStats] = []
        self.training_calls = 0
        # Set to [] by a listener that wants to look into the next call.
        self.kept_calls: list[tuple[HostCall, SumPlan | None]] | None = None
        self.lines = sums.Lines()
        self._plans = Plans(self._alters_sum, self._edge_fix if self._settings.edge_fix else None)
        self._compiled_stats_are_trained = False
        self._compiled_sampled_stats: list[ResidualStats] = []
        self._sharded_parts: list[weakref.ref[Any]] = []
        self._cacheable = [weakref.ref(each) for each in (copied or {}).get("cached", ())]
        # The shapes of the embeddings that were examined, in calls with gradients and without.
        self._examined: dict[bool, list[Any]] = {True: [], False: []}
        self._limits: Limits | None = None
        self._scale: Tensor | None = None
        self.update_scale()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and deep copies hold plain data, from which a new Graph is made."""
        line = self._settings.line(SAVED_TOGGLES) and self._settings.line(SAVED_TOGGLES + LOCATING)
        saved = self.training.summary() | {"settings": line, "started": self.has_started}
        if self._cacheable:  # a residual that the module has cached is one in the copy too
            held = {id(tensor) for _, tensor in nested.tensors(vars(self.module))}
            saved["cached"] = [each() for each in self._cacheable if id(each()) in held]
        return pickled.reduce(saved)

    @property
    def module(self) -> nn.Module:
        return self.training.module

    @property
    def name(self) -> str:
        return self._runtime.tree.name(self.module)

    def update_scale(self) -> None:
        settings, steps = self._settings, self.training.steps
        scale: float | Tensor = settings.gate_scale
        if settings.warmup_steps and not steps.reached(settings.warmup_steps):
            share = steps.on_device() / settings.warmup_steps
            scale = self._scale_tensor().fill_(share * settings.gate_scale)
        elif self._limits and isinstance(self._limits.scale, Tensor):
            self._limits.scale.fill_(scale)
        if self._alters_sum:
            self._limits = Limits(scale, settings.res_cap, settings.res_cap_rel)

    def _scale_tensor(self) -> Tensor:
        """One tensor for the whole warm-up, so that compiled and captured code sees it rise."""
        like = next(self.module.parameters(), torch.empty(0))
        device = torch.device("cpu") if like.is_meta else like.device
        dtype = torch.promote_types(like.dtype, torch.float32)
        if self._scale is None or (self._scale.device, self._scale.dtype) != (device, dtype):
            with torch.inference_mode(False):
                self._scale = torch.zeros((), dtype=dtype, device=device)
        return self._scale

    def _edge_fix(self, embedding: nested.Path | None) -> EdgeFix:
        return EdgeFix(self._shared.edges, embedding, self._on_checked)

    def adder(self, traced: bool) -> sums.Adder:
        return sums.Adder(self._limits, self._shared.measures, self._is_watched(), traced)

    def _is_watched(self) -> bool:
        return self._shared.is_watched and torch.is_grad_enabled()

    def call(self, call: HostCall) -> Any:
        # A compiler that has given up on this frame would still take up each one below it.
        if not is_compiling():
            return eagerly(self._call, call, None)
        # Not inside a `try`, where the compiler would give up for good rather than trace again.
        plan = None if self.announces_entry else self._plans.for_compiler(call)
        return self._call(call, plan or learn_eagerly(self._plan_or_stop, call))

    def _call(self, call: HostCall, compilers_plan: Plan | None) -> Any:
        traced = compilers_plan is not None
        if traced and not is_compiling():
            return eagerly(self._call, call, None)
        plan = compilers_plan or self._plan_or_stop(call)
        try:
            if plan.edges is None:
                result, stats = self._run(call, None, plan)
            else:
                result, stats = plan.edges.run(call, functools.partial(self._run, plan=plan))
        except CannotPatch as problem:
            eagerly(self.refuse, problem)
        if stats and not traced and is_transform_wrapper(stats[0].res_norm):
            stats = []  # torch.func's wrappers must not outlive the transform
        self._keep(stats, traced)
        if self._shared.measures and not traced:
            has_gradients = torch.is_grad_enabled() or is_in_autograd_function()
            returned = GraphCall(stats, has_gradients, call, plan.embedding, result)
            self._runtime.emit("on_graph_call", self, returned)
        if self.kept_calls is not None and not traced and torch.is_grad_enabled():
            self.kept_calls = [
                (call.given(nested.map_tensors(Tensor.detach, call.inputs)), plan.sum)
            ]
        return result

    def _run(self, call: HostCall, edge_source: Any, plan: Plan) -> tuple[Any, list[ResidualStats]]:
        traced = is_compiling()
        if plan.sum is None or not (
            self._alters_sum or self._shared.measures or self._is_watched()
        ):
            return call.run(None, edge_source), []
        checked = CheckedSum(plan.sum, self.adder(traced), None if traced else self.lines)
        kept = [] if traced else [x for each in self._cacheable if (x := each()) is not None]
        result = checked.run(call, edge_source, kept)
        if self._alters_sum:
            checked.check(result)
            if not traced:
                self._cacheable = checked.cacheable() + [weakref.ref(each) for each in kept[:8]]
        if plan.is_guess and checked.projections:
            learn_eagerly(self._forget, call, plan)
        return result, checked.stats

    def call_under(self, limits: Limits | None, call: HostCall) -> Any:
        """As `call`, but under these limits, if any, and unknown to the listeners."""
        own = self._limits
        self._limits = limits or own
        try:
            plan = self._plans.for_call(call)
            run = functools.partial(self._run, plan=plan)
            return (run(call, None) if plan.edges is None else plan.edges.run(call, run))[0]
        finally:
            self._limits = own

    def _keep(self, stats: list[ResidualStats], traced: bool) -> None:
        if stats and torch.is_grad_enabled():
            if traced and not self._shared.measures:  # each is one more output of the compiled code
                stats = [ResidualStats(each.res_norm, None, 1.0, 1.0) for each in stats]
            self.trained_stats = stats
            if traced:
                self._compiled_stats_are_trained = True
            else:
                self.training_calls += 1
        elif traced and self._shared.measures:
            self._compiled_sampled_stats = stats

    def copy_compiled_stats(self) -> None:
        """With CUDA graphs, the next compiled call overwrites this one's outputs."""
        if self._compiled_stats_are_trained:
            self._compiled_stats_are_trained = False
            self.trained_stats = [each.copy() for each in self.trained_stats]
        if stats := [each.copy() for each in self._compiled_sampled_stats]:
            self._compiled_sampled_stats = []
            self._runtime.emit("on_graph_call", self, GraphCall(stats, False))

    def _plan_or_stop(self, call: HostCall) -> Plan:
        try:
            with trial_lock:  # DataParallel's replicas come at once
                return self._plan(call)
        except CannotPatch as problem:
            self.refuse(problem)

    def _plan(self, call: HostCall) -> Plan:
        self._shared.edges.stop_watching_callers(call.inputs)
        if self.announces_entry:
            self._sharded_parts = list(map(weakref.ref, sharding.inner_units(call.module)))
        # One rank alone may have to make trial calls, and could not gather these weights then.
        for part in self._sharded_parts:
            part().unshard()  # type: ignore[union-attr]
        self._runtime.emit("on_graph_entry", self, call)
        if self.announces_entry:  # the model may have moved to its device since it was built
            self.update_scale()
        self.announces_entry = False
        plan = self._plans.for_call(call)
        if self.description is None and not plan.is_guess:
            self._describe(call, plan)
        elif self._shared.measures and not plan.is_guess:
            self._examine(call, plan)
        if self._shared.prepares_compiler:
            self._prepare_compiler(call, plan)
        return plan

    def _forget(self, call: HostCall, plan: Plan) -> bool:
        self._describe(call, plan)
        self._plans.forget(plan)
        return True

    def _prepare_compiler(self, call: HostCall, plan: Plan) -> None:
        """Check the edges now, and in the other mode too, so that no trace is broken for it."""
        self._shared.prepares_compiler = False
        if plan.edges is not None:
            plan.edges.check_next_call()
            modes = [(module, module.training) for module in iterate_modules(call.module)]
            try:
                call.module.train(not call.module.training)
                other = self._plans.for_call(call)
                if other.edges is not None:
                    other.edges.plan(call)
            except CannotPatch:
                self._plans.hide_from_compiler(call)
            finally:
                for module, training in modes:
                    module.training = training

    def _describe(self, call: HostCall, plan: Plan) -> None:
        if self.description is not None:
            return
        self._shared.called_a_graph = True
        self.description = description.describe(self.name, self.module, plan.problem)
        for line in description.residual_lines(self.description, self._settings):
            self._runtime.say(line)
        self._examine(call, plan)
        self._runtime.emit("on_graph_analyzed", self)

    def _examine(self, call: HostCall, plan: Plan) -> None:
        """Without the edge fix, the checks run only for a listener, until a batch shows enough."""
        if plan.edges is None and self._shared.measures and not self.has_edge_findings:
            shape = plan.embedding and nested.pick(call.inputs, plan.embedding).shape
            tried = self._examined[torch.is_grad_enabled()]
            most = _MOST_EXAMINED if (self.description or {}).get("single_scene") else 1
            if shape not in tried and len(tried) < most and not is_transformed():
                tried.append(shape)
                tries_repair = self._runtime.is_examined
                self._on_checked(examine(call, plan.embedding, self._shared.edges, tries_repair))

    @property
    def has_edge_findings(self) -> bool:
        found = self.description or {}
        return bool(found.get("edge_problem") or (found.get("edges") or {}).get("is_checked"))

    def _on_checked(self, findings: dict[str, Any]) -> None:
        if self.description is not None and not findings.items() <= self.description.items():
            self.description = self.description | findings
            self._runtime.emit("on_graph_analyzed", self)
        about, line = description.edge_line(self.name, findings)
        self._runtime.say(line, about)

    def refuse(self, problem: CannotPatch, toggles: tuple[str, ...] = ()) -> NoReturn:
        if not toggles:
            toggles = ("SRA_EDGE_FIX",) if isinstance(problem, CannotFixEdges) else RESIDUAL_TOGGLES
        label = self._runtime.tree.label(self.module)
        self._runtime.stop(description.refusal(label, problem, toggles, self._settings))

    def fail_because_forward_bypassed(self, place: str) -> None:
        cause = f"its residual is added in {place}, not through forward()"
        self.refuse(CannotPatch(cause, "Have that code call the graph itself"), SAVED_TOGGLES)


def graph_of(module: nn.Module) -> Graph | None:
    graph = vars(module).get(STATE)
    return graph if isinstance(graph, Graph) else None
