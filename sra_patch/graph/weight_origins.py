"""Telling weights that an initialiser made from those that were loaded, by any means."""

import collections
import weakref
from typing import Any

import torch
from torch import Tensor, nn

from sra_patch import sharding
from sra_patch.memory import spread_sample

_MOST_KEPT = 4096


class WeightOrigins:
    """What initialisers have made, and which parameters were loaded or got a starting value."""

    def __init__(self) -> None:
        # Samples of what initialisers have made, by number of elements.
        self._made: dict[int, collections.deque[Tensor]] = collections.defaultdict(
            lambda: collections.deque(maxlen=_MOST_KEPT)
        )
        self._loaded: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._written: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

    def note_made(self, tensor: Tensor) -> None:
        if _is_real(tensor) and 2 <= tensor.ndim <= 4 and tensor.numel():
            self._made[tensor.numel()].append(spread_sample(tensor))

    def note_loaded(self, parameter: Tensor) -> None:
        self._loaded[id(parameter)] = parameter

    def note_load(self, parameter: Tensor, given: Any) -> None:
        """Loading the values that it already has says nothing."""
        given, held = sharding.local(given), sharding.local(parameter)
        if _is_real(given) and _is_real(held) and not _same_sample(given, held):
            self.note_loaded(parameter)

    def note_starting_value(self, parameter: Tensor) -> None:
        self._written[id(parameter)] = parameter

    def forget(self, parameter: Tensor) -> None:
        self._loaded.pop(id(parameter), None)
        self._written.pop(id(parameter), None)

    def was_loaded(self, parameter: Tensor) -> bool:
        return id(parameter) in self._loaded

    def is_initial(self, parameter: Tensor) -> bool:
        """Whether it is constant, or an initialiser's work that was at most scaled and shifted."""
        if self.was_loaded(parameter):
            return False
        tensor = sharding.local(parameter)
        if tensor.is_meta or not (tensor != tensor.flatten()[:1]).any() or tensor.isnan().all():
            return True
        made = self._made.get(tensor.numel())
        if not made or id(parameter) in self._written:
            return False
        rows = torch.stack([each.cpu() for each in (spread_sample(tensor), *made)]).double()
        rows = nn.functional.normalize(rows - rows.mean(1, keepdim=True), dim=1, eps=1e-300)
        tolerance = 8 * max(torch.finfo(tensor.dtype).eps, 1e-6)
        return bool(((rows[1:] - rows[0]).norm(dim=1) < tolerance).any())


def _is_real(tensor: Any) -> bool:
    plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return plain and tensor.is_floating_point() and not tensor.is_meta


def _same_sample(given: Tensor, parameter: Tensor) -> bool:
    return given.shape == parameter.shape and spread_sample(given).cpu().equal(
        spread_sample(parameter).cpu()
    )
