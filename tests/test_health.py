"""The watchdog and the run record."""

import functools
import json
from pathlib import Path

import pytest
import torch
from support import RECOMMENDED, TEST_HOSTS, require_compiler, run_forked

from sra_patch.errors import UsageError
from sra_patch.monitor.record_files import read_manifests, read_rows

SOFT = {"SRA_SOFT_START": 1, "SRA_WATCHDOG_STEPS": 5}


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("faulty_cap", "out_proj gets no gradient"),
        ("compiled_faulty_cap", "no gradient"),
        ("only_the_head_optimized", "in no optimizer"),
        ("frozen", "frozen"),
        ("nan_input", "non-finite"),
    ],
)
def test_the_watchdog_stops_a_dead_graph_within_its_window(script, setup, cause):
    if setup.startswith("compiled"):
        require_compiler()
    result = script("health/watched_training.py", setup, 20, status=1, **SOFT)
    assert result.stdout.split() == ["1", "2", "3", "4"]
    assert cause in result.stderr


def test_the_window_starts_when_the_gate_shuts(script):
    result = script("health/gate_shuts.py", status=1, SRA_EDGE_FIX=1, SRA_WATCHDOG_STEPS=5)
    assert result.stdout.split()[-1] == "11"
    assert "gate is shut" in result.stderr


@pytest.mark.skipif(torch.__version__ < "2.4", reason="no gradient scaler on the CPU")
def test_a_scaler_that_skips_every_step_does_not_hide_nan(script):
    result = script("health/scaler_skips_every_step.py", status=1, **SOFT)
    assert "non-finite for 5 steps" in result.stderr


@pytest.mark.parametrize(
    ("setup", "variables"),
    [
        ("healthy", {"SRA_SOFT_START": 1, "SRA_WATCHDOG_STEPS": 1}),
        ("healthy", {"SRA_SOFT_START": 1, "SRA_WARMUP_STEPS": 50}),
        ("healthy", {"SRA_SOFT_START": 1, "SRA_GATE_SCALE": 0}),
        ("frozen_in_eval_mode", RECOMMENDED),
        ("faulty_cap", {"SRA_SOFT_START": 1, "SRA_WATCHDOG_STEPS": 0}),
    ],
)
def test_no_false_alarm(script, setup, variables):
    variables = {"SRA_WATCHDOG_STEPS": 2} | variables
    result = script("health/watched_training.py", setup, 12, **variables)
    assert result.stdout.split()[-1] == "12"


def test_the_record_keeps_training_and_sampling_apart(script, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for _ in range(2):
        result = script(
            "health/train_then_sample.py", SRA_LOG_DIR="record", TOKEN="secret", **RECOMMENDED
        )
    largest = float(result.stdout)
    (folder, manifest), _ = read_manifests(tmp_path / "record")
    assert manifest["settings"]["SRA_RES_CAP_REL"] == 0.03
    assert manifest["graphs"][0]["builders"][0]["crossing_share"] == 1
    assert "secret" not in json.dumps(manifest)
    rows = list(read_rows(tmp_path / "record"))
    steps = [("train", 1), ("train", 2), ("train", 3), ("sample", 3)]
    assert [(row["kind"], row["step"]) for row in rows] == steps * 2
    assert rows[3]["ratio_max"] == pytest.approx(largest, rel=1e-4)
    assert rows[0]["applied_ratio_max"] == pytest.approx(0.03)
    assert rows[0]["clipped"] == 1 and rows[0]["out_proj_grad_norm"] > 0
    scalars = EventAccumulator(str(folder)).Reload().Scalars("sample/future_graph/ratio_max")
    assert EventAccumulator(str(folder)).Reload().file_version == 2
    assert scalars[0].value == pytest.approx(largest, rel=1e-4)


def test_a_killed_run_leaves_a_record(script, tmp_path):
    script("train(make(), 5); os.kill(os.getpid(), 9)", status=-9, SRA_LOG_DIR="record")
    assert [row["step"] for row in read_rows(tmp_path / "record")] == [1, 2, 4]


def test_a_full_disk_does_not_end_training(script, tmp_path):
    assert "No space left" in script("health/full_disk.py", SRA_LOG_DIR="record").stderr
    assert [row["step"] for row in read_rows(tmp_path / "record")] == [1, 8]


def test_a_log_dir_that_cannot_be_made_stops_the_run(script):
    assert "no record" in script("make()(batch())", status=1, SRA_LOG_DIR="train.py/x").stderr


def test_a_record_of_format_1_still_opens_and_a_later_one_is_refused(tmp_path):
    rows = list(read_rows(Path(__file__).parent / "data" / "format_1" / "record"))
    assert {row["kind"] for row in rows} == {"train", "sample", "prune"}
    (tmp_path / "x-rank0-1").mkdir()
    (tmp_path / "x-rank0-1" / "manifest.json").write_text('{"format_version": 2}')
    with pytest.raises(UsageError, match="Upgrade"):
        list(read_rows(tmp_path))


@pytest.mark.parametrize("sampler", ["self-conditioned", "guided", "one-shot"])
def test_the_record_keeps_the_steps_of_a_pass_apart_and_leaves_trainings_passes_out(
    tmp_path, sampler
):
    run_forked(TEST_HOSTS / "diffusion_host.py", tmp_path, sampler, SRA_LOG_DIR="record")
    rows = [row for row in read_rows(tmp_path / "record") if row["kind"] == "sample"]
    in_pass = [None] if sampler == "one-shot" else [1, 2, 3, 4, 5]
    calls = 2 if sampler == "guided" else 1
    expected = [(step, each, calls) for step in range(4, 41, 4) for each in in_pass]
    assert [(row["step"], row["sampling_step"], row["calls"]) for row in rows] == expected


def test_a_record_changes_no_bit_of_sampling_under_autocast_and_inference_mode(script):
    sample = functools.partial(script, "health/sample_under_autocast.py")
    assert sample(SRA_LOG_DIR="record").stdout == sample().stdout
    assert "patched" in sample(SRA_RES_CAP_REL=0.03).stderr
