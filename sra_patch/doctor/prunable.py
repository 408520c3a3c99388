"""What a pruning would take of the script's models."""

from typing import Any

from sra_patch.pruning.census import weight_matrices
from sra_patch.pruning.layers import kind_of, weight_names
from sra_patch.pruning.targets import Targets, group_by_model
from sra_patch.runtime import Runtime


def describe(runtime: Runtime) -> list[dict[str, Any]]:
    """The layers of SRA_PRUNE_TARGET, or of '*' if its default matches none. No EMA copies."""
    settings, tree, modules = runtime.settings, runtime.tree, runtime.tree.modules()
    trained = runtime.get_trained_ids()
    globs = settings.prune_target
    if not globs and not Targets(tree, globs, settings.target).among(modules):
        globs = ("*",)
    layers = [
        layer
        for layer in Targets(tree, globs, settings.target).among(modules)
        if not trained or not trained.isdisjoint(map(id, layer.parameters()))
    ]
    groups, found = group_by_model(layers, lambda layer: layer, runtime), []
    for model, layers in groups:
        weights = [getattr(layer, name) for layer in layers for name in weight_names(layer)]
        taken, matrices = {id(x): x.numel() for x in weights}, weight_matrices(model)
        found.append(
            {
                "model": tree.name(model),
                "target": ",".join(globs) or None,
                "layers": {tree.name(each): kind_of(each).name for each in layers},  # type: ignore[union-attr]
                "edges": sum(taken.values()),
                "model_weights": sum(x.numel() for x in matrices.values()),
                "left_dense": [name for name, x in matrices.items() if id(x) not in taken],
            }
        )
    return found
