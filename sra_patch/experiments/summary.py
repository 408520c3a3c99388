"""Mean and spread over an arm's seeds."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sra_patch.experiments.curve import shared_counts
from sra_patch.experiments.run import Run
from sra_patch.experiments.statistics import mean_and_variance
from sra_patch.experiments.table import number


class Spread(NamedTuple):
    """A mean and a sample standard deviation over `n` seeds. One seed has no `std`."""

    mean: float
    std: float | None
    n: int

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread | None":
        known = [value for value in values if value is not None]
        if not known:
            return None
        if len(known) == 1:
            return cls(known[0], None, 1)
        mean, variance = mean_and_variance(known)
        return cls(mean, math.sqrt(variance), len(known))

    def __str__(self) -> str:
        shown = self.std is not None and math.isfinite(self.std)
        return number(self.mean) + (f" ± {number(self.std)}" if shown else "")


@dataclass
class ArmSummary:
    """One arm over its seeds. `runs` are those that have evaluations: at least one."""

    name: str
    runs: list[Run]

    @property
    def label(self) -> str:
        """What was measured. Seeds that measured different things have no mean to compare."""
        return " and ".join(sorted({run.curve.label for run in self.runs}))

    @property
    def evaluations(self) -> int:
        """The last evaluation that every seed reached."""
        return min(len(run.curve) for run in self.runs)

    @property
    def status(self) -> str:
        counts = Counter(run.verdict.status for run in self.runs)
        return ", ".join(f"{count} {status}" for status, count in counts.items())

    @property
    def best(self) -> Spread | None:
        return Spread.of(run.best for run in self.runs)

    @property
    def best_fde(self) -> Spread | None:
        return Spread.of(run.best_fde for run in self.runs)

    @property
    def sparsity(self) -> Spread | None:
        return Spread.of(run.sparsity for run in self.runs)

    @property
    def final(self) -> Spread:
        """At the last point of training that every seed reached."""
        shared = last_shared(self.runs)
        places = shared.places if shared else [-1] * len(self.runs)
        spread = Spread.of(run.curve.values[n] for run, n in zip(self.runs, places, strict=True))
        assert spread
        return spread


class SharedPoint(NamedTuple):
    """A point of training, and its place in each of some runs' curves."""

    name: str | None
    places: list[int]


def last_shared(runs: list[Run]) -> SharedPoint | None:
    """By step or epoch where all the runs give it, and otherwise by the count of evaluations."""
    if (counts := shared_counts([run.curve for run in runs])) is None:
        return SharedPoint(None, [min(len(run.curve) for run in runs) - 1] * len(runs))
    unit, numbers = counts
    places = [{number: place for place, number in enumerate(each)} for each in numbers]
    if not (shared := set.intersection(*map(set, places))):
        return None
    return SharedPoint(f"{unit} {max(shared)}", [each[max(shared)] for each in places])


def summarise(runs: list[Run]) -> dict[str, ArmSummary]:
    arms: dict[str, ArmSummary] = {}
    for run in runs:
        if run.curve:
            arms.setdefault(run.arm, ArmSummary(run.arm, [])).runs.append(run)
    return arms
