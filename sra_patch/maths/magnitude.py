"""Edge magnitudes, and which edges a pruning keeps. In a mask, True is alive."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_BINS, _BLOCK = 1 << 15, 1 << 20


def edge_magnitude(weight: Tensor, *gates: Tensor) -> Tensor:
    """`|adj_outer * adj_inner * W|` for a graph layer's `gates`, else `|W|`."""
    precise = weight.detach().to(torch.promote_types(weight.dtype, torch.float32))
    if not gates:
        return precise.abs()
    outer, inner = (gate.detach().to(precise.dtype) for gate in gates)
    outer = outer.reshape(*outer.shape, *[1] * (weight.ndim - outer.ndim))
    return (outer * inner * precise).abs()


def keep_at_least(magnitude: Tensor, alive: Tensor, threshold: float) -> Tensor:
    return alive & ~(magnitude < threshold)


def drop_weakest(
    magnitudes: Sequence[Callable[[], Tensor]],
    masks: Sequence[Tensor],
    count: int,
    strongest: bool = False,
) -> list[Tensor]:
    """Drop `count` live edges of these layers together. Ties go by position, the same on each rank.

    Numbers from 0 up are ordered as their bits are. So a histogram of the top bits finds the few
    edges that must be sorted, and only one layer's magnitudes are held at a time.
    """
    if count <= 0:
        return [mask.clone() for mask in masks]

    def bins_of(magnitude: Tensor, alive: Tensor) -> Tensor:
        bins = magnitude.float().contiguous().view(torch.int32).flatten() >> 16
        bins = _BINS - 1 - bins if strongest else bins
        return bins if alive.all() else bins.masked_fill_(~alive.flatten(), _BINS)

    layers = list(zip(magnitudes, masks, strict=True))
    counts = (bins_of(f(), alive).bincount(minlength=_BINS + 1).cpu() for f, alive in layers)
    up_to = sum(counts, torch.zeros((), dtype=torch.long, device="cpu")).cumsum(0)
    last_bin = int((up_to < count).sum())
    count -= int(up_to[last_bin - 1]) if last_bin else 0
    kept, places, close = [], [], []
    for function, alive in layers:
        bins = bins_of(magnitude := function(), alive)
        kept.append((bins >= last_bin).logical_and_(alive.flatten()))
        places.append((bins == last_bin).nonzero().squeeze(1))
        close.append(magnitude.flatten()[places[-1]].to("cpu", torch.float64))
    order = torch.cat(close).sort(stable=True, descending=strongest).indices
    is_kept = torch.ones_like(order, dtype=torch.bool).index_fill_(0, order[:count], False)
    for mask, at, part in zip(kept, places, is_kept.split(list(map(len, places))), strict=True):
        mask[at] = part.to(mask.device)
    return [mask.view(alive.shape) for mask, alive in zip(kept, masks, strict=True)]


def keep_strongest_of_each(
    magnitude: Tensor, alive: Tensor, input_axes: tuple[int, ...], kept: int, group: int
) -> Tensor:
    """Of each `group` neighbouring inputs of an output. Among ties, the first go."""
    last = tuple(range(-len(input_axes), 0))
    moved = magnitude.masked_fill(~alive, -1).movedim(input_axes, last)
    weakest = moved.reshape(-1, group).sort(stable=True).indices[:, : group - kept]
    keeps = torch.ones_like(moved, dtype=torch.bool).reshape(-1, group).scatter(1, weakest, False)
    return (keeps.view(moved.shape).movedim(last, input_axes) & alive).contiguous()


def resized_mask(alive: Tensor, weight: Tensor) -> Tensor:
    """The mask of a weight that has grown or shrunk. New edges are alive."""
    grown = torch.ones_like(weight, dtype=torch.bool, memory_format=torch.contiguous_format)
    if alive.ndim != weight.ndim:
        return grown
    corner = tuple(slice(min(sizes)) for sizes in zip(alive.shape, weight.shape, strict=True))
    grown[corner] = alive[corner]
    if not weight[~grown].any():
        return grown
    # The old weights lie elsewhere, as in a joined q, k and v. Their zeros show where.
    by_zeros = is_nonzero = weight != 0
    for axis in [axis for axis, size in enumerate(alive.shape) if size < weight.shape[axis]]:
        others = [each for each in range(weight.ndim) if each != axis]
        by_zeros = by_zeros | (is_nonzero.sum(others, keepdim=True) == 0)
    return grown if by_zeros.all() else by_zeros


def zero_where_pruned(tensor: Tensor, alive_bytes: Tensor) -> None:
    """In place. Multiplying the bits by 0 or 1 is exact, clears NaN, and is the fastest way."""
    bits = tensor.view(_INTEGERS[tensor.element_size()])
    if bits.numel() <= _BLOCK or not bits.is_cpu:
        bits.mul_(alive_bytes)
        return
    # The CPU kernel first widens the mask; in blocks, that stays in the cache.
    rows = max(_BLOCK // bits[0].numel(), 1)
    for block, alive in zip(bits.split(rows), alive_bytes.split(rows), strict=True):
        block.mul_(alive)
