"""Weights that FSDP has spread over the ranks. For any other tensor, these functions do nothing."""

import sys
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from sra_patch.identity import iterate_modules
from sra_patch.torch_compat import (
    get_forward_hooks,
    get_forward_pre_hooks,
    get_local_shard,
    iterate_fsdp_parameters,
)


def is_sharded(tensor: Any) -> bool:
    return type(tensor).__name__ == "DTensor"


def local(tensor: Tensor) -> Tensor:
    """This rank's part. Reading it needs no other rank, and writing to it changes the weight."""
    return get_local_shard(tensor) if is_sharded(tensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    """Every rank must ask at the same time."""
    return tensor.detach().full_tensor() if is_sharded(tensor) else tensor  # type: ignore[attr-defined]


def layout(tensor: Any) -> tuple[Any, ...]:
    """Where two tensors have the same, so do their parts on each rank."""
    return getattr(tensor, "shape", None), getattr(tensor, "placements", None)


def shard_like(tensor: Tensor, like: Any) -> Tensor:
    """`tensor` is whole and the same on every rank, so each cuts out its own part."""
    if is_sharded(tensor) or not is_sharded(like):
        return tensor
    everywhere = type(like).from_local(tensor, like.device_mesh, run_check=False)
    return everywhere.redistribute(placements=like.placements)


def units(modules: Iterable[nn.Module]) -> list[Any]:
    """The modules that `fully_shard` was called on."""
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", None)
    return [module for module in modules if isinstance(module, kind)] if kind else []


def inner_units(module: nn.Module) -> list[Any]:
    return [unit for unit in units(iterate_modules(module)) if unit is not module]


def remove_hooks(unit: Any) -> None:
    """For a trial call, which must use the gathered weights and leave FSDP's state alone."""
    for hooks in (get_forward_pre_hooks(unit), get_forward_hooks(unit)):
        for key, hook in list(hooks.items()):
            if getattr(hook, "__module__", "").startswith("torch.distributed.fsdp"):
                del hooks[key]


def shard_behind(gathered: Tensor, around: Iterable[nn.Module]) -> Tensor | None:
    """During forward a module holds a gathered copy. This is the parameter that is trained."""
    for unit in units(around):
        for unsharded, shard in iterate_fsdp_parameters(unit):
            if unsharded is gathered:
                return shard
    return None


def is_fsdp1(module: nn.Module) -> bool:
    return any(cls.__name__ == "FullyShardedDataParallel" for cls in type(module).__mro__)
