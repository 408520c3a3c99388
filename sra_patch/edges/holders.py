"""Arguments that hold the scenes: a batch vector, a ptr, seq_start_end, or a list of sizes."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from sra_patch.torch_compat import get_version

VECTOR, PTR, BOUNDS, SIZES = "a batch vector", "a ptr", "seq_start_end", "a list of sizes"
_READ: Any = WeakIdKeyDictionary()


def is_count(value: Any) -> bool:
    return type(value) is int or type(value).__name__ in ("int64", "int32")  # numpy's


def is_whole_numbers(value: Any) -> bool:
    """Whether it is a tensor, an array or a list of whole numbers, or of pairs of them."""
    if isinstance(value, (list, tuple)):
        first = value[0] if value else None
        first = first[0] if isinstance(first, (list, tuple)) and len(first) == 2 else first
        return is_count(first)
    is_integer = "int" in str(getattr(value, "dtype", ""))
    return is_integer and (value.ndim == 1 or (value.ndim == 2 and value.shape[1] == 2))


def form_of(value: Any, total: int) -> str | None:
    """How `value` gives scenes of `total` agents, if it does."""
    forms = [form for form in (PTR, BOUNDS, VECTOR, SIZES) if read(value, form, total)]
    # All ones are lone agents, since a batch vector counts from 0.
    return SIZES if forms == [VECTOR, SIZES] and min(value) > 0 else next(iter(forms), None)


def read(value: Any, form: str, total: int | None) -> tuple[list[int], Tensor | None] | None:
    """The scenes' sizes, and the rows in scene order if they are not; None if it is not `form`."""
    if not is_whole_numbers(value) or (form == VECTOR and len(value) != total):
        return None
    if form == SIZES and isinstance(value, list) and is_count(value[0]):  # no need of a tensor
        return (
            ([*map(int, value)], None) if total in (None, sum(value)) and min(value) >= 0 else None
        )
    try:
        numbers = on_cpu(torch.as_tensor(value))
    except (TypeError, ValueError):
        return None
    if numbers.ndim != (2 if form == BOUNDS else 1):
        return None
    if form == VECTOR:
        order = None if (numbers[1:] >= numbers[:-1]).all() else numbers.argsort(stable=True)
        in_order = numbers if order is None else numbers[order]
        return in_order.unique_consecutive(return_counts=True)[1].tolist(), order
    given = numbers.tolist()
    if form == BOUNDS:
        sizes = [end - start for start, end in given]
    else:
        sizes = (
            given if form == SIZES else [end - start for start, end in itertools.pairwise(given)]
        )
    is_whole = total in (None, sum(sizes)) and min(sizes, default=0) >= 0
    return (sizes, None) if is_whole and _listed(sizes, form) == given else None


def on_cpu(numbers: Tensor) -> Tensor:
    """Reading them makes a GPU wait, so each tensor is read once, however many calls get it."""
    if numbers.is_cpu:
        return numbers
    version = None if numbers.is_inference() else get_version(numbers)
    if version is None or _READ.get(numbers, (None,))[0] != version:
        _READ[numbers] = version, numbers.cpu()
    return _READ[numbers][1]


def write(sizes: Sequence[int], form: str, like: Any) -> Any:
    """Scenes of these sizes, in the form and type of `like`."""
    numbers = _listed(sizes, form)
    if isinstance(like, Tensor):
        return torch.tensor(numbers, device="cpu").to(like, non_blocking=True)
    if isinstance(like, (list, tuple)):
        return type(like)(map(type(like[0]), numbers) if form == BOUNDS else numbers)
    return torch.tensor(numbers, device="cpu").numpy().astype(like.dtype)


def _listed(sizes: Sequence[int], form: str) -> list[Any]:
    if form == SIZES:
        return list(sizes)
    ptr = [0, *itertools.accumulate(sizes)]
    if form == BOUNDS:
        return list(map(list, itertools.pairwise(ptr)))
    return ptr
