"""Repair, cap and prune the graph of an unmodified PyTorch training script."""

# Start-up imports this file, so it imports nothing: not even typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from sra_patch.pruning_api import (
        dense_gradients,
        effective_sparsity,
        prune_by_fraction,
        prune_by_magnitude,
        prune_by_pattern,
        prune_to_sparsity,
        regrow,
    )
    from sra_patch.startup import activate, deactivate

__version__ = "0.3.0"
__all__ = [
    "activate",
    "deactivate",
    "dense_gradients",
    "effective_sparsity",
    "prune_by_fraction",
    "prune_by_magnitude",
    "prune_by_pattern",
    "prune_to_sparsity",
    "regrow",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'sra_patch' has no attribute {name!r}")
    from importlib import import_module

    home = "sra_patch.startup" if name.endswith("activate") else "sra_patch.pruning_api"
    return getattr(import_module(home), name)
