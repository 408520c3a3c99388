"""Counting a model's live edges and its real zeros."""

from typing import Any

from torch import nn

from sra_patch import sharding
from sra_patch.identity import iterate_modules
from sra_patch.pruning.layers import GATES
from sra_patch.pruning.mask import masks_of
from sra_patch.pruning.prune import by_weight, name_of
from sra_patch.pruning.sparsity import summarise
from sra_patch.tree import Tree


def weight_matrices(model: nn.Module) -> dict[str, nn.Parameter]:
    """Its parameters of two or more axes. A graph layer's gates count as part of its weight."""
    return {
        name: parameter
        for name, parameter in model.named_parameters()
        if not nn.parameter.is_lazy(parameter) and not parameter.is_meta
        if parameter.ndim >= 2 and name.rpartition(".")[2] not in GATES
    }


def census(model: nn.Module, tree: Tree) -> dict[str, Any]:
    groups = by_weight(mask for module in iterate_modules(model) for mask in masks_of(module))
    counts = {key: int(mask.alive.count_nonzero()) for key, (mask, *_) in groups.items()}
    layers = {
        name_of(mask, tree): (counts[key], mask.weight.numel())
        for key, (mask, *_) in groups.items()
        if mask.training.has_optimizer or counts[key] < mask.weight.numel()
    }
    matrices = weight_matrices(model)
    total = sum(each.numel() for each in matrices.values())
    zeros = total - sum(int(sharding.whole(x).count_nonzero()) for x in matrices.values())
    dense = [name for name, x in matrices.items() if counts.get(id(x), x.numel()) == x.numel()]
    return summarise(layers) | {
        "model": tree.name(model),
        "model_weights": total,
        "model_zeros": zeros / max(total, 1),
        "left_dense": sorted(dense, key=lambda name: -matrices[name].numel()),
    }
