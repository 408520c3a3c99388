"""Sampling passes are found under every gradient mode, by the run record and by the doctor."""

import pytest
import torch
from support import SCRIPTS, run_doctor

from sra_patch.monitor.record_files import read_rows

SAMPLER = "sampling_passes/euler_sampler.py"
STEPS = [1, 2, 3, 4]


def examine_sampler(directory, words, status=0):
    script, options = SCRIPTS / SAMPLER, ["--sampling"]
    findings = run_doctor(directory, script, *words.split(), options=options, status=status)
    return findings["sampling"], " ".join(findings["advice"]["reasons"])


@pytest.mark.parametrize(
    ("words", "expected_steps"),
    [
        ("no_grad", STEPS),
        ("inference_mode", STEPS),
        ("inference_mode no_grad", STEPS),
        ("detached", STEPS),
        ("attached", STEPS),
        ("detached training-mode", STEPS),
        ("guided", STEPS),
        ("one-shot", []),
        ("through-sampler no-sampling", []),
        ("through-sampler no_grad", STEPS),
        ("hand-written-update no-sampling", []),
    ],
)
def test_the_record_numbers_the_steps_of_a_pass(script, tmp_path, words, expected_steps):
    script(SAMPLER, *words.split(), SRA_LOG_DIR="record")
    rows = [row for row in read_rows(tmp_path / "record") if row["kind"] == "sample"]
    assert [row["sampling_step"] for row in rows if row["sampling_step"]] == expected_steps
    assert sum(row["calls"] for row in rows) == (0 if "no-sampling" in words else 12)


def test_the_doctor_measures_the_same_drift_under_every_gradient_mode(tmp_path):
    expected, _ = examine_sampler(tmp_path, "inference_mode")
    actual, _ = examine_sampler(tmp_path, "detached")
    assert [step["step"] for step in expected["steps"]] == STEPS
    assert expected["steps"][-1]["drift"]["uncapped"] > 0
    for step, expected_step in zip(actual["steps"], expected["steps"], strict=True):
        assert step["drift"] == pytest.approx(expected_step["drift"], rel=1e-3)
    assert actual["training_ratio"] == expected["training_ratio"]
    assert actual["inputs"] == expected["inputs"]


@pytest.mark.skipif(torch.__version__ < "2.4", reason="it cannot tell which memory numpy shares")
def test_predictions_that_only_leave_for_a_metric_are_no_feedback(tmp_path):
    sampling, reasons = examine_sampler(tmp_path, "no_grad one-shot numpy-metric")
    assert sampling["independent_calls"] == 12 and "With no feedback" in reasons


def test_independent_calls_in_the_first_step_do_not_hide_the_feedback(tmp_path):
    sampling, reasons = examine_sampler(tmp_path, "no_grad per-sample")
    assert sorted({step["step"] for step in sampling["steps"]}) == STEPS
    assert "no feedback" not in reasons


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("no_grad numpy", "goes to numpy"),
        ("no_grad shared-array", "goes to numpy"),
        ("no_grad pickled", "goes to numpy or Python"),
        pytest.param(
            "raw-guard",
            "could not be observed",
            marks=pytest.mark.skipif(torch.__version__ < "2.1", reason="it is no context manager"),
        ),
    ],
)
def test_where_the_data_was_not_followed_the_doctor_cannot_tell(tmp_path, words, cause):
    _, reasons = examine_sampler(tmp_path, words, status=1)
    assert cause in reasons and "cannot tell" in reasons
    assert "needs no cap" not in reasons
