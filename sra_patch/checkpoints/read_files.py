"""The checkpoints that a host has read, for a loader that leaves our keys behind."""

import collections
from typing import Any

import torch
from torch import Tensor

from sra_patch.checkpoints import keys
from sra_patch.checkpoints.keys import SavedPruning, SavedSettings
from sra_patch.errors import UsageError
from sra_patch.pruning.edge_mask import EdgeMask
from sra_patch.pruning.layers import MASK
from sra_patch.settings import Settings

_MOST_KEPT = 256


class ReadFiles:
    """Recognises a loaded graph by its out_proj weight, and a pruned layer by its zeros."""

    def __init__(self) -> None:
        self._projections: collections.deque[tuple[Tensor, SavedSettings | None]]
        self._projections = collections.deque(maxlen=_MOST_KEPT)
        self._masks: dict[tuple[Any, ...], SavedPruning] = {}
        # By the mask's key. A mask and its progress may come in different shards of a checkpoint.
        self._progress: dict[str, SavedPruning] = {}
        self._patterns: dict[str, tuple[Any, ...] | None] = {}

    def note(self, state_dict: dict[str, Any], every_graph: bool) -> bool:
        """Returns whether it holds a graph to look out for."""
        found = keys.read(state_dict)
        graphs = {at: saved for at, saved in found.items() if isinstance(saved, SavedSettings)}
        self._progress |= {at: each for at, each in found.items() if isinstance(each, SavedPruning)}
        for key in [key for key in state_dict if str(key).endswith(MASK)]:
            self._patterns[key] = _zero_pattern(state_dict[key])
        for key in self._progress.keys() & self._patterns.keys():
            saved, pattern = self._progress.pop(key), self._patterns.pop(key)
            if pattern:
                self._masks[pattern] = saved
        if not (graphs or every_graph):
            return False
        has_graph = False
        for key, weight in state_dict.items():
            if "out_proj" in str(key) and _is_matrix(weight):
                settings = next((s for at, s in graphs.items() if key.startswith(at)), None)
                if settings or every_graph:
                    self._projections.append((weight.detach().to("cpu", copy=True), settings))
                    has_graph = True
        return has_graph

    def source_of(self, weight: Tensor | None) -> tuple[bool, SavedSettings | None]:
        """Whether a file held this out_proj weight, and with which settings."""
        if weight is None or not (self._projections and _is_matrix(weight)):
            return False, None
        ours = weight.detach().cpu()
        if not ours.any():  # an all-zero weight cannot identify a checkpoint
            return False, None
        for theirs, settings in reversed(self._projections):
            if theirs.shape == ours.shape and theirs.to(ours.dtype).equal(ours):
                return True, settings
        return False, None

    def could_stop(self, settings: Settings) -> bool:
        """Whether some file was trained with a variable that `settings` leaves unset."""
        try:
            for _, saved in self._projections:
                if saved:
                    keys.compare(saved, settings)
        except UsageError:
            return True
        return False

    @property
    def has_masks(self) -> bool:
        return bool(self._masks)

    def pruning_of(self, weight: Tensor) -> SavedPruning | None:
        return self._masks.get(_zero_pattern(weight) or ())

    def forget_masks(self) -> None:
        self._masks, self._progress, self._patterns = {}, {}, {}


def _is_matrix(value: Any) -> bool:
    is_plain = (
        type(value) in (Tensor, torch.nn.Parameter, EdgeMask) and value.layout == torch.strided
    )
    return is_plain and value.ndim >= 2 and not value.is_meta


def _zero_pattern(tensor: Any) -> tuple[Any, ...] | None:
    """A digest of where a mask, or the weight under it, is zero."""
    if not _is_matrix(tensor):
        return None
    places = (tensor.detach() == 0).flatten().nonzero()
    if not 0 < len(places) < tensor.numel():
        return None
    return tensor.shape, len(places), int(places.sum()), int((places * places).sum())
