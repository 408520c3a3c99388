"""A difference between two arms with its 95% interval, by Student's t."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

# (z at 97.5% + z at 80%)², for a test at 5% that finds a true difference four times in five.
_POWER_FACTOR = 7.85


class Interval(NamedTuple):
    """A 95% interval, and about how many seeds would settle a true difference of this size."""

    low: float
    high: float
    seeds_needed: int | None


def mean_and_variance(values: Sequence[float]) -> tuple[float, float]:
    """A variance that is only rounding is 0. The stdlib's would raise on NaN and infinity."""
    mean = sum(values) / len(values)
    deviation = math.hypot(*(value - mean for value in values))
    is_rounding = deviation <= 1e-11 * abs(mean)
    return mean, 0.0 if is_rounding else deviation * deviation / (len(values) - 1)


def paired(ours: Sequence[float], theirs: Sequence[float]) -> Interval | None:
    """None where the differences do not vary, and so say nothing of chance."""
    difference, variance = mean_and_variance([a - b for a, b in zip(ours, theirs, strict=True)])
    if not 1e-22 * max(each * each for each in ours) < variance < math.inf:
        return None
    return _interval(difference, variance / len(ours), len(ours) - 1, variance)


def welch(ours: Sequence[float], theirs: Sequence[float]) -> Interval | None:
    (mean, variance), (their_mean, their_variance) = map(mean_and_variance, (ours, theirs))
    if not (0 < variance < math.inf and 0 < their_variance < math.inf):
        return None
    squared_error = variance / len(ours) + their_variance / len(theirs)
    share = variance / len(ours) / squared_error
    freedom = 1 / (share**2 / (len(ours) - 1) + (1 - share) ** 2 / (len(theirs) - 1))
    return _interval(mean - their_mean, squared_error, freedom, variance + their_variance)


def _interval(difference: float, squared_error: float, freedom: float, variance: float) -> Interval:
    margin = _critical_t(freedom) * math.sqrt(squared_error)
    seeds = _POWER_FACTOR * variance / (difference * difference or math.nan) + 2
    return Interval(
        difference - margin, difference + margin, math.ceil(seeds) if seeds < math.inf else None
    )


@functools.lru_cache(1024)
def _critical_t(freedom: float) -> float:
    """The t that |T| exceeds with probability 5%, by Newton's method from below."""
    from mpmath import fp  # slow to import, and only needed with several seeds

    t, log_beta = 1.95, math.lgamma(freedom / 2) + math.lgamma(0.5) - math.lgamma(freedom / 2 + 0.5)
    while True:
        share = t * t / (freedom + t * t)
        inside = fp.betainc(0.5, freedom / 2, 0, share) / math.exp(log_beta)
        density = 2 * math.exp(-log_beta) * (1 - share) ** (freedom / 2 + 0.5) / math.sqrt(freedom)
        step = (0.95 - inside) / density
        t += step
        if abs(step) < 1e-9 * t:
            return float(t)
