"""The three tables of a report."""

from sra_patch.experiments.comparison import Comparison
from sra_patch.experiments.run import Run
from sra_patch.experiments.summary import ArmSummary
from sra_patch.experiments.table import Table, number


def run_table(runs: list[Run], label: str | None) -> Table:
    """`label` is the metric of all the runs, or None if they differ."""
    rows = [
        {
            "run": run.name,
            "metric": "" if label or not run.curve else run.curve.label,
            "status": str(run.verdict),
            "evals": str(len(run.curve)),
            "best": number(run.best),
            "its FDE": number(run.best_fde),
            "at eval": str(run.verdict.best_eval or ""),
            "final": number(run.final),
            "sparsity": _share(run.sparsity),
            "state": run.state if run.state and run.state != "done" else "",
        }
        for run in runs
    ]
    return Table(f"Runs: {label}" if label else "Runs", rows)


def arm_table(arms: dict[str, ArmSummary]) -> Table:
    rows = [
        {
            "arm": arm.name,
            "status": arm.status,
            "best": str(arm.best or ""),
            "its FDE": str(arm.best_fde or ""),
            "final": str(arm.final),
            "final eval": str(arm.evaluations),
            "sparsity": _share(arm.sparsity.mean if arm.sparsity else None),
        }
        for arm in arms.values()
    ]
    return Table("Arms, over seeds", rows)


def comparison_table(comparisons: dict[str, Comparison]) -> Table:
    rows = [
        {
            "arm": name,
            "at": comparison.at or f"eval {comparison.evaluation}",
            "value": str(comparison.value),
            "baseline": str(comparison.baseline_value),
            "difference": number(comparison.difference, "+"),
            "95% interval": " to ".join(number(end, "+") for end in comparison.interval or ()),
            "verdict": comparison.verdict + _what_would_settle(comparison),
        }
        for name, comparison in comparisons.items()
    ]
    baseline = next(iter(comparisons.values())).baseline
    return Table(f"Against {baseline}, at the last point of training that both reached", rows)


def _what_would_settle(comparison: Comparison) -> str:
    if comparison.verdict != "no clear difference":
        return ""
    seeds = comparison.seeds_needed
    if not seeds or seeds > 1000:
        return "; over 1,000 seeds would be needed"
    return f"; about {seeds} seeds would settle it"


def _share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"
