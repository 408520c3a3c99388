"""A run's evaluations, and telling apart the runs that share one log."""

import itertools
from array import array
from dataclasses import dataclass, field

from sra_patch.experiments.metric import Metric

# The metric that runs are judged by. Others are JADE_min, ADE_avg and JADE_avg.
MAIN = "ADE_min"


@dataclass(slots=True)
class Evaluation:
    """The lines that a host prints for one evaluation."""

    # By metric and horizon: the value, and its FDE if it has one.
    scores: dict[tuple[str, float], tuple[float, ...]] = field(default_factory=dict)
    # How far training had come, if the log or the run record says so.
    step: int | None = None
    epoch: int | None = None
    # Whether a known opening line, or the log's own first line, came since the last evaluation.
    follows_start: bool = False
    follows_first_line: bool = False

    @property
    def count(self) -> tuple[str, int] | None:
        if self.step is not None:
            return "step", self.step
        return None if self.epoch is None else ("epoch", self.epoch)


@dataclass
class Curve:
    """One value for each evaluation. `fde` and `evaluations` are as long as `values`, or empty."""

    metric: Metric
    values: "array[float]" = field(default_factory=lambda: array("d"))
    fde: "array[float]" = field(default_factory=lambda: array("d"))
    horizon: float = 0.0
    evaluations: list[Evaluation] = field(default_factory=list, repr=False)

    @classmethod
    def of(cls, metric: Metric, evaluations: list[Evaluation]) -> "Curve":
        """At the longest horizon. An evaluation that lacks that horizon is left out."""
        keys = {key for each in evaluations for key in each.scores if key[0] == MAIN}
        key = max(keys, default=(MAIN, 0.0))
        curve = cls(metric, horizon=key[1], evaluations=[e for e in evaluations if key in e.scores])
        for each in curve.evaluations:
            curve.values.append(each.scores[key][0])
            curve.fde.extend(each.scores[key][1:])
        return curve

    def __len__(self) -> int:
        return len(self.values)

    @property
    def label(self) -> str:
        return self.metric.label + (f" at {self.horizon:g} s" if self.horizon else "")


def shared_counts(curves: list[Curve]) -> tuple[str, list[list[int]]] | None:
    """The unit, and each curve's step or epoch at each evaluation, if all give it in one unit."""
    units: set[str] = set()
    numbers = []
    for curve in curves:
        counts = [count for each in curve.evaluations if (count := each.count)]
        # A number that never changes, as in "sampling step 10", says nothing of training.
        if len(counts) < len(curve) or (len(counts) > 1 and len(set(counts)) == 1):
            return None
        units.update(unit for unit, _ in counts)
        numbers.append([number for _, number in counts])
    return (units.pop(), numbers) if len(units) == 1 else None


def drop_steps_within_epochs(evaluations: list[Evaluation]) -> None:
    """A step that starts again with each epoch, as in "epoch 3, iter 50/100", counts batches."""
    for earlier, later in itertools.pairwise(evaluations):
        if earlier.epoch is None or later.epoch is None:
            continue
        if earlier.step is None or later.step is None:
            continue
        if later.epoch > earlier.epoch and later.step <= earlier.step:
            for each in evaluations:
                each.step = None
            return


def split_into_runs(evaluations: list[Evaluation]) -> list[list[Evaluation]]:
    """Some hosts append to their log, so it may hold several runs, and resumed ones."""
    # The log's first line marks a new run, unless the host prints it before every evaluation.
    first_line_marks_a_start = not all(each.follows_first_line for each in evaluations[1:])
    runs = [evaluations[:1]]
    for each in evaluations[1:]:
        has_started = each.follows_start or (first_line_marks_a_start and each.follows_first_line)
        since_first, since_last = _progress(runs[-1][0], each), _progress(runs[-1][-1], each)
        if since_first is None or since_last is None:
            goes_back, is_new = False, has_started
        else:
            goes_back = since_last < 0 or (has_started and since_last == 0)
            is_new = goes_back and since_first <= 0
        if is_new:
            runs.append([each])
        elif goes_back:
            runs[-1] = resumed(runs[-1], [each])
        else:
            runs[-1].append(each)
    return runs


def resumed(earlier: list[Evaluation], later: list[Evaluation]) -> list[Evaluation]:
    """`later` replaces the evaluations that came after the checkpoint that it resumed from."""
    if not later:
        return earlier
    kept = [each for each in earlier if (gap := _progress(each, later[0])) is None or gap > 0]
    return kept + later


def _progress(earlier: Evaluation, later: Evaluation) -> int | None:
    """The steps or epochs between two evaluations, if they count in one unit."""
    start, end = earlier.count, later.count
    return end[1] - start[1] if start and end and start[0] == end[0] else None
