"""A report on some runs, and its forms: terminal, Markdown, HTML and JSON."""

import html
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console

from sra_patch.console import printable
from sra_patch.errors import UsageError
from sra_patch.experiments import comparison
from sra_patch.experiments.comparison import compare
from sra_patch.experiments.drawing import HOW_TO_GET_PLOTS, Plot, can_draw
from sra_patch.experiments.loading import load_runs, stored_baseline
from sra_patch.experiments.metric import Metric
from sra_patch.experiments.paper_table import PaperTable
from sra_patch.experiments.plots import make_plots
from sra_patch.experiments.report_tables import arm_table, comparison_table, run_table
from sra_patch.experiments.run import Run
from sra_patch.experiments.status import RULE
from sra_patch.experiments.summary import ArmSummary, summarise
from sra_patch.experiments.table import Table, markdown_text

_USUAL_BASELINES = ("baseline", "no_graph", "off")
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>sra-patch report</title>
<style>
body { font: 14px/1.5 system-ui, sans-serif; color: #222; background: white;
       max-width: 72em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .25em 1.2em .25em 0; text-align: left; border-bottom: 1px solid #ddd }
td:last-child { white-space: normal }
svg { max-width: 100%%; height: auto; margin-top: 1.5em }
p { color: #555; max-width: 54em }
.wide { overflow-x: auto } .red { color: #b00020 } .yellow { color: #946200 }
</style></head><body><h1>sra-patch report</h1>
%s
</body></html>
"""


class Report:
    """Runs, with their `arms` and `comparisons` by the arm's name. A notebook displays it."""

    def __init__(self, runs: list[Run], warnings: list[str], baseline: str | None) -> None:
        self.runs = runs
        self.warnings = warnings
        self.arms = summarise(runs)
        self._has_seeds = any(len(arm.runs) > 1 for arm in self.arms.values())
        self.baseline = self._find_baseline(baseline or stored_baseline(runs))
        outcomes = {
            name: compare(arm, self.baseline)
            for name, arm in self.arms.items()
            if self.baseline and name != self.baseline.name
        }
        self.comparisons = {n: each for n, each in outcomes.items() if not isinstance(each, str)}
        self._not_compared = {n: why for n, why in outcomes.items() if isinstance(why, str)}
        self._paper_table = PaperTable(self.arms)

    def plots(self) -> dict[str, Plot]:
        """By name; only those that have data."""
        return make_plots(self.runs, self.arms)

    def print(self) -> None:
        console = Console()
        for table in self._tables():
            table.print(console)
            console.line()
        for note in self._notes():
            console.out(note, highlight=False)

    def markdown(self) -> str:
        parts = [table.markdown() for table in self._page_tables()]
        return "\n\n".join([*parts, *map(markdown_text, [*self._notes(), RULE])]) + "\n"

    def csv(self) -> str:
        return self._paper_table.csv()

    def latex(self) -> str:
        return self._paper_table.latex()

    def html(self) -> str:
        return _PAGE % self._repr_html_()

    def records(self) -> list[dict[str, Any]]:
        """One JSON object for each run. A number that is not finite is None."""
        return [_plain(self._record(run)) for run in self.runs]

    def _repr_html_(self) -> str:
        parts = [table.html() for table in self._page_tables()]
        parts += [f"<p>{html.escape(note)}</p>" for note in (*self._notes(), RULE)]
        if not can_draw():
            return "\n".join([*parts, f"<p>{HOW_TO_GET_PLOTS}</p>"])
        return "\n".join(parts + [plot.svg() for plot in self.plots().values()])

    def _find_baseline(self, wanted: str | None) -> ArmSummary | None:
        if wanted is None:
            return next((self.arms[name] for name in _USUAL_BASELINES if name in self.arms), None)
        if wanted in self.arms:
            return self.arms[wanted]
        path = Path(wanted).resolve()
        runs = [
            run
            for run in self.runs
            if run.curve and (run.name == wanted or (run.log and run.log.resolve() == path))
        ]
        if len(runs) == 1:
            return ArmSummary(runs[0].name, runs)
        raise UsageError(
            f"the baseline {wanted} is not one arm with evaluations."
            f"\nChoose from {', '.join(self.arms)}."
        )

    def _tables(self) -> Iterator[Table]:
        labels = {arm.label for arm in self.arms.values()}
        label = labels.pop() if len(labels) == 1 else None
        yield run_table(self.runs, label)
        if self._has_seeds:
            yield arm_table(self.arms)
        if self.comparisons:
            yield comparison_table(self.comparisons)

    def _notes(self) -> list[str]:
        notes = []
        if self._has_seeds:
            notes.append("± is the standard deviation over seeds.")
        if any(each.interval for each in self.comparisons.values()):
            notes.append(comparison.RULE)
        if not self.baseline and len(self.arms) > 1:
            notes.append("For a comparison, name an arm with --baseline.")
        notes += [f"{name} is not compared: {why}." for name, why in self._not_compared.items()]
        if names := [run.name for run in self.runs if run.attempts > run.attempts_joined]:
            notes.append(
                f"Earlier attempts were not resumed, and do not count: {', '.join(names)}."
            )
        return list(map(printable, notes))

    def _page_tables(self) -> list[Table]:
        tables = list(self._tables())
        if self._paper_table.adds_to_the_report:
            tables.append(self._paper_table.table())
        return tables

    def _record(self, run: Run) -> dict[str, Any]:
        return {
            "name": run.name,
            "arm": run.arm,
            "seed": run.seed,
            **run.verdict._asdict(),
            "best_ade": run.best,
            "best_fde": run.best_fde,
            "final": run.final,
            "sparsity": run.sparsity,
            "metric": run.curve.label,
            "evaluations": len(run.curve),
            "state": run.state,
            "log": run.log and str(run.log),
            "settings": run.settings,
            "comparison": self.comparisons.get(run.arm),
            "evaluated_at": [each.count for each in run.curve.evaluations],
            "ade": list(run.curve.values),
            "fde": list(run.curve.fde),
        }


def load_report(
    *paths: str | os.PathLike[str],
    baseline: str | None = None,
    pattern: str | None = None,
    higher_is_better: bool = False,
) -> Report:
    """Read sweep folders and logs. The options are those of `sra-patch report`."""
    metric = Metric(pattern, higher_is_better)
    return Report(*load_runs(paths, metric, baseline), baseline)


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
