"""Switching the layer on and off, each model's own account, and trial calls that leave no trace."""

import functools

import pytest
from support import RECOMMENDED


@pytest.fixture
def script(script, device):
    return functools.partial(script, HOST_DEVICE=device)


def test_activate_adopts_a_model_and_takes_other_values_after_deactivate(script):
    result = script("lifecycle/activate_with_other_values.py", status=1)
    assert result.stdout.split() == ["0.03", "0.1"]
    assert "Call sra_patch.deactivate() first" in result.stderr


def test_deactivate_leaves_torch_and_the_model_as_they_were(script):
    assert script("lifecycle/deactivate_restores_all.py").stdout == "True\n"


def test_deactivate_stops_a_patch_that_never_took_effect(script):
    source = "import sra_patch; make(name='other')(batch()); sra_patch.deactivate(); print('on')"
    result = script(source, status=1, **RECOMMENDED)
    assert (result.stdout, "no module named future_graph" in result.stderr) == ("", True)


@pytest.mark.parametrize("built", ["one_by_one", "all_at_once"])
def test_the_third_trial_behaves_as_the_first(script, built):
    variables = {"SRA_SOFT_START": 1, "SRA_WARMUP_STEPS": 20, "SRA_GATE_INIT": 0.3}
    variables |= {"SRA_PRUNE_AT_STEP": 8, "SRA_PRUNE_FRACTION": 0.5}
    result = script("lifecycle/three_trials.py", built, **variables)
    first, second, third = result.stdout.splitlines()
    assert first == second == third


@pytest.mark.parametrize(
    ("optimizers", "steps"),
    [("one_for_each_shape", 5), ("two_for_everything", 5), ("only_the_head", 0)],
)
def test_an_iteration_is_one_step_however_many_optimizers_share_it(script, optimizers, steps):
    result = script("lifecycle/shared_iterations.py", optimizers, SRA_WARMUP_STEPS=100)
    assert result.stdout == f"{steps}\n"


def test_a_copy_with_its_own_optimizer_follows_nobody(script):
    result = script("lifecycle/copy_with_its_own_optimizer.py", SRA_WARMUP_STEPS=100)
    assert result.stdout.split() == ["8", "4"]


def test_dropped_models_are_freed(script):
    variables = RECOMMENDED | {"SRA_PRUNE_AT_STEP": 2, "SRA_PRUNE_FRACTION": 0.5}
    result = script(
        "lifecycle/dropped_model.py", SRA_LOG_DIR="record", SRA_SOFT_START=1, **variables
    )
    assert result.stdout == "0\n"


def test_trial_calls_leave_no_trace(script):
    lines = script("lifecycle/forward_with_side_effects.py", **RECOMMENDED).stdout.splitlines()
    assert lines[-1] == "1 1 1 1 20001"
    assert lines.count("call") == 1 < lines.count("thread")


def test_no_profiler_runs_before_the_model_does_or_after(script):
    result = script("lifecycle/under_a_profiler.py", **RECOMMENDED)
    assert (result.stdout, "patched tile" in result.stderr) == ("None\nNone\n", True)


def test_a_model_that_is_initialised_again_starts_again(script):
    variables = {"SRA_SOFT_START": 1, "SRA_WARMUP_STEPS": 10, "SRA_GATE_INIT": 0.3}
    first, second = script("lifecycle/two_folds.py", **variables).stdout.splitlines()
    assert first == second
