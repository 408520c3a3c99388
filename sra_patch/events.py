"""What can happen in a run. Each feature is a listener, and overrides the events that it needs."""

from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from sra_patch.current import HostCall
from sra_patch.maths.cap import ResidualStats


class Step(NamedTuple):
    """One attempt at an optimizer step."""

    optimizer: Optimizer
    parameter_ids: frozenset[int]
    # A fused optimizer decides on the device whether to skip. Reading that would be a sync.
    skipped: bool | Tensor

    def holds(self, parameter: Tensor) -> bool:
        return id(parameter) in self.parameter_ids

    def updates(self, parameter: Tensor) -> bool:
        return id(parameter) in self.parameter_ids and parameter.grad is not None


class GraphCall(NamedTuple):
    """A call of a graph that has returned. Of a compiled call, only the stats are known."""

    stats: list[ResidualStats]
    has_gradients: bool
    host: HostCall | None = None
    embedding: tuple[Any, ...] | None = None
    result: Any = None


class Listener:
    """A feature of the layer. Raising UsageError from an event stops the run."""

    def on_child(self, parent: nn.Module, name: str, child: nn.Module) -> None:
        """`child` is about to become `parent.name`, or already is in a restored `parent`."""

    def on_attached(self, holder: Any) -> None:
        """A module has got its `Graph` or its `Mask`."""

    def on_detached(self, mask: Any) -> None:
        """A layer is about to lose its `Mask`."""

    def before_forward(self, module: object) -> None:
        """A module or compiled function is about to run. Told after `next_forward.ask()` only."""

    def on_initialised(self, tensor: Tensor) -> None:
        """An initialiser has filled `tensor`. Told under starting values, warm-up or pruning."""

    def on_save(self, module: nn.Module) -> None:
        """The module's own tensors are about to go into a state_dict, a pickle or a copy."""

    def on_pickle(self, module: nn.Module, state: dict[str, Any]) -> None:
        """`state` is about to be pickled or deep-copied."""

    def on_restore(self, module: nn.Module, is_copy: bool) -> None:
        """`module` is a new copy, or was unpickled. Its children came first."""

    def on_read(self, state_dict: dict[str, Any]) -> None:
        """The host has read this from a file. It may use all of it, some or none."""

    def on_partial_read(self, wanted: dict[str, Any], stored: list[str]) -> None:
        """A loader is to read just the `wanted` keys of a file. They may be taken out."""

    def on_load(self, module: nn.Module, state_dict: dict[str, Any], prefix: str) -> None:
        """`module` is about to load. Keys may be taken out, added and replaced."""

    def on_first_run(self) -> None:
        """The process runs a model for the first time."""

    def on_optimizer(self, parameter_ids: frozenset[int]) -> None:
        """An optimizer has been given parameters."""

    def before_step(self) -> None:
        """An optimizer is about to step."""

    def on_step(self, step: Step) -> None:
        """An optimizer has stepped, or a gradient scaler has skipped it."""

    def on_averaged(self, average: nn.Module, model: nn.Module) -> None:
        """Torch's own AveragedModel has taken `model` into `average`."""

    def on_graph_entry(self, graph: Any, call: HostCall) -> None:
        """A graph is about to run. Compiled code tells of it if `graph.announces_entry` is set."""

    def on_graph_analyzed(self, graph: Any) -> None:
        """`graph.description` has changed."""

    def on_graph_call(self, graph: Any, call: GraphCall) -> None:
        """A measured graph has run. Compiled code tells of its last call, once it returns."""

    def on_sampling_pass(self, graph: Any, calls: list[Any]) -> None:
        """These calls made one pass, outside any training step."""

    def on_evaluated(self, graph: Any, stats: list[ResidualStats]) -> None:
        """Another call was made outside any training step."""

    def on_passes_told(self) -> None:
        """Every call so far has been told of by one of the two events above, or was training's."""

    def on_compile(self) -> None:
        """The script has asked for something to be compiled."""

    def on_compiled_call(self) -> None:
        """A compiled module or function has returned."""

    def on_graph_step(self, graph: Any, stats: list[ResidualStats], step: Step) -> None:
        """A step has followed a call of `graph` with gradients."""

    def on_pruned(self, step: int, sparsity: dict[str, Any]) -> None:
        """The schedule has pruned."""

    def on_exit(self) -> None:
        """A process that ran a model is ending, or the layer is about to be switched off."""

    def on_uninstall(self) -> None:
        """Take off the host's modules whatever was put on them."""

    def needs_eager_call(self, model: object, is_first: bool) -> bool:
        """Whether this call of a compiled module or function must run as plain Python."""
        return False
