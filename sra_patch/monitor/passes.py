"""Distinguishing sampling passes from other graph calls.

A call's step in its pass is one more than that of the latest call that its inputs depend on. The
gradient mode does not matter. Following the data is slow, so a call site is followed only until it
is known to belong to training, and otherwise for the first passes of each evaluation.
"""

import collections
import dataclasses
import itertools
import sys
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sra_patch import nested
from sra_patch.compiling import is_transformed
from sra_patch.current import HostCall
from sra_patch.events import GraphCall, Listener, Step
from sra_patch.graph.call import Graph
from sra_patch.graph.residual import is_in_autograd_function
from sra_patch.identity import iterate_parameters
from sra_patch.maths.cap import ResidualStats
from sra_patch.monitor.provenance import MODEL, Provenance
from sra_patch.runtime import Runtime
from sra_patch.torch_compat import is_in_backward
from sra_patch.trials import is_host_file

_PASSES_FOLLOWED = 2
# After this many calls that were in no pass, a call site is no longer followed. The doctor follows
# more, because a sampler's first step may consist of one independent call for each sample.
_MAX_INDEPENDENT_CALLS, _MAX_INDEPENDENT_CALLS_IN_DOCTOR = 8, 256
_MAX_UNCLASSIFIED_CALLS = 2000


class CallSite(NamedTuple):
    """The host's stack at a graph call, as file names and line numbers, and the call's modes."""

    frames: tuple[tuple[str, int], ...]
    has_gradients: bool
    is_in_training_mode: bool


class _AutogradToken:
    """Stored on an autograd node, so that a weak reference shows when the node has been freed."""


@dataclasses.dataclass(eq=False)
class FollowedCall:
    """A graph call, with the marks of its inputs and the bit of its outputs."""

    graph: Graph
    site: CallSite
    inputs: dict[nested.Path, int]
    source: int
    step: int
    # The calls of its pass so far. They all hold the one list.
    chain: list["FollowedCall"]
    # Whether a known training call came before it, with no optimizer step in between.
    follows_training_call: bool
    stats: list[ResidualStats] = dataclasses.field(default_factory=list)
    autograd_token: weakref.ref[_AutogradToken] | None = None

    @property
    def can_receive_gradient(self) -> bool:
        return self.autograd_token is not None and self.autograd_token() is not None


