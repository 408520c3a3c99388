"""Trial calls of a graph, under conditions in which a fault of its edges must show."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sra_patch import nested
from sra_patch.current import Context, HostCall, run_in
from sra_patch.edges.batch_statistics import BatchStatistics, Places
from sra_patch.edges.function import ImplicitCounts
from sra_patch.edges.observation import Observation
from sra_patch.identity import iterate_modules
from sra_patch.torch_compat import BatchNorm, is_any_autocast_enabled
from sra_patch.trials import trial

# Positional arguments, keyword arguments, and implicit counts to override.
Values = tuple[tuple[Any, ...], dict[str, Any], dict[str, int]]
Runner = Callable[[HostCall], Any]
_FAINT = 1e-3
_HALVES = (torch.float16, torch.bfloat16)


class Run(NamedTuple):
    """What one trial call gave."""

    result: Any
    embedding: Tensor
    observed: Observation
    wrote_to_tensors: bool


class Lab:
    """Runs the graph on the call's inputs, or on parts of them."""

    def __init__(
        self, call: HostCall, embedding: nested.Path, clear_caches: Callable[[], None]
    ) -> None:
        self.call, self.embedding, self._clear_caches = call, embedding, clear_caches
        self.counts = implicit_counts(call)
        self._host_state: list[Any] = []
        args, kwargs = nested.map_tensors(_plain, call.inputs)
        self.values: Values = args, kwargs, self.counts.all()
        # Half precision is too coarse to tell wrong edges from rounding, so trials do without it.
        tensors = [*call.module.parameters(), *call.module.buffers()]
        self._halves = [each for each in tensors if each.dtype in _HALVES]
        has_autocast = is_any_autocast_enabled()
        self.is_widened = bool(self._halves or has_autocast)
        self._as_given = self.values
        if self.is_widened:
            self.values = nested.map_tensors(_widened, self.values)
        # A zero out_proj or gain, as after a soft start, would hide every edge.
        self._faint = [
            p for p in call.module.parameters() if p.numel() and p.detach().abs().max() < _FAINT
        ]
        self.batch_norms = [
            module
            for module in iterate_modules(call.module)
            if isinstance(module, BatchNorm) and (module.training or module.running_mean is None)
        ]
        self.batch_statistics: Places = frozenset()

    def find_batch_statistics(self) -> None:
        """What evaluation takes over the whole batch too is no batch norm: it mixes scenes."""
        with contextlib.suppress(Exception):  # the checks will show the host's error
            if self.call.module.training and (found := self._reductions(training=True)):
                self.batch_statistics = found - self._reductions(training=False)

    def _reductions(self, training: bool) -> Places:
        rows = nested.pick(self.values, self.embedding).shape[:-1].numel()
        with self.conditions(self.values, Observation(steady=True)), BatchStatistics(rows) as seen:
            for module in () if training else iterate_modules(self.call.module):
                module.training = False  # the trial puts it back
            self.call.given(self.values[:2]).run()
        return frozenset(seen.found)

    def keep_hosts_precision(self) -> None:
        """For a graph that casts to half precision by itself."""
        self.is_widened, self.values = False, self._as_given

    def run(
        self, values: Values, runner: Runner = HostCall.run, observed: Observation | None = None
    ) -> Run:
        observed = observed or Observation(steady=True)
        with self.conditions(values, observed) as wrote:
            result = runner(self.call.given(values[:2]))
            has_written = wrote()
            if not nested.tensors(result):  # it works in place
                result = nested.pick(values, self.embedding).clone()
        return Run(result, nested.pick(values, self.embedding), observed, has_written)

    def gradients(
        self, values: Values, runner: Runner, losses: Callable[[Any], list[Tensor]], edges: Any
    ) -> list[Tensor]:
        """The gradient of each loss on the embedding. Random draws stay random."""
        trained = [each for each in self.call.module.parameters() if each.requires_grad]
        with contextlib.ExitStack() as stack:
            is_inference = torch.is_inference_mode_enabled()
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(self.conditions(values, Observation(steady=False)))
            for parameter in trained:
                stack.callback(parameter.requires_grad_, True)
                parameter.requires_grad_(False)
            stack.enter_context(torch.enable_grad())
            # Not a checkpoint's hooks, if we are inside one; and backward on this thread.
            stack.enter_context(
                torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x)
            )
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            leaf = nested.pick(values, self.embedding).clone().requires_grad_()
            inputs = nested.replace(values[:2], self.embedding, leaf.clone())
            with _OrdinaryTensors() if is_inference else contextlib.nullcontext(), _FixedMaxima():
                found = losses(runner(self.call.given(inputs)))
            context = Context(self.call.module, None, edges)
            return [run_in(context, _gradient, loss, leaf) for loss in found]

    @contextlib.contextmanager
    def conditions(
        self, values: Values, observed: Observation | None
    ) -> Iterator[Callable[[], bool]]:
        """Yields a function that tells whether the host has written to any of its tensors."""
        self._clear_caches()
        generator = torch.Generator().manual_seed(0)
        try:
            roots = self.call.module, self.call.inputs
            with trial(*roots, saved=self._host_state) as mode, self.counts.set_to(values[2]):
                for tensor in self._halves if self.is_widened else ():
                    tensor.data = tensor.data.float()
                for parameter in self._faint:
                    noise = torch.randn(parameter.shape, generator=generator, device="cpu")
                    with torch.inference_mode(parameter.is_inference()):
                        parameter.data.copy_(noise / max(parameter.shape[1:].numel(), 1) ** 0.5)
                for module in self.batch_norms:  # they join scenes, but by no edge
                    vars(module)["forward"] = lambda x: x
                ours, mode.run_operation = len(mode.written), observed or mode.run_operation
                with contextlib.ExitStack() as stack:
                    if self.is_widened:
                        device = nested.pick(values, self.embedding).device.type
                        stack.enter_context(torch.autocast(device, enabled=False))
                    if self.batch_statistics:
                        stack.enter_context(BatchStatistics(0, self.batch_statistics))
                    yield lambda: len(mode.written) > ours
        finally:
            self._clear_caches()


