"""Pruning from Python, by the same rules as the variables.

Each function covers every layer in `module` that can be pruned, or those that the globs in `target`
pick. It returns how many edges went, and raises ValueError, with nothing changed, on bad input.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import nn

from sra_patch import layer, sharding
from sra_patch.errors import UsageError
from sra_patch.identity import iterate_modules
from sra_patch.pruning import policies, prune
from sra_patch.pruning.layers import mask_name, weight_names
from sra_patch.pruning.loading import Rewinds
from sra_patch.pruning.mask import Mask
from sra_patch.pruning.masks import Masks
from sra_patch.pruning.sparsity import summarise
from sra_patch.pruning.targets import Targets
from sra_patch.runtime import Runtime
from sra_patch.settings import VARIABLES


def prune_by_magnitude(module: nn.Module, threshold: float, *, target: str = "*") -> int:
    """Prune the edges whose magnitude is strictly below `threshold`."""
    return _apply(module, target, policies.by_threshold(_checked("threshold", threshold)))


def prune_by_fraction(
    module: nn.Module, fraction: float, *, scope: str = "layer", target: str = "*"
) -> int:
    """Prune this share of the live edges, the weakest first."""
    policy = policies.by_fraction(_checked("fraction", fraction), _checked("scope", scope))
    return _apply(module, target, policy)


def prune_to_sparsity(
    module: nn.Module,
    sparsity: float,
    *,
    progress: float = 1.0,
    scope: str = "layer",
    target: str = "*",
) -> int:
    """Prune to `sparsity`, or to `sparsity * (1 - (1 - progress) ** 3)` on the way there."""
    if not 0 <= progress <= 1:
        raise UsageError(f"the progress must be from 0 to 1, not {progress}.")
    final = _checked("sparsity", sparsity)
    return _apply(module, target, policies.to_sparsity(final, progress, _checked("scope", scope)))


def prune_by_pattern(module: nn.Module, pattern: str = "2:4", *, target: str = "*") -> int:
    """Keep the N strongest of each M inputs."""
    return _apply(module, target, policies.by_pattern(*_checked("pattern", pattern)))


@contextlib.contextmanager
def dense_gradients(module: nn.Module, *, target: str = "*") -> Iterator[None]:
    """Put it around the forward and backward passes of the step before `regrow(..., "rigl")`."""
    masks = _masks(module, target)
    try:
        for mask in masks:
            mask.dense_gradient = None
            mask.keep_dense_gradient()
        yield
    finally:
        for mask in masks:
            mask.stop_keeping()


def regrow(module: nn.Module, method: str, fraction: float = 0.1, *, target: str = "*") -> int:
    """Swap this share of each layer's live edges for pruned ones, by "rigl" or by "set"."""
    method, fraction = _checked("regrow", method), _checked("regrow_fraction", fraction)
    masks = _masks(module, target)
    if method == "rigl" and all(mask.dense_gradient is None for mask in masks):
        raise UsageError("RigL needs forward and backward inside `with dense_gradients(module):`.")
    seed = max(mask.training.steps.exact() for mask in masks)
    swapped = _apply(module, target, policies.regrow(method, fraction, seed))
    for mask in masks:
        mask.dense_gradient = None
    return swapped


def effective_sparsity(module: nn.Module) -> float:
    """The share of edges that are pruned, among the layers that have a mask; 0 if none has."""
    if Runtime.active:
        Runtime.active.next_forward.announce(None)  # a layer may have grown
    masks = {
        str(id(getattr(each, name))): sharding.whole(mask)
        for each in iterate_modules(module)
        for name in weight_names(each)
        if (mask := getattr(each, mask_name(name), None)) is not None
    }
    counts = {key: (int(mask.count_nonzero()), mask.numel()) for key, mask in masks.items()}
    return float(summarise(counts)["sparsity"])


def _checked(name: str, value: Any) -> Any:
    kind = VARIABLES[f"SRA_PRUNE_{name.upper()}"].kind
    try:
        return kind.parse(value if isinstance(value, str) else repr(float(value)))
    except (ValueError, TypeError):
        raise UsageError(f"the {name} must be {kind.expected}, not {value}.") from None


def _masks(module: nn.Module, target: str) -> list[Mask]:
    if not isinstance(module, nn.Module):
        raise UsageError(f"give an nn.Module, not a {type(module).__name__}.")
    runtime = Runtime.active or Runtime()
    layer.keep_masks(runtime)
    runtime.tree.link_all(module)
    for unit in sharding.units(iterate_modules(module)):
        unit.reshard()
    globs = _checked("target", target)
    if all(glob.startswith("!") for glob in globs):
        globs += ("*",)
    targets = Targets(runtime.tree, globs, ())
    if not (layers := targets.among(iterate_modules(module))) or targets.unmatched():
        unmatched = " or ".join(targets.unmatched() or globs)
        raise UsageError(
            f"no layer of {type(module).__name__} that can be pruned matches {unmatched}."
        )
    return [mask for each in layers for mask in runtime.feature(Masks).attach(each)]


def _apply(module: nn.Module, target: str, policy: policies.Policy) -> int:
    masks = _masks(module, target)
    assert Runtime.active
    pruned = prune.apply(Runtime.active, masks, policy).pruned
    Runtime.active.feature(Rewinds).stay(masks)
    return pruned