class Passes(Listener):
    """Tells the listeners of each pass, and of the other calls of an evaluation."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.provenance = Provenance(runtime)
        # Of the graph call that is running.
        self.entered: FollowedCall | None = None
        self.site: CallSite | None = None
        self.training_sites: set[CallSite] = set()
        # By site: the evaluation calls that were followed, and depended on no other call.
        self.independent_call_counts: collections.Counter[CallSite] = collections.Counter()
        # Why some feedback may have been missed, if so.
        self.blind_spot: str | None = None
        self._evaluation_sites: set[CallSite] = set()
        self._followed_since_step: set[CallSite] = set()
        self._calls: list[FollowedCall] = []
        self._max_independent_calls = (
            _MAX_INDEPENDENT_CALLS_IN_DOCTOR if runtime.is_examined else _MAX_INDEPENDENT_CALLS
        )
        self._has_training_call = False
        self._may_follow = True

    def on_compile(self) -> None:
        """Compiled kernels hide what they read."""
        if not self._runtime.is_examined:
            self._may_follow = False
            self.provenance.stop()

    def on_graph_entry(self, graph: Graph, call: HostCall) -> None:
        self.entered = self.site = None
        if is_in_backward():  # activation checkpointing repeats the call, and may abort it
            return
        if self._may_follow and call.module is graph.module and not is_transformed():
            has_gradients = torch.is_grad_enabled() or is_in_autograd_function()
            self.site = CallSite(_get_host_frames(), has_gradients, call.module.training)
            if self._is_presumed_training(self.site):
                self.training_sites.add(self.site)
            if self.site in self.training_sites:
                self._has_training_call |= has_gradients
            else:
                self.entered = self._follow(graph, call, self.site)
        self.provenance.is_paused = True

    def _is_presumed_training(self, site: CallSite) -> bool:
        """Following can change the last bits of a gradient, so a record spares the first step."""
        runtime = self._runtime
        is_first_step = not runtime.trainings.steps and bool(runtime.optimizers)
        is_training = site.has_gradients and site.is_in_training_mode
        return is_first_step and is_training and not runtime.is_examined

    def _follow(self, graph: Graph, call: HostCall, site: CallSite) -> FollowedCall | None:
        if self._calls and not self.provenance.is_receiving_operations():
            self.blind_spot = "some operations between the graph's calls could not be observed"
        inputs = dict(nested.tensors(call.inputs))
        marks = {path: self.provenance.of([tensor]) for path, tensor in inputs.items()}
        mark = self.provenance.of(inputs.values())
        earlier = [other for other in self._calls if other.graph is graph and other.source & mark]
        if earlier and site.has_gradients and self._has_updated_weights(earlier):
            self._classify_calls(is_step=True)
            earlier = []
        if not earlier:
            if self._has_followed_enough(graph):
                self._classify_calls(is_step=False)
            if (
                site in self.training_sites
                or site in self._followed_since_step
                or self.independent_call_counts[site] >= self._max_independent_calls
                or not self.provenance.start()
            ):
                return None
        step = 1 + max((other.step for other in earlier), default=0)
        # With guidance, a step has two calls that do not depend on each other.
        chain = earlier[-1].chain if earlier else []
        for other in earlier:
            if other.chain is not chain:
                other.chain = chain
                chain.insert(0, other)
        source = self.provenance.new_source()
        followed = FollowedCall(graph, site, marks, source, step, chain, self._has_training_call)
        chain.append(followed)
        self._calls.append(followed)
        return followed

    def _has_updated_weights(self, calls: list[FollowedCall]) -> bool:
        """Whether `calls` have been trained on without an optimizer, by a hand-written update."""
        return _is_reached(calls, self.provenance.of(self._get_parameters()))

    def _has_followed_enough(self, graph: Graph) -> bool:
        if len(self._calls) >= _MAX_UNCLASSIFIED_CALLS:
            return True
        chains = _get_chains([call for call in self._calls if call.graph is graph])
        if not self._reaches_limit(chains):
            return False
        in_gradients = self._get_gradient_marks()
        settled = [chain for chain in chains if not _is_pending(chain, in_gradients)]
        return self._reaches_limit(settled)

    def _reaches_limit(self, chains: list[list[FollowedCall]]) -> bool:
        pass_count = sum(chain[-1].step > 1 for chain in chains)
        independent_count = len(chains) - pass_count
        return pass_count >= _PASSES_FOLLOWED or independent_count >= self._max_independent_calls

    def on_graph_call(self, graph: Graph, call: GraphCall) -> None:
        followed, site, self.entered, self.site = self.entered, self.site, None, None
        self.provenance.is_paused = False
        if followed is not None:
            followed.stats, followed.autograd_token = call.stats, _attach_token(call.result)
        elif site in self._evaluation_sites and site not in self.training_sites:
            self._runtime.emit("on_evaluated", graph, call.stats)
        elif site not in self.training_sites and not is_in_backward():
            is_training = graph.module.training and (call.has_gradients or not self._may_follow)
            if not is_training:
                self.blind_spot = "some of the graph's calls could not be followed"
            if not (is_training or call.has_gradients):
                self._runtime.emit("on_evaluated", graph, call.stats)
        if self.provenance.is_on and call.host is not None:
            mark = self.provenance.of(_get_tensors(call.host.inputs)) | MODEL
            source = followed.source if followed else 0
            self.provenance.add(_get_tensors(call.result), mark | source)

    def on_step(self, step: Step) -> None:
        if self.provenance.is_on:
            self._classify_calls(is_step=True)
        self._followed_since_step.clear()
        self._has_training_call = False

    def on_exit(self) -> None:
        self._classify_calls(is_step=False, is_exit=True)

    def on_uninstall(self) -> None:
        self.provenance.stop()

    def _get_parameters(self) -> list[Tensor]:
        optimizers, roots = list(self._runtime.optimizers), self._runtime.tree.roots()
        groups = [group["params"] for optimizer in optimizers for group in optimizer.param_groups]
        return list(itertools.chain(*groups, *map(iterate_parameters, roots)))

    def _get_gradient_marks(self) -> int:
        gradients = (parameter.grad for parameter in self._get_parameters() if parameter.is_leaf)
        return self.provenance.of(gradient for gradient in gradients if gradient is not None)

    def _classify_calls(self, is_step: bool, is_exit: bool = False) -> None:
        """Report each chain of followed calls as a pass, an evaluation or a part of training."""
        in_gradients = self._get_gradient_marks()
        in_weights = self.provenance.of(self._get_parameters())
        calls, self._calls = self._calls, []
        self._followed_since_step.update(call.site for call in calls)
        self.provenance.is_paused = True
        has_training_call = False
        for chain in _get_chains(calls):
            first, is_pass = chain[0], chain[-1].step > 1
            if not (is_step or is_exit) and _is_pending(chain, in_gradients):
                continue
            # A guided sampler may call backward too. Only a step shows that this was training.
            trained_on = in_weights | (in_gradients if is_step or not _has_gradients(chain) else 0)
            # Such as a teacher's call, whose output reaches no gradient.
            is_auxiliary = first.site.is_in_training_mode and (
                (is_step and (has_training_call or first.follows_training_call))
                or (not is_pass and (is_step or first.site.has_gradients))
            )
            if _is_reached(chain, trained_on) or is_auxiliary:
                self.training_sites.update(call.site for call in chain)
                has_training_call |= _has_gradients(chain) and _is_reached(chain, trained_on)
                continue
            self._evaluation_sites.update(call.site for call in chain)
            if is_pass:
                self._runtime.emit("on_sampling_pass", first.graph, chain)
            else:
                self.independent_call_counts[first.site] += 1
                self._runtime.emit("on_evaluated", first.graph, first.stats)
        self._runtime.emit("on_passes_told")
        self.provenance.is_paused = False
        self.provenance.stop()  # after the listeners, which may have a mode on top of it


def _get_chains(calls: list[FollowedCall]) -> list[list[FollowedCall]]:
    return list({id(call.chain): call.chain for call in calls}.values())


def _is_reached(calls: Iterable[FollowedCall], mark: int) -> bool:
    """Whether `mark` includes the output of any of `calls`."""
    return any(call.source & mark for call in calls)


def _has_gradients(chain: list[FollowedCall]) -> bool:
    return any(call.site.has_gradients for call in chain)


def _is_pending(chain: list[FollowedCall], in_gradients: int) -> bool:
    """Whether only the next optimizer step can show if `chain` is a part of training."""
    has_reached_gradients = _has_gradients(chain) and _is_reached(chain, in_gradients)
    return has_reached_gradients or any(call.can_receive_gradient for call in chain)


def _attach_token(result: Any) -> weakref.ref[_AutogradToken] | None:
    for tensor in _get_tensors(result):
        if tensor.grad_fn is not None:
            metadata: Any = tensor.grad_fn.metadata
            return weakref.ref(metadata.setdefault("sra_patch", _AutogradToken()))
    return None


def _get_tensors(value: Any) -> list[Tensor]:
    return [tensor for _, tensor in nested.tensors(value)]


def _get_host_frames() -> tuple[tuple[str, int], ...]:
    """Torch's own frames are omitted, since they differ while a module has hooks."""
    frame: Any = sys._getframe()
    frames = []
    while frame := frame.f_back:
        if is_host_file(filename := frame.f_code.co_filename):
            frames.append((filename, frame.f_lineno))
    return tuple(frames)
