"""The table for a paper: ADE/FDE at each horizon, as Markdown, CSV and LaTeX."""

import csv
import io
import math
from typing import NamedTuple

from sra_patch.console import printable
from sra_patch.experiments.curve import MAIN
from sra_patch.experiments.summary import ArmSummary, Spread
from sra_patch.experiments.table import Table

TITLE = "ADE / FDE at each run's best evaluation; means over seeds"
CSV_HEADER = "arm,metric,horizon_s,seeds,ade,ade_sd,fde,fde_sd,diverged"
LATEX_HEADER = "% sra-patch report"
_METRICS = (MAIN, "JADE_min", "ADE_avg", "JADE_avg")
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ these two would be taken for its options
    "*": "{*}",
    "±": r"$\pm$",
}


class Cell(NamedTuple):
    """One arm's result for one metric at one horizon."""

    arm: str
    metric: str
    horizon: float
    ade: Spread
    fde: Spread | None


class PaperTable:
    """Each arm's ADE and FDE by horizon. A run's numbers all come from its best evaluation."""

    def __init__(self, arms: dict[str, ArmSummary]) -> None:
        self.cells: list[Cell] = []
        # A run's best evaluation does not show that it went on to diverge.
        self._diverged = {
            name: sum(bool(run.verdict.diverged_at) for run in arm.runs)
            for name, arm in arms.items()
        }
        for arm in arms.values():
            best = [
                run.curve.evaluations[(run.verdict.best_eval or len(run.curve)) - 1].scores
                for run in arm.runs
            ]
            metric = arm.runs[0].curve.metric
            for key in sorted(set.intersection(*map(set, best))):
                ade, *fde = map(Spread.of, zip(*(each[key] for each in best), strict=True))
                name = metric.label if metric.pattern else key[0]
                assert ade
                self.cells.append(Cell(arm.name, name, key[1], ade, next(iter(fde), None)))
        self.cells.sort(
            key=lambda cell: _METRICS.index(cell.metric) if cell.metric in _METRICS else 0
        )

    @property
    def adds_to_the_report(self) -> bool:
        return len({(cell.metric, cell.horizon) for cell in self.cells}) > 1

    def table(self) -> Table:
        columns = [_heading(each) for each in sorted({cell.horizon for cell in self.cells})]
        rows: dict[tuple[str, str], dict[str, str]] = {}
        for cell in self.cells:
            name = cell.metric
            if name in _METRICS:
                name += " / " + name.replace("ADE", "FDE")
            empty = {"metric": name, "arm": cell.arm, "seeds": str(cell.ade.n)}
            row = rows.setdefault((cell.metric, cell.arm), empty | dict.fromkeys(columns, ""))
            row["diverged"] = str(self._diverged[cell.arm] or "")
            row[_heading(cell.horizon)] = " / ".join(
                f"{x.mean:.3f}" for x in (cell.ade, cell.fde) if x
            )
        return Table(TITLE, list(rows.values()))

    def csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for cell in self.cells:
            names = [_not_a_formula(cell.arm), _not_a_formula(cell.metric)]
            numbers = [*_csv_numbers(cell.ade), *_csv_numbers(cell.fde)]
            writer.writerow(
                [*names, cell.horizon or "", cell.ade.n, *numbers, self._diverged[cell.arm]]
            )
        return f"{CSV_HEADER}\n{text.getvalue()}"

    def latex(self) -> str:
        table = self.table()
        headings = table.headings()
        lines = [
            " & ".join(printable(text).translate(str.maketrans(_LATEX)) for text in cells) + r" \\"
            for cells in (headings, *([row[key] for key in headings] for row in table.rows))
        ]
        start = rf"\begin{{tabular}}{{ll{'c' * (len(headings) - 2)}}}"
        body = [start, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}"]
        return "\n".join([f"{LATEX_HEADER}: {TITLE}", *body, ""])


def _heading(horizon: float) -> str:
    return f"{horizon:g} s" if horizon else "value"


def _csv_numbers(spread: Spread | None) -> list[float | str | None]:
    numbers = (spread.mean, spread.std) if spread else (None, None)
    return [each if each is None or math.isfinite(each) else "NaN" for each in numbers]


def _not_a_formula(text: str) -> str:
    """A spreadsheet would run a name such as =x as a formula, unless a quote comes first."""
    quote = "'" if text.lstrip().startswith(("=", "+", "-", "@")) else ""
    return quote + printable(text)
