"""The capped sum `orig + res * min(g, c/|res|, r*|orig|/|res|)`, per node."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm

from sra_patch.maths.kernels import UNCLIPPED_NORM, can_use, float32_norms, rescale_backward
from sra_patch.torch_compat import get_jit_tracing_state

# From here on, the float32 copy that torch's CPU kernel makes for a norm no longer fits the cache.
_MANY_VALUES = 1 << 18


class Limits(NamedTuple):
    """`g`, `c` and `r`. A cap of 0 is off. `g` is a tensor while it changes from step to step."""

    scale: float | Tensor = 1.0
    absolute: float = 0.0
    relative: float = 0.0


class ResidualStats(NamedTuple):
    """Each node's norms before the cap, and the factor that it got. None if not computed."""

    res_norm: Tensor
    orig_norm: Tensor | None
    factor: float | Tensor
    # The factor of a node that is under its cap.
    scale: float | Tensor

    def copy(self) -> "ResidualStats":
        return ResidualStats(*[x.clone() if isinstance(x, Tensor) else x for x in self])  # type: ignore[arg-type]


def norms(rows: Tensor, traced: bool = False) -> Tensor:
    """Over the last axis, in at least float32."""
    if rows.dtype in (torch.float32, torch.float64):
        return vector_norm(rows, 2, -1, True)
    is_large = not traced and rows.is_cpu and rows.numel() > _MANY_VALUES
    if is_large and not get_jit_tracing_state() and can_use(float32_norms, rows):
        return float32_norms(rows)
    return vector_norm(rows, 2, -1, True, dtype=torch.float32)


def capped_sum(
    orig: Tensor, res: Tensor, limits: Limits, traced: bool = False
) -> tuple[Tensor, ResidualStats]:
    """The sum and what was measured on the way. `traced` asks for ops that a compiler can fuse."""
    if orig.shape != res.shape:
        orig, res = torch.broadcast_tensors(orig, res)
    dtype = orig.dtype
    if dtype != res.dtype or dtype == torch.float16:
        dtype = torch.promote_types(dtype, res.dtype)
        # float16 can hold neither a small factor nor a large gradient's products.
        working = torch.float32 if dtype == torch.float16 else dtype
        out, stats = capped_sum(orig.to(working), res.to(working), limits, traced)
        return out.to(dtype), stats
    needs_grad = (res.requires_grad or orig.requires_grad) and torch.is_grad_enabled()
    if traced or get_jit_tracing_state() or (needs_grad and not can_use(rescale_backward, res)):
        return _by_autograd(orig, res, limits)
    if needs_grad:
        stats = _measure(orig.detach(), res.detach(), limits)
        return _FusedSum.apply(orig, res, (stats, limits)), stats
    stats = _measure(orig, res, limits)
    return _add_scaled(orig, res, stats.factor), stats


def _measure(orig: Tensor, res: Tensor, limits: Limits) -> ResidualStats:
    res_norm, orig_norm = norms(res), norms(orig) if limits.relative else None
    # 0/0 is a zero residual on a zero embedding, which is under its cap.
    factor = (_longest(orig_norm, limits) / res_norm).nan_to_num_(math.inf).clamp(max=limits.scale)
    return ResidualStats(res_norm, orig_norm, factor, limits.scale)


def _longest(orig_norm: Tensor | None, limits: Limits) -> float | Tensor:
    if orig_norm is None:
        return limits.absolute
    longest = orig_norm * limits.relative
    return longest.clamp(max=limits.absolute) if limits.absolute else longest


def _add_scaled(orig: Tensor, res: Tensor, factor: Any) -> Tensor:
    return torch.addcmul(orig, res, factor if factor.dtype == res.dtype else factor.to(res.dtype))


def _by_autograd(
    orig: Tensor, res: Tensor, limits: Limits, for_norms: list[Tensor] | None = None
) -> tuple[Tensor, ResidualStats]:
    orig_rows, res_rows = for_norms or (orig, res)
    res_norm, orig_norm = norms(res_rows, True), norms(orig_rows, True) if limits.relative else None
    longest = _longest(orig_norm, limits)
    clipped = longest < res_norm * limits.scale
    # Unclipped rows divide by 1: a zero norm would put NaN into their gradient.
    factor = torch.where(clipped, longest / torch.where(clipped, res_norm, 1.0), limits.scale)
    measured = res_norm.detach(), None if orig_norm is None else orig_norm.detach(), factor.detach()
    return _add_scaled(orig, res, factor), ResidualStats(*measured, limits.scale)


class _FusedSum(torch.autograd.Function):
    """The same gradient as `_by_autograd`, in two passes over memory."""

    @staticmethod
    def forward(
        ctx: Any, orig: Tensor, res: Tensor, measured: tuple[ResidualStats, Limits]
    ) -> Tensor:
        ctx.save_for_backward(orig, res)
        ctx.measured = measured
        return _add_scaled(orig, res, measured[0].factor)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        orig, res = ctx.saved_tensors
        (res_norm, orig_norm, factor, _), limits = ctx.measured
        if torch.is_grad_enabled():  # create_graph: the gradient must have a gradient itself
            orig, res = (x.view_as(x) if x.requires_grad else x.detach() for x in (orig, res))
            inputs = orig.requires_grad_(), res.requires_grad_()
            # A norm's second derivative is NaN at 0, even where nothing uses it.
            guarded = [torch.where(norms(x.detach()) > 0, x, x.detach()) for x in inputs]
            out, _ = _by_autograd(*inputs, limits, guarded)
            grad_orig, grad_res = torch.autograd.grad(out, inputs, grad, create_graph=True)
            return grad_orig, grad_res, None
        clipped = factor < limits.scale
        norm = torch.where(clipped, res_norm, UNCLIPPED_NORM)
        grad_res, grad_limit = rescale_backward(grad, res, factor * norm, norm)
        if orig_norm is None or not ctx.needs_input_grad[0]:
            return grad, grad_res, None
        if limits.absolute:
            clipped &= orig_norm * limits.relative <= limits.absolute
        # The gradient of a norm is 0 at 0.
        weight = (grad_limit.mul_(clipped) / orig_norm).nan_to_num_(0.0, 0.0, 0.0).to(grad.dtype)
        return torch.addcmul(grad, orig, weight, value=limits.relative), grad_res, None
