"""Applying a policy to some layers."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sra_patch import sharding
from sra_patch.console import process_group
from sra_patch.errors import UsageError
from sra_patch.pruning.layers import kind_of
from sra_patch.pruning.mask import Mask
from sra_patch.pruning.masks import Masks
from sra_patch.pruning.policies import Edges, Policy, leave_out
from sra_patch.runtime import Runtime
from sra_patch.tree import Tree


class Outcome(NamedTuple):
    """How many edges went, and how many came back."""

    pruned: int
    regrown: int


def apply(runtime: Runtime, masks: Iterable[Mask], policy: Policy) -> Outcome:
    """On an error, no mask changes."""
    everything = by_weight(runtime.feature(Masks).all())
    groups = [everything[key] for key in by_weight(masks)]
    layers = [edges_of(tied[0], runtime.tree) for tied in groups]
    pruned = regrown = 0
    for tied, edges, kept in zip(groups, layers, policy(layers), strict=True):
        pruned += int((edges.alive & ~kept).count_nonzero())
        regrown += int((kept & ~edges.alive).count_nonzero())
        if tied[0].is_pruned:  # those that come back start at zero
            tied[0].zero_pruned()
        for mask in tied:
            mask.set_alive(kept if mask is tied[0] else kept.clone())
        tied[0].zero_pruned()
    return Outcome(pruned, regrown)


def edges_of(mask: Mask, tree: Tree) -> Edges:
    name, kind = name_of(mask, tree), kind_of(mask.module)
    mask.notice_change()
    if kind is None or not isinstance(mask.weight, nn.Parameter):
        problem = f"the weight of {name} is computed, not a plain parameter"
    elif mask.tensor.shape != mask.weight.shape:
        problem = (
            f"{name} has an {mask.name} of shape {tuple(mask.tensor.shape)}, but a weight of shape "
            f"{tuple(mask.weight.shape)}"
        )
    else:
        input_axes = functools.partial(kind.input_axes, mask.module)
        return Edges(name, mask.alive, mask.magnitude, lambda: _dense_gradient(mask), input_axes)
    raise UsageError(f"{problem}.\nTo go on, {leave_out(tree.name(mask.module))}.")


def _dense_gradient(mask: Mask) -> Tensor | None:
    gradient, distributed = mask.dense_gradient, process_group()
    if not distributed or sharding.is_sharded(mask.weight):
        return None if gradient is None else sharding.whole(gradient)
    # It was kept before the ranks shared their gradients, and all must make the same choice.
    gradient = torch.zeros_like(mask.weight) if gradient is None else gradient
    distributed.all_reduce(gradient)
    return gradient


def by_weight(masks: Iterable[Mask]) -> dict[int, list[Mask]]:
    """Tied layers share a weight, which is pruned and counted once."""
    groups: dict[int, list[Mask]] = {}
    for mask in masks:
        groups.setdefault(id(mask.weight), []).append(mask)
    return groups


def name_of(mask: Mask, tree: Tree) -> str:
    return tree.name(mask.module) + ("" if mask.weight_name == "weight" else f".{mask.weight_name}")
