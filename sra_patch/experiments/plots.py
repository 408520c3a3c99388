"""A report's plots. Each is there only if some run has its data."""

import colorsys
import math

from sra_patch.experiments.curve import shared_counts
from sra_patch.experiments.drawing import Plot, Point, Series
from sra_patch.experiments.run import RATIOS, Run
from sra_patch.experiments.summary import ArmSummary

_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d62728",
    "#9467bd",
    "#222222",
    "#56b4e9",
    "#8c564b",
    "#e377c2",
    "#a0a010",
)
# For each plot: the kind of its ratios, what they were measured in, and what its x axis counts.
_RATIO_PLOTS = {
    "ratio_training": ("train", "training", "training step"),
    "ratio_sampling": ("sample", "sampling", "training step"),
    "ratio_by_sampling_step": ("last pass", "the last evaluation", "sampling step"),
}


def make_plots(runs: list[Run], arms: dict[str, ArmSummary]) -> dict[str, Plot]:
    colours = {
        arm: _colour(index) for index, arm in enumerate(dict.fromkeys(run.arm for run in runs))
    }
    label = " and ".join(dict.fromkeys(arm.label for arm in arms.values()))
    plots = {"curves": _curves([run for run in runs if run.curve], colours, label)}
    plots |= {name: _ratios(runs, colours, *what) for name, what in _RATIO_PLOTS.items()}
    plots["sparsity"] = _sparsity(arms, colours, label)
    return {name: plot for name, plot in plots.items() if plot.series}


def _colour(index: int) -> str:
    if index < len(_COLOURS):
        return _COLOURS[index]
    hue = index * 0.38 % 1  # the golden angle keeps neighbours far apart
    return "#" + "".join(f"{int(255 * x):02x}" for x in colorsys.hls_to_rgb(hue, 0.45, 0.6))


def _curves(runs: list[Run], colours: dict[str, str], label: str) -> Plot:
    by_evaluation = [list(range(1, len(run.curve) + 1)) for run in runs]
    unit, counts = shared_counts([run.curve for run in runs]) or ("evaluation", by_evaluation)
    series = [
        Series(
            run.arm,
            colours[run.arm],
            list(zip(numbers, run.curve.values, strict=True)),
            dots=len(run.curve) < 40,
        )
        for run, numbers in zip(runs, counts, strict=True)
    ]
    return Plot("Each run's curve", unit, label, series, y_limits=_limits(runs))


def _limits(runs: list[Run]) -> Point:
    """Leave a run that blows up some room, but not enough to flatten all the others."""
    sane: list[float] = []
    for run in runs:
        end = run.verdict.diverged_at - 1 if run.verdict.diverged_at else None
        sane += filter(math.isfinite, run.curve.values[:end])
    low, high = min(sane, default=-math.inf), max(sane, default=math.inf)
    room = (high - low) / 2 + abs(high) / 4
    return low - room, high + room


def _ratios(runs: list[Run], colours: dict[str, str], kind: str, phase: str, x_label: str) -> Plot:
    series = []
    for run in runs:
        host, applied = (run.ratios.get((kind, key), {}) for key in RATIOS)
        for steps in (host, applied) if applied != host else (host,):
            # Soft start and a scale of 0 give zeros, which a log axis has no place for.
            if points := sorted((float(step), ratio) for step, ratio in steps.items() if ratio > 0):
                series.append(Series(run.arm, colours[run.arm], points, dashed=steps is applied))
    title = f"Median ratio in {phase} (dashed: after cap and scale)"
    return Plot(title, x_label, "|res| / |orig|", series, log_y=True)


def _sparsity(arms: dict[str, ArmSummary], colours: dict[str, str], label: str) -> Plot:
    means, bars = [], []
    for arm in arms.values():
        if arm.sparsity:
            x, (mean, std, _) = arm.sparsity.mean, arm.final
            means.append((x, mean))
            bar = [(x, mean - std), (x, mean), (x, mean + std)] if std else [(x, mean)]
            bars.append(Series(arm.name, colours[arm.name], bar, dots=True))
    means = sorted(point for point in means if math.isfinite(point[1]))
    trend = [Series("mean", "#aaaaaa", means)] if len(means) > 1 else []
    title = "Sparsity against the final value (bars: spread over seeds)"
    return Plot(title, "sparsity", f"final {label}", trend + bars)
