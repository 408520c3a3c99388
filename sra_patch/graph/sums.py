"""The ways in which torch can write `orig + res`, and running one of them under our limits."""

from types import FrameType
from typing import Any

import torch
from torch import Tensor

from sra_patch.maths.cap import Limits, ResidualStats, capped_sum, norms


def operations(names: str) -> set[Any]:
    """The functions and tensor methods of these names."""
    owners = (torch, Tensor)
    found = (getattr(owner, name, None) for name in names.split() for owner in owners)
    return {each for each in found if callable(each)}


ADDITIONS = operations("add add_ __add__ __radd__ __iadd__")
# These add something to their first operand, so with zeros in its place they give the residual.
_ACCUMULATIONS = "sub subtract addcmul addcdiv addmm baddbmm index_add scatter_add"
_IN_PLACE = operations("add_ __iadd__ __isub__ " + _ACCUMULATIONS.replace(" ", "_ ") + "_")
ALL = ADDITIONS | _IN_PLACE | operations(_ACCUMULATIONS + " __sub__")


def other_operand(
    func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], res_first: bool
) -> Tensor | None:
    """The tensor that the residual is added to, unscaled."""
    if res_first:
        is_plain = func in ADDITIONS and len(args) == 2 and "alpha" not in kwargs
        other = args[1] if is_plain else None
    else:
        other = None if "beta" in kwargs else args[0]
    return other if isinstance(other, Tensor) and other.ndim else None


class Adder:
    """Runs the sums of one call, and keeps what it measured. With no limits it only measures."""

    def __init__(
        self, limits: Limits | None, both_norms: bool, res_norm: bool, traced: bool
    ) -> None:
        self._limits, self._both_norms, self._res_norm = limits, both_norms, res_norm
        self.traced = traced
        self.stats: list[ResidualStats] = []

    def add(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], res_first: bool) -> Any:
        limits = self._limits
        target = args[0] if func in _IN_PLACE else kwargs.get("out")
        first: Tensor = args[0]
        if target is first and limits is not None:
            first = first.clone()  # backward needs it as it was
        if res_first:
            orig, res = args[1], first
        elif func in ADDITIONS and len(args) == 2 and "alpha" not in kwargs:
            orig, res = first, args[1]
        else:
            options = {name: value for name, value in kwargs.items() if name != "out"}
            orig, res = first, func(torch.zeros_like(first), *args[1:], **options)
        if limits is None:
            self._measure(orig, res, 1.0)
            return func(*args, **kwargs)
        if isinstance(limits.scale, Tensor):  # the next step changes it in place
            limits = limits._replace(scale=limits.scale.to(res.device, copy=True))
        if limits.relative or limits.absolute:
            out, stats = capped_sum(orig, res, limits, self.traced)
            if self._both_norms and stats.orig_norm is None:
                stats = stats._replace(orig_norm=norms(orig.detach(), self.traced))
            self.stats.append(stats)
        else:
            self._measure(orig, res, limits.scale)
            out = orig + res * limits.scale
        return out if target is None else target.copy_(out)

    def _measure(self, orig: Tensor, res: Tensor, scale: float | Tensor) -> None:
        if self._both_norms or self._res_norm:
            orig_norm = norms(orig.detach(), self.traced) if self._both_norms else None
            self.stats.append(
                ResidualStats(norms(res.detach(), self.traced), orig_norm, scale, scale)
            )


class Lines:
    """The additions in the host's source that the residual has met, and whether each is the sum."""

    def __init__(self) -> None:
        self._verdicts: dict[tuple[Any, ...], bool | None] = {}
        # The latest that was not the sum.
        self.last_other = ""

    def note(self, frame: FrameType, func: Any, res_first: bool, is_sum: bool) -> None:
        key = frame.f_code, frame.f_lineno, func, res_first
        if not is_sum:
            self.last_other = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        self._verdicts[key] = is_sum if self._verdicts.get(key, is_sum) is is_sum else None

    def is_sum(self, frame: FrameType, func: Any, res_first: bool) -> bool | None:
        """None for a line that no call has met, or that has been both."""
        return self._verdicts.get((frame.f_code, frame.f_lineno, func, res_first))

    def may_be_sum(self, func: Any) -> bool:
        return func in ADDITIONS or any(key[2] is func for key in self._verdicts)
