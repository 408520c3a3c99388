"""Whether an arm is called better: the interval, its error rates, and what is compared."""

import random
import sys
from array import array
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import environment

from sra_patch.experiments import load_report, run_sweep
from sra_patch.experiments.comparison import compare
from sra_patch.experiments.curve import Curve
from sra_patch.experiments.metric import Metric
from sra_patch.experiments.run import Run
from sra_patch.experiments.summary import ArmSummary

HOST = Path(__file__).parent / "scripts" / "doctor" / "killed_and_resumed.py"


def arm(values, first_seed=0):
    curves = [Curve(Metric(), array("d", [value])) for value in values]
    runs = [Run("", "", first_seed + n, Path(), None, curve) for n, curve in enumerate(curves)]
    return ArmSummary("arm", runs)


def drawn(draws, seeds, mean=0.8):
    return [draws.gauss(mean, 0.005) for _ in range(seeds)]


@given(st.integers(2, 300), st.integers(2, 12), st.integers())
def test_the_intervals_are_scipys(seeds, others, seed):
    draws = random.Random(seed)
    ours, theirs, unmatched = drawn(draws, seeds), drawn(draws, seeds), drawn(draws, others)
    paired = stats.ttest_rel(ours, theirs).confidence_interval()
    welch = stats.ttest_ind(ours, unmatched, equal_var=False).confidence_interval()
    assert compare(arm(ours), arm(theirs)).interval == pytest.approx(paired)
    assert compare(arm(ours), arm(unmatched, 1000)).interval == pytest.approx(welch)


def share_called(seeds, gain, first_seed, count):
    draws = random.Random(0)
    verdicts = [
        compare(arm(drawn(draws, seeds, 0.8 - gain)), arm(drawn(draws, seeds), first_seed)).verdict
        for _ in range(count)
    ]
    return sum(each in ("better", "worse") for each in verdicts) / count


@pytest.mark.parametrize("first_seed", [0, 100], ids=["paired", "Welch"])
def test_false_alarms_and_power(first_seed):
    for seeds in (2, 3, 5, 10):  # 5%, and three standard errors of so short a simulation
        assert share_called(seeds, 0, first_seed, 1000) <= 0.071
    assert share_called(10, 0.008, first_seed, 500) > 0.8


@pytest.mark.parametrize(
    ("ours", "theirs"), [([1, 1, 1], [2, 2, 2]), ([1, 1], [2, 2.001]), ([1, 2], [1, 2])]
)
def test_identical_runs_are_no_evidence(ours, theirs):
    assert compare(arm(ours), arm(theirs)).verdict == "no evidence: identical runs"


def test_the_seeds_that_it_asks_for_would_settle_the_case():
    found = compare(arm([0.795, 0.790, 0.800]), arm([0.795, 0.805, 0.800], 10))
    assert found.verdict == "no clear difference"
    assert 0.75 < share_called(found.seeds_needed, 0.005, 100, 500) < 0.9


def test_runs_meet_at_one_training_step_and_a_resumed_run_is_one_curve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", environment({})["PYTHONPATH"])
    for name, every in (("baseline", 2), ("seldom", 4)):
        Path(f"{name}.env").write_text(f"SRA_RES_CAP=1\nEVERY={every}")
    for _ in range(2):
        run_sweep([sys.executable, HOST, "{name}"], "out", envs=["baseline.env", "seldom.env"])
    report = load_report("out")
    assert list(report.runs[0].curve.values) == [1 / 2, 1 / 4, 1 / 6, 1 / 8]
    assert (report.comparisons["seldom"].at, report.comparisons["seldom"].difference) == (
        "step 8",
        0,
    )
