"""Counting steps without waiting for a GPU to say which of them a gradient scaler skipped."""

import torch
from torch import Tensor

_MOST_UNREAD = 1000


class StepCount:
    """Steps so far. `at_most` is free to read; `exact()` may sync under a fused gradient scaler."""

    def __init__(self, steps: int = 0) -> None:
        self.at_most = steps
        self._at_least = steps
        self._unread_skips: list[Tensor] = []

    def tick(self, skipped: bool | Tensor) -> None:
        if isinstance(skipped, Tensor):
            self._unread_skips.append(skipped.reshape(()).long())
            if len(self._unread_skips) > _MOST_UNREAD:
                self.on_device()
        self.at_most += skipped is not True
        self._at_least += skipped is False

    def on_device(self) -> int | Tensor:
        if not self._unread_skips:
            return self.at_most
        self._unread_skips = [torch.stack(self._unread_skips).sum()]
        return self.at_most - self._unread_skips[0]

    def exact(self) -> int:
        self.at_most, self._unread_skips = int(self.on_device()), []
        self._at_least = self.at_most
        return self.at_most

    def reached(self, step: int) -> bool:
        return self._at_least >= step or (self.at_most >= step and self.exact() >= step)