def implicit_counts(call: HostCall) -> ImplicitCounts:
    classes = [
        cls
        for cls in type(call.module).__mro__
        if not cls.__module__.startswith(("torch", "builtins"))
    ]
    methods = [
        inspect.unwrap(getattr(each, "__func__", each))
        for cls in classes
        for each in vars(cls).values()
        if inspect.isroutine(each)
    ]
    return ImplicitCounts(vars(call.module), [each for each in methods if inspect.isfunction(each)])


class _OrdinaryTensors(TorchFunctionMode):
    """Autograd refuses tensors that were made in inference mode, such as cached edges."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = nested.map_tensors(
            lambda x: x.clone() if x.is_inference() else x, (args, kwargs or {})
        )
        return func(*args, **kwargs)


class _FixedMaxima(TorchFunctionMode):
    """A stable softmax subtracts the batch's maximum, whose gradient cancels only within rounding.

    A maximum that does change the result shows when a scene runs alone.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in ("max", "amax") and args:
            axis = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("other", 0))
            if type(axis) is int and axis == 0:  # of all values, or of each head's
                args = args[0].detach(), *args[1:]
        return func(*args, **kwargs)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in _HALVES else tensor


def _plain(tensor: Tensor) -> Tensor:
    """NaN padding would spread through the gradients, even where the host masks it."""
    has_nan = tensor.is_floating_point() and tensor.layout == torch.strided and tensor.isnan().any()
    return tensor.detach().masked_fill(tensor.isnan(), 0) if has_nan else tensor.detach()


def _gradient(loss: Tensor, leaf: Tensor) -> Tensor:
    try:
        [leaf.grad] = torch.autograd.grad(loss, leaf, retain_graph=True, allow_unused=True)
    except RuntimeError as error:
        if "heckpoint" not in str(error):  # a reentrant one refuses autograd.grad
            raise
        leaf.grad = None
        loss.backward(retain_graph=True)
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
