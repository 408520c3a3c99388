"""The checked sum: the host's forward runs as written, and the capped sum replaces its own.

The sum is known by where its operands came from: one from out_proj, the other from the embedding.
"""

import sys
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sra_patch import nested
from sra_patch.current import HostCall
from sra_patch.errors import CannotPatch
from sra_patch.graph import sums
from sra_patch.maths.cap import ResidualStats
from sra_patch.memory import share_memory
from sra_patch.torch_compat import are_transforms_active, is_forward_gradient_enabled

WRITE_THE_SUM = (
    "Write it as embedding + residual, with the residual computed from out_proj's output "
    "outside TorchScript, or point SRA_TARGET at the module that does"
)
# Their result is their first operand, in another layout or precision, or a part of it.
_COPIES = sums.operations(
    "view reshape flatten unflatten squeeze unsqueeze transpose swapaxes permute movedim t "
    "contiguous clone detach to type float double half bfloat16 cpu cuda expand broadcast_to "
    "repeat repeat_interleave tile __getitem__ narrow select index_select split chunk unbind "
    "type_as view_as reshape_as expand_as"
)
# Their operands lend a shape or a type, not values.
_BLANKS = sums.operations(
    "zeros_like ones_like empty_like full_like rand_like randn_like new_zeros new_ones new_empty "
    "new_full new_tensor"
)
SIGMOIDS = sums.operations("sigmoid sigmoid_") | {nn.functional.sigmoid}


class SumPlan(NamedTuple):
    """What the first call of one kind showed."""

    embeddings: tuple[nested.Path, ...]
    # Whether the sum takes a tensor that was computed from an input, such as its norm.
    is_derived: bool = False
    # The embedding's type and contiguity under which it reaches the sum without being copied.
    uncopied_as: tuple[torch.dtype, bool] | None = None


