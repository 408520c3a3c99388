"""A trial call that shows a graph's sigmoid gates, and what goes into and out of its out_proj."""

from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sra_patch import nested
from sra_patch.current import HostCall
from sra_patch.errors import CannotPatch
from sra_patch.graph.residual import SIGMOIDS
from sra_patch.torch_compat import REPLICA_PARAMETERS_KEY, get_parameters
from sra_patch.trials import trial

# The names of a gate's weight, if it has one, and of its bias.
GateNames = tuple[str | None, str]
_ONE_GATE = "Give it one gate, written as sigmoid(linear layer) or sigmoid(parameter)"


class Gate(NamedTuple):
    """The parameters behind a sigmoid, and the range of its values."""

    weight: Tensor | None
    bias: Tensor | None
    lowest: float
    highest: float


class GateProbe(TorchFunctionMode):
    """Runs the call once, as it is made."""

    def __init__(self, call: HostCall) -> None:
        super().__init__()
        self.gates: list[Gate] = []
        # A replica that DataParallel has made keeps its parameters apart.
        self._names = {
            id(tensor): f"{prefix}.{name}".lstrip(".")
            for prefix, module in call.module.named_modules()
            for name, tensor in (
                get_parameters(module) | vars(module).get(REPLICA_PARAMETERS_KEY, {})
            ).items()
            if tensor is not None
        }
        # Those that act on the messages, before out_proj.
        self._on_messages: set[int] = set()
        self.projected: list[Tensor] = []
        # By id. Holding each tensor keeps its id from being used again.
        self._linear: dict[int, tuple[Tensor, Tensor, Tensor | None]] = {}
        self._gated: dict[int, tuple[Tensor, set[int]]] = {}
        aliased = call.given(nested.map_tensors(Tensor.detach, call.inputs))
        with trial(call.module, call.inputs), self:
            aliased.run(self)

    def require_sigmoid_of(self, bias: Tensor, opening: float) -> None:
        for gate in self.gates:
            is_open = max(abs(gate.lowest - opening), abs(gate.highest - opening)) < opening / 50
            if gate.bias is bias or is_open:
                return
        raise CannotPatch("its gate does not pass straight through a sigmoid", _ONE_GATE)

    def only_gate(self) -> GateNames:
        outer = [gate for number, gate in enumerate(self.gates) if number not in self._on_messages]
        found = {
            (self._names.get(id(gate.weight)), self._names[id(gate.bias)])
            for gate in outer or self.gates
            if id(gate.bias) in self._names
        }
        if len(found) != 1:
            kinds = "on a parameter or on a linear layer with a bias"
            raise CannotPatch(f"it has {len(found)} sigmoid gates {kinds}", _ONE_GATE)
        return found.pop()

    def after_projection(self, args: Any, output: Any) -> None:
        self.projected += nested.tensors_among((output,))
        if len(self.projected) == 1:  # a later round's messages have passed every gate
            self._on_messages = self._gates_behind(args)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        gates = self._gates_behind(args)
        if func is nn.functional.linear and len(args) > 1:
            self._linear[id(result)] = result, args[1], args[2] if len(args) > 2 else None
        if func in SIGMOIDS and result.numel():
            parameter = args[0] if id(args[0]) in self._names else None
            _, weight, bias = self._linear.get(id(args[0]), (None, None, parameter))
            values = result.nan_to_num(float(result.nanmedian()))
            gates.add(len(self.gates))
            self.gates.append(Gate(weight, bias, float(values.min()), float(values.max())))
        if gates:
            self._gated |= {id(x): (x, gates) for x in nested.tensors_among((result,))}
        return result

    def _gates_behind(self, args: tuple[Any, ...]) -> set[int]:
        marked = [self._gated[id(x)] for x in nested.tensors_among(args) if id(x) in self._gated]
        return set().union(*(gates for _, gates in marked))
