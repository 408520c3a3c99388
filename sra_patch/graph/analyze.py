"""Trial calls that show which input is the embedding, and how early the sum must be watched."""

from typing import Any

from torch import Tensor, nn

from sra_patch import nested
from sra_patch.compiling import is_transformed
from sra_patch.current import HostCall
from sra_patch.errors import CannotPatch
from sra_patch.graph import structure, sums
from sra_patch.graph.residual import WRITE_THE_SUM, CheckedSum, SumPlan
from sra_patch.memory import share_memory
from sra_patch.trials import trial


def float_inputs(call: HostCall) -> dict[nested.Path, Tensor]:
    return {path: x for path, x in nested.tensors(call.inputs) if x.is_floating_point() and x.ndim}


def plan_sum(call: HostCall) -> SumPlan | None:
    """None if this call goes round the graph, and so shows nothing. Raises CannotPatch."""
    if any(map(nn.parameter.is_lazy, call.module.parameters())):
        raise CannotPatch(
            "it has lazy layers, which a trial call would initialise", "Give them their sizes"
        )
    if structure.find_out_proj(call.module) is None:
        raise CannotPatch("it has no out_proj", WRITE_THE_SUM)
    if is_transformed():
        return None  # the call itself is still checked
    inputs = float_inputs(call)
    try:
        taken = _try(call, SumPlan(tuple(inputs)))
    except CannotPatch:
        if not _try(call, plan := SumPlan(tuple(inputs), is_derived=True)):
            raise
        return plan
    if not taken:
        return None
    paths = _among_rivals(call, inputs, tuple(dict.fromkeys(path for path, _ in taken)))
    first = inputs[paths[0]]
    late = SumPlan(paths, uncopied_as=(first.dtype, first.is_contiguous()))
    return late if _try_quietly(call, late) == taken else SumPlan(paths)


def _among_rivals(
    call: HostCall, inputs: dict[nested.Path, Tensor], first_met: tuple[nested.Path, ...]
) -> tuple[nested.Path, ...]:
    """In `x + (res + condition)` the residual meets another input before the embedding."""
    met = inputs[first_met[0]]
    rivals = tuple(
        path
        for path, x in inputs.items()
        if path not in first_met and x is not met and x.shape[-1] == met.shape[-1]
        if x.numel() >= met.numel()
    )
    taken = _try_quietly(call, SumPlan(rivals)) if rivals else None
    if not taken:
        return first_met
    rival = taken[0][0]
    if inputs[rival].numel() > met.numel() or not taken[0][1]:
        return (rival,)
    if list(inputs).index(rival) > list(inputs).index(first_met[0]):
        return first_met
    raise CannotPatch(
        "its residual is added to two of its inputs, and either could be the embedding",
        "Write the sum as embedding + (residual + other), or put the embedding first in forward",
    )


def _try(call: HostCall, plan: SumPlan) -> list[tuple[nested.Path, bool]]:
    checked = CheckedSum(plan, sums.Adder(None, False, False, False), sums.Lines())
    with trial(call.module, call.inputs):
        try:
            # Aliases, so that one tensor given twice is two inputs.
            aliased = call.given(nested.map_tensors(Tensor.detach, call.inputs))
            result = checked.run(aliased)
        except Exception as error:
            raise CannotPatch(
                f"a trial call of it failed with {error!r}",
                "Its forward must also run without gradients, and more than once on one input",
            ) from None
    checked.check(result)
    if not checked.projections and _uses_weight_directly(call):
        raise CannotPatch("it uses out_proj's weight without calling out_proj", "Call out_proj")
    return checked.taken


def _try_quietly(call: HostCall, plan: SumPlan) -> list[tuple[nested.Path, bool]] | None:
    try:
        return _try(call, plan)
    except CannotPatch:
        return None


def _uses_weight_directly(call: HostCall) -> bool:
    weight = structure.projection_weight(call.module)
    uses: list[Tensor] = []
    if weight is None:
        return False

    def run_operation(func: Any, args: Any, kwargs: Any) -> Any:
        uses.extend(x for x in nested.tensors_among(args) if share_memory(weight, x))
        return func(*args, **kwargs)

    with trial(call.module, call.inputs) as mode:
        mode.run_operation = run_operation
        call.run()
    return bool(uses)
