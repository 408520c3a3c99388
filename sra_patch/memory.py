"""Knowing a tensor again: by the memory that it lies in, or by a sample of its values."""

import torch
from torch import Tensor

from sra_patch import sharding
from sra_patch.torch_compat import get_storage_id


def address_of(tensor: Tensor) -> int:
    """The same for all views of one tensor."""
    try:
        return get_storage_id(sharding.local(tensor))
    except (RuntimeError, NotImplementedError):  # sparse, or a wrapper
        return id(tensor)


def share_memory(first: Tensor, second: Tensor) -> bool:
    return address_of(first) == address_of(second)


def spread_sample(weight: Tensor) -> Tensor:
    """Some values from all over a weight: enough to see that it was written to."""
    flat = sharding.local(weight).detach().flatten()
    return flat[:: len(flat) // 61 | 1].to(torch.float32, copy=True)