class CheckedSum(TorchFunctionMode):
    """One call. Where it can, it watches from out_proj on only, to keep the cost low."""

    def __init__(self, plan: SumPlan, adder: sums.Adder, lines: sums.Lines | None) -> None:
        self._plan, self._adder, self._lines = plan, adder, lines
        # Lists rather than sets of ids, which the compiler could not follow.
        self._embeddings: list[tuple[Tensor, nested.Path]] = []
        self._residuals: list[Tensor] = []
        self._read: list[Tensor] = []
        self._sums: list[Tensor] = []
        self._starts_late = self._is_entered = self._awaits_sum = self._in_function = False
        self._problem: str | None = None
        self.projections = 0
        # For each sum: the input that it took, () for a derived tensor, and whether it came first.
        self.taken: list[tuple[nested.Path, bool]] = []

    @property
    def stats(self) -> list[ResidualStats]:
        return self._adder.stats

    def cacheable(self) -> list[weakref.ref[Tensor]]:
        """The residuals that could outlive this call. Those with a history go with backward."""
        return [weakref.ref(each) for each in self._residuals if not each.requires_grad]

    def run(self, call: HostCall, edge_source: Any = None, kept: Sequence[Tensor] = ()) -> Any:
        """`kept` are residuals of earlier calls, which the host may have cached to add again."""
        self._in_function = self._is_in_function()
        for path in self._plan.embeddings:
            self._embeddings.append((nested.pick(call.inputs, path), path))
        # Under vmap, views cannot be known by their memory.
        if self._plan.uncopied_as and not (self._adder.traced or are_transforms_active()):
            first = self._embeddings[0][0]
            self._starts_late = self._plan.uncopied_as == (first.dtype, first.is_contiguous())
        if kept:
            inputs = [tensor for _, tensor in nested.tensors(call.inputs)]
            self._residuals = [each for each in kept if not _is_among(each, inputs)]
            self._starts_late = False
        if not self._starts_late:
            self._is_entered = True
            with self:
                return call.run(self, edge_source)
        try:
            return call.run(self, edge_source)
        finally:
            if self._is_entered:
                self.__exit__(None, None, None)

    def after_projection(self, args: Any, output: Any) -> None:
        if not self.projections:
            self._residuals = []
        if not isinstance(output, Tensor):
            self._problem = f"its out_proj returns a {type(output).__name__}, not a tensor"
        elif args and _is_among(args[0], self._residuals):
            self._problem = "out_proj's output comes back to it without passing through a sum"
        self.projections += 1
        self._awaits_sum, self._in_function = True, self._is_in_function()
        self._residuals.append(output)
        # Whatever the messages were computed from may be this round's embedding.
        self._embeddings += [(tensor, ()) for tensor in self._read]
        self._read = []
        if not self._is_entered:
            self._is_entered = True
            self.__enter__()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Python's sum() starts by adding 0.
        is_copy = func in _COPIES or (func in sums.ADDITIONS and _is_zero(args[1:]))
        operands = nested.tensors_among(args[:1] if is_copy else (*args, *kwargs.values()))
        is_residual = False
        for operand in operands if self._residuals else ():
            is_residual = is_residual or _is_among(operand, self._residuals)
        if is_residual and func in sums.ALL and (out := self._sum(func, args, kwargs)) is not None:
            return out
        result = func(*args, **kwargs)
        made = nested.tensors_among((args[0] if func is Tensor.__setitem__ else result,))
        if not made or func in _BLANKS:
            return result
        if is_residual and func not in SIGMOIDS:
            self._residuals += made
        elif is_copy and operands and (path := self._source(operands[0])) is not None:
            self._embeddings += [(tensor, path) for tensor in made]
        elif self._plan.is_derived:
            if func in sums.ADDITIONS and len(operands) == 2:
                self._refuse_two_embeddings(operands)
            self._read += [x for x in operands if x.ndim >= 2 and not isinstance(x, nn.Parameter)]
        return result

    def _sum(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
        """The result, if this operation adds the residual to the embedding."""
        res_first = _is_among(args[0], self._residuals) if args else True
        orig = sums.other_operand(func, args, kwargs, res_first)
        path = None if orig is None or _is_among(orig, self._residuals) else self._source(orig)
        if self._lines is not None:
            self._lines.note(sys._getframe(2), func, res_first, path is not None)
        if path is None:
            return None
        if self._is_in_function() and not self._in_function:
            self._problem = (
                "its sum is in an autograd function or a checkpoint, but out_proj is not"
            )
        self._awaits_sum = False
        self.taken.append((path, res_first))
        out = self._adder.add(func, args, kwargs, res_first)
        # A sum in place on the residual turns that very tensor into the embedding.
        self._residuals = [each for each in self._residuals if each is not out]
        self._embeddings.append((out, path))
        self._sums.append(out)
        return out

    def _refuse_two_embeddings(self, operands: list[Tensor]) -> None:
        """In `h + (res + m)` the messages were computed from both, so either may be `orig`."""
        is_sum = [_is_among(operand, self._sums) for operand in operands]
        if is_sum[0] != is_sum[1] and self._source(operands[is_sum[0]]) is not None:
            self._problem = (
                "its residual is added to two tensors, and either could be the embedding"
            )

    def _source(self, tensor: Tensor) -> nested.Path | None:
        for known, path in self._embeddings:
            if known is tensor:
                return path
        if self._starts_late:  # views that were made before we began to watch
            for known, path in self._embeddings:
                if share_memory(known, tensor):
                    return path
        return None

    def _is_in_function(self) -> bool:
        """Backward does not differentiate what runs there, so it would not know of the cap."""
        return not self._adder.traced and is_in_autograd_function()

    def check(self, result: Any) -> None:
        """Raises CannotPatch if out_proj's output left the graph without passing through a sum."""
        if self._problem is not None:
            raise CannotPatch(self._problem, WRITE_THE_SUM)
        if not self.projections or (not self._awaits_sum and _is_among(result, self._sums)):
            return
        outputs = [x for _, x in nested.tensors(result) if x.is_floating_point() and x.ndim >= 2]
        uncapped = [x for x in outputs if _is_among(x, self._residuals)]
        if self._awaits_sum:  # the host may have dropped the residual, as stochastic depth does
            is_unchanged = any(self._source(x) is not None for x in outputs)
            is_sound = not uncapped and (bool(self.taken) or is_unchanged)
        else:
            is_sound = not uncapped or len(uncapped) < len(outputs)
        if not is_sound:
            place = self._lines and self._lines.last_other
            cause = "cannot find orig + res in its forward"
            if place:
                cause += (
                    f". At {place} the residual is added to a tensor that is neither an input nor "
                    "one that the messages were computed from"
                )
            raise CannotPatch(cause, WRITE_THE_SUM)


def is_in_autograd_function() -> bool:
    """As is the first pass through a reentrant checkpoint, which runs without gradients."""
    return not is_forward_gradient_enabled() and not torch.is_inference_mode_enabled()


def _is_zero(operands: tuple[Any, ...]) -> bool:
    return len(operands) == 1 and type(operands[0]) is int and operands[0] == 0


def _is_among(value: Any, tensors: list[Tensor]) -> bool:
    for tensor in tensors:  # noqa: SIM110 - several times faster than any(), on a hot path
        if tensor is value:
            return True
    return False
