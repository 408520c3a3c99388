"""The rules. Each takes some layers' weights, gradients and masks, and gives their new masks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sra_patch.errors import UsageError
from sra_patch.maths.magnitude import drop_weakest, keep_at_least, keep_strongest_of_each


class Edges(NamedTuple):
    """One weight as a policy sees it. The functions save holding every layer's at once."""

    name: str
    alive: Tensor
    magnitude: Callable[[], Tensor]
    dense_gradient: Callable[[], Tensor | None]
    input_axes: Callable[[], tuple[int, ...] | None]


Policy = Callable[[Sequence[Edges]], list[Tensor]]


def by_threshold(threshold: float) -> Policy:
    def keep(edges: Edges) -> Tensor:
        kept = keep_at_least(magnitude := edges.magnitude(), edges.alive, threshold)
        if edges.alive.any() and not kept.any():
            raise UsageError(
                f"a threshold of {threshold} would empty {edges.name}, whose strongest edge is "
                f"{float(magnitude[edges.alive].max()):.3g}.\n"
                f"Lower the threshold, prune later, or {leave_out(edges.name)}."
            )
        return kept

    return lambda layers: list(map(keep, layers))


def by_fraction(fraction: float, scope: str) -> Policy:
    # Each as what it is compared with: GraphLM rounds down, and torch's global pruning rounds.
    whole = round if scope == "global" else int
    return _weakest(lambda alive, total: whole(alive * fraction), scope)


def to_sparsity(final: float, progress: float, scope: str) -> Policy:
    """`progress` runs from 0 to 1 along the cubic curve."""
    sparsity = final * (1 - (1 - progress) ** 3)
    return _weakest(lambda alive, total: round(total * sparsity) - (total - alive), scope)


def _weakest(how_many: Callable[[int, int], int], scope: str) -> Policy:
    def rank_together(layers: Sequence[Edges]) -> list[Tensor]:
        masks = [each.alive for each in layers]
        count = how_many(sum(int(m.count_nonzero()) for m in masks), sum(m.numel() for m in masks))
        return drop_weakest([each.magnitude for each in layers], masks, count)

    if scope == "global":
        return rank_together
    return lambda layers: [rank_together([each])[0] for each in layers]


def by_pattern(kept: int, group: int) -> Policy:
    return lambda layers: [
        keep_strongest_of_each(each.magnitude(), each.alive, pattern_axes(each, group), kept, group)
        for each in layers
    ]


def pattern_axes(edges: Edges, group: int) -> tuple[int, ...]:
    if (axes := edges.input_axes()) is None:
        problem = f"we cannot tell which axis of {edges.name} holds its inputs"
    elif (inputs := torch.Size([edges.alive.shape[axis] for axis in axes]).numel()) % group:
        problem = f"{edges.name} has {inputs} inputs, which make no groups of {group}"
    else:
        return axes
    raise UsageError(f"{problem}.\nTo go on, {leave_out(edges.name)}.")


def regrow(method: str, fraction: float, seed: int) -> Policy:
    """Swap each layer's weakest live edges for as many that were pruned before."""
    generator = torch.Generator().manual_seed(seed)

    def swap(edges: Edges) -> Tensor:
        alive = int(edges.alive.count_nonzero())
        count = min(int(alive * fraction), edges.alive.numel() - alive)
        if method == "set":
            scores = torch.rand(edges.alive.shape, generator=generator, device="cpu")
        elif (gradient := edges.dense_gradient()) is None:  # the layer was not used in this step
            return edges.alive
        else:
            scores = gradient.abs().float().nan_to_num(0)
        [kept] = drop_weakest([edges.magnitude], [edges.alive], count)
        [still_pruned] = drop_weakest(
            [lambda: scores.to(kept.device)], [~edges.alive], count, strongest=True
        )
        return kept | (~edges.alive & ~still_pruned)

    return lambda layers: list(map(swap, layers))


def leave_out(name: str) -> str:
    return f"leave it out by adding '!{name}' to the targets (SRA_PRUNE_TARGET, or target=)"
