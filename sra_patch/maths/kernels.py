"""Fused kernels that torch has for other purposes, and that do the cap's work in one pass.

They are private to torch, so each has to pass a known case on a device before it is used there.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from sra_patch.torch_compat import WEIGHT_NORM_BACKWARD, are_transforms_active

# A norm so large that a row's radial term underflows; a power of two, so it divides out exactly.
UNCLIPPED_NORM = 2.0**90


def rescale_backward(
    grad: Tensor, rows: Tensor, length: Tensor, norm: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `rows * length / |rows|`, which is weight normalisation."""
    width = rows.shape[-1]
    grad_rows, grad_length = WEIGHT_NORM_BACKWARD.default(
        grad.contiguous().view(-1, width),
        rows.contiguous().view(-1, width),
        (length if length.dtype == rows.dtype else length.to(rows.dtype)).contiguous(),
        norm.contiguous(),
        0,
    )
    return grad_rows.view(rows.shape), grad_length


def float32_norms(rows: Tensor) -> Tensor:
    """Without a float32 copy: group norm's gradient for its gain sums each row times itself."""
    rows, shape = rows.contiguous(), (*rows.shape[:-1], 1)
    count = rows.numel() // rows.shape[-1]
    gain = rows.new_ones(count, dtype=torch.float32)
    squares = torch.ops.aten.native_group_norm_backward.default(
        *(rows, rows, gain.new_zeros(1, 1), gain.new_ones(1, 1), gain),
        *(1, count, rows.shape[-1], 1, [False, True, False]),
    )[1]
    return squares.sqrt_().view(shape)


def _rescales_right(rows: Tensor) -> bool:
    exact = torch.promote_types(rows.dtype, torch.float32)
    norm = torch.tensor([[[2.0], [UNCLIPPED_NORM]]], device=rows.device, dtype=exact)
    grad_rows, grad_length = rescale_backward(torch.ones_like(rows), rows, norm / 2, norm)
    return grad_rows.tolist() == [[[0.5, 0.0], [0.5, 0.5]]] and grad_length[0, 0, 0].item() == 1


def _measures_right(rows: Tensor) -> bool:
    return float32_norms(rows + 1).allclose(torch.full((1, 2, 1), 10.0, device=rows.device).sqrt())


_KNOWN_CASES: dict[Callable[..., object], Callable[[Tensor], bool]] = {
    rescale_backward: _rescales_right,
    float32_norms: _measures_right,
}


def can_use(kernel: Callable[..., object], rows: Tensor) -> bool:
    return (
        rows.numel() > 0
        and not are_transforms_active()
        and _is_sound(kernel, rows.device, rows.dtype)
    )


@functools.cache
def _is_sound(kernel: Callable[..., object], device: torch.device, dtype: torch.dtype) -> bool:
    try:
        return _KNOWN_CASES[kernel](torch.tensor([[[0.0, 2.0]] * 2], device=device, dtype=dtype))
    except (RuntimeError, AttributeError):
        return False
