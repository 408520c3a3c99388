"""One run as a report sees it: its curve, its verdict and its record."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sra_patch.experiments.curve import Curve
from sra_patch.experiments.status import Verdict, judge

RATIOS = ("ratio_median", "applied_ratio_median")  # before and after cap and scale


@dataclass
class Run:
    """One training run. A plain log has no `state`, and its `origin` is its folder, not a sweep."""

    name: str
    arm: str
    seed: int | None
    origin: Path
    log: Path | None
    curve: Curve
    state: str | None = None
    attempts: int = 0
    # How many of the latest attempts make up the curve.
    attempts_joined: int = 1
    settings: dict[str, str] = field(default_factory=dict)
    sparsity: float | None = None
    # (kind of row or "last pass", one of RATIOS) -> step -> the largest over its calls and graphs
    ratios: dict[tuple[str, str], dict[int, float]] = field(default_factory=dict, repr=False)

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self.curve)

    @property
    def best(self) -> float | None:
        return self.curve.values[self.verdict.best_eval - 1] if self.verdict.best_eval else None

    @property
    def best_fde(self) -> float | None:
        """The FDE of the evaluation with the best ADE."""
        at = self.verdict.best_eval
        return self.curve.fde[at - 1] if at and self.curve.fde else None

    @property
    def final(self) -> float | None:
        return self.curve.values[-1] if self.curve else None

    def read_record(self, rows: list[dict[str, Any]]) -> None:
        last_pass = max((row["step"] for row in rows if row.get("sampling_step")), default=None)
        for row in rows:
            if row.get("kind") == "prune":
                self.sparsity = row["sparsity"]
            places = {row.get("kind", ""): row.get("step", 0)}
            if row.get("sampling_step") and row["step"] == last_pass:
                places["last pass"] = row["sampling_step"]
            for (kind, place), key in itertools.product(places.items(), RATIOS):
                if row.get(key) is not None:
                    steps = self.ratios.setdefault((kind, key), {})
                    steps[place] = max(row[key], steps.get(place, 0.0))
