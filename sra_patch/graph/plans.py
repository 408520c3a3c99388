"""How each kind of a graph's calls is patched: making these plans, and finding them again."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from sra_patch import nested
from sra_patch.console import console
from sra_patch.current import HostCall
from sra_patch.edges.fix import EdgeFix
from sra_patch.errors import CannotPatch
from sra_patch.graph import analyze, structure
from sra_patch.graph.residual import SumPlan

# A host that passes a new string with every call would otherwise be analysed every time.
_MOST_PLANS = 200
_SKIPS_BEFORE_TRUSTED = 3


class Plan(NamedTuple):
    """How the calls of one kind are patched."""

    sum: SumPlan | None
    # Why there is no sum.
    problem: CannotPatch | None
    # The input whose rows are the nodes.
    embedding: nested.Path | None
    edges: EdgeFix | None
    # It was made from calls that went round the graph.
    is_guess: bool


class Plans:
    """One graph's plans. Calls of one kind have like arguments, and meet its flags in one state."""

    def __init__(
        self, needs_sum: bool, edge_fix: Callable[[nested.Path | None], EdgeFix] | None
    ) -> None:
        self._needs_sum, self._edge_fix = needs_sum, edge_fix
        self._by_kind: dict[Any, Plan] = {}
        self._for_compiler: dict[Any, Plan] = {}
        self._flags: list[str] | None = None
        self._skips = 0

    def for_call(self, call: HostCall) -> Plan:
        attributes = vars(call.module)
        if self._flags is None:
            self._flags = [name for name, v in attributes.items() if type(v) in (bool, str)]
        kind = _signature(call), *[attributes.get(name) for name in self._flags]
        return self._by_kind.get(kind) or self._add(call, kind)

    def for_compiler(self, call: HostCall) -> Plan | None:
        signature, training = _signature(call), call.module.training
        plan = self._for_compiler.get((signature, training))
        if plan is None and self._edge_fix is None:  # the sum is checked as it is traced
            return self._for_compiler.get((signature, not training))
        return plan

    def hide_from_compiler(self, call: HostCall) -> None:
        self._for_compiler.pop((_signature(call), call.module.training), None)

    def forget(self, plan: Plan) -> None:
        for plans in (self._by_kind, self._for_compiler):
            for kind in [kind for kind, each in plans.items() if each is plan]:
                del plans[kind]

    def _add(self, call: HostCall, kind: Any) -> Plan:
        console.end_if_stopped()
        if len(self._by_kind) >= _MOST_PLANS:
            alike = [plan for (old, *_), plan in self._by_kind.items() if old[0] == kind[0][0]]
            if alike:
                return alike[-1]
        plan = self._make(call)
        self._skips = self._skips + 1 if plan.is_guess else 0
        if not plan.is_guess or self._skips > _SKIPS_BEFORE_TRUSTED:
            self._by_kind[kind] = self._for_compiler[kind[0], call.module.training] = plan
        return plan

    def _make(self, call: HostCall) -> Plan:
        found, problem = None, None
        try:
            found = analyze.plan_sum(call)
        except CannotPatch as error:
            problem = error
            if self._needs_sum:
                call.run()  # if the call fails for reasons of its own, the host's error is shown
                raise
        embedding = found.embeddings[0] if found and not found.is_derived else _widest_input(call)
        is_guess = found is None and problem is None
        found = SumPlan(tuple(analyze.float_inputs(call))) if is_guess else found
        edges = None if self._edge_fix is None else self._edge_fix(embedding)
        return Plan(found, problem, embedding, edges, is_guess)


def _signature(call: HostCall) -> tuple[Any, ...]:
    """The structure of the arguments, and the flags among them."""
    args, kwargs = call.inputs
    shapes, flags = [], []
    for value in (*args, *kwargs.values()):
        if isinstance(value, Tensor):
            shapes.append(value.ndim)
        elif isinstance(value, (bool, str)):
            flags.append(value)
        else:
            shapes.append(-1 if value is None else len(value) if isinstance(value, Mapping) else -2)
    return (*kwargs, *shapes), tuple(flags)


def _widest_input(call: HostCall) -> nested.Path | None:
    """The largest input of out_proj's width, for a graph whose sum does not show the embedding."""
    layer, inputs = structure.projection_layer(call.module), analyze.float_inputs(call)
    width = None if layer is None else structure.output_width(layer)
    return max(
        inputs, key=lambda p: (inputs[p].shape[-1] == width, inputs[p].numel()), default=None
    )
