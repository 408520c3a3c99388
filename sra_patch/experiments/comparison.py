"""Whether an arm is better or worse than the baseline."""

import math
from typing import NamedTuple

from sra_patch.experiments import statistics
from sra_patch.experiments.run import Run
from sra_patch.experiments.summary import ArmSummary, Spread, last_shared

RULE = (
    "An arm is better or worse only if the 95% interval of its difference leaves out 0. The "
    "interval is paired by seed where both arms have the same seeds, and Welch's otherwise."
)
# Two runs count as one if this many numbers agree. Fewer may do so by chance, as logs round them.
_NUMBERS_THAT_MEAN_A_REPEAT = 4


class Comparison(NamedTuple):
    """One arm against the baseline. `evaluation` counts the arm's own, from 1."""

    baseline: str
    evaluation: int
    value: Spread
    baseline_value: Spread
    difference: float
    verdict: str
    # Such as "step 1200", where the runs say how far they had trained.
    at: str | None
    interval: list[float] | None = None
    test: str | None = None
    seeds_needed: int | None = None


def compare(arm: ArmSummary, baseline: ArmSummary) -> Comparison | str:
    """At the last point of training that all seeds of both share, or why there is none."""
    runs = arm.runs + baseline.runs
    if len({run.curve.label for run in runs}) > 1:
        return f"it has {arm.label}, against {baseline.label}"
    if (shared := last_shared(runs)) is None:
        return "the runs were never evaluated at the same step of training"
    values = {id(run): run.curve.values[n] for run, n in zip(runs, shared.places, strict=True)}
    ours, theirs = (
        [(run.seed, values[id(run)]) for run in _without_repeats(each.runs)]
        for each in (arm, baseline)
    )
    value, baseline_value = (Spread.of(x for _, x in each) for each in (ours, theirs))
    assert value and baseline_value
    difference = value.mean - baseline_value.mean
    found = Comparison(
        baseline.name, shared.places[0] + 1, value, baseline_value, difference, "", shared.name
    )
    if not math.isfinite(difference):
        return found._replace(verdict="not finite")
    if min(len(arm.runs), len(baseline.runs)) < 2:
        return found._replace(verdict="needs more seeds")
    test, interval = _interval(ours, theirs)
    if interval is None:
        return found._replace(verdict="no evidence: identical runs")
    found = found._replace(interval=[interval.low, interval.high], test=test)
    if interval.low <= 0 <= interval.high:
        needed = interval.seeds_needed and max(interval.seeds_needed, len(ours) + 1)
        return found._replace(verdict="no clear difference", seeds_needed=needed)
    is_better = arm.runs[0].curve.metric.sign * difference < 0
    return found._replace(verdict="better" if is_better else "worse")


def _interval(
    ours: list[tuple[int | None, float]], theirs: list[tuple[int | None, float]]
) -> tuple[str, statistics.Interval | None]:
    if min(len(ours), len(theirs)) < 2:
        return "", None
    unpaired = statistics.welch(*([x for _, x in each] for each in (ours, theirs)))
    by_seed, their_seeds = dict(ours), dict(theirs)
    is_matched = by_seed.keys() == their_seeds.keys() and len(ours) == len(theirs) == len(by_seed)
    if unpaired is None or not is_matched or None in by_seed:
        return "Welch", unpaired
    if by_seed == their_seeds:
        return "", None
    paired = statistics.paired([*by_seed.values()], [their_seeds[seed] for seed in by_seed])
    return ("paired", paired) if paired else ("Welch", unpaired)


def _without_repeats(runs: list[Run]) -> list[Run]:
    """A script that ignores its seed gives one run several times."""
    distinct: dict[object, Run] = {}
    for run in runs:
        numbers = (*run.curve.values, *run.curve.fde)
        is_telling = len(numbers) >= _NUMBERS_THAT_MEAN_A_REPEAT
        distinct.setdefault(numbers if is_telling else id(run), run)
    return list(distinct.values())
