"""The rule that calls a curve stable, rising or diverged."""

import math
from typing import NamedTuple

from sra_patch.experiments.curve import Curve

NEAR = 0.05
FAR = 0.15
RULE = (
    f"A run has diverged at the first of two evaluations in a row that are over {FAR:.0%} worse"
    f" than its best before them, unless it later comes back within {NEAR:.0%}; NaN or infinity"
    f" always counts. Otherwise it is rising if its last evaluation is over {NEAR:.0%} worse than"
    " its best, and stable if not."
)


class Verdict(NamedTuple):
    """A curve's status by the rule. Evaluations are counted from 1."""

    status: str
    diverged_at: int | None
    best_eval: int | None

    def __str__(self) -> str:
        return f"diverged at {self.diverged_at}" if self.diverged_at else self.status


def judge(curve: Curve) -> Verdict:
    best, best_eval, diverged_at = math.inf, None, None
    status, was_far, saw_nan = "no evaluations", False, False
    sign = curve.metric.sign
    for number, value in enumerate(curve.values, 1):
        finite = math.isfinite(value) and (not curve.fde or math.isfinite(curve.fde[number - 1]))
        if finite and sign * value < best:
            best, best_eval = sign * value, number
        excess = sign * value - best
        far = not finite or excess > FAR * abs(best)
        near = not far and excess <= NEAR * abs(best)
        saw_nan = saw_nan or not finite
        if diverged_at is None and far and (was_far or saw_nan):
            diverged_at = number - 1 if was_far else number
        elif near and not saw_nan:
            diverged_at = None
        was_far = far
        status = "stable" if near else "rising"
    return Verdict("diverged" if diverged_at else status, diverged_at, best_eval)
