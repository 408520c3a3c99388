"""Soft start, gate initialisation and warm-up."""

import pytest
import torch
from support import RECOMMENDED


def test_soft_start_outlasts_initialisation_but_spares_real_weights(script):
    script("model = make(seed=5); torch.save(model.state_dict(), 'plain.pt')")
    result = script("starting_values/soft_start_and_real_weights.py", SRA_SOFT_START=1)
    assert "were loaded" in result.stderr


def test_soft_start_zeroes_only_the_last_layer(script):
    result = script("starting_values/deep_out_proj.py", SRA_SOFT_START=1)
    assert result.stdout == "[True, True, False, False]\n"


def test_soft_start_stops_if_it_zeroed_the_wrong_layer(script):
    result = script("starting_values/layers_run_backwards.py", status=1, SRA_SOFT_START=1)
    assert "does not run last" in result.stderr


@pytest.mark.parametrize("kind", ["FutureGraph", "Unnamed", "Deep"])
def test_the_gate_starts_at_its_opening_and_then_learns(script, kind):
    result = script("starting_values/gate_starts_and_learns.py", kind, SRA_GATE_INIT=0.2)
    assert result.stdout == "True\n"


@pytest.mark.parametrize("kind", ["Tanh", "Gateless"])
def test_no_sigmoid_gate_stops_the_run(script, kind):
    result = script("starting_values/call_with_gate.py", kind, status=1, SRA_GATE_INIT=0.2)
    assert "sigmoid" in result.stderr


WARM_UP = {"SRA_WARMUP_STEPS": 8, "SRA_GATE_SCALE": 0.5, "SRA_WATCHDOG_STEPS": 2}


def test_warm_up_reaches_copies_and_continues_on_resume(script):
    result = script("starting_values/warm_up_with_copies.py", **WARM_UP)
    scales = [float(word) for word in result.stdout.split()]
    assert scales == pytest.approx([0, 1 / 16, 2 / 16, 3 / 16, 0.25, 0.25, 0.25], abs=1e-3)
    result = script("starting_values/resume_the_warm_up.py", **WARM_UP)
    assert result.stdout.split() == ["0.25", "0.375", "0.5", "0.5"]


@pytest.mark.skipif(torch.__version__ < "2.4", reason="no gradient scaler on the CPU")
@pytest.mark.parametrize("optimizer", ["unfused", "fused"])
def test_a_skipped_step_is_no_step(script, optimizer):
    variables = WARM_UP | {"SRA_PRUNE_AT_STEP": 3, "SRA_PRUNE_FRACTION": 0.5}
    result = script("starting_values/skipped_steps.py", optimizer, **variables)
    assert result.stdout.splitlines() == ["0 64", "1 64", "1 64", "2 64", "3 32", "4 32"]


def test_an_optimizer_inside_another_steps_once(script):
    assert script("starting_values/nested_optimizer.py", **WARM_UP).stdout == "0.25\n"


def test_evaluating_at_scale_zero_by_accident_is_an_error(script):
    source = (
        "model = make(); model.load_state_dict(dict(make().named_parameters())); model(batch())"
    )
    assert "held the scale at 0" in script(source, status=1, **WARM_UP, **RECOMMENDED).stderr


@pytest.mark.parametrize(
    "initialiser", ["normal", "orthogonal", "truncated_normal", "scaled", "constant"]
)
def test_any_initialiser_is_replaced_before_or_after_the_graph_gets_its_name(script, initialiser):
    result = script("starting_values/initialisers.py", initialiser, SRA_SOFT_START=1)
    assert result.stdout == "0.0 0.0\n"


@pytest.mark.parametrize("loading", ["after_building", "while_building", "through_apply"])
def test_weights_of_unknown_origin_are_not_overwritten(script, loading):
    result = script("starting_values/weights_from_numpy.py", loading, status=1, SRA_SOFT_START=1)
    assert result.stdout == "True\n"
    assert "cannot tell whether it loaded or initialised" in result.stderr


def test_the_averages_of_a_later_fold_follow_its_warm_up_from_the_first_step(script):
    result = script("starting_values/average_in_a_later_fold.py", SRA_WARMUP_STEPS=10)
    assert result.stdout.split() == ["0.10"] * 3 + ["0.20"] * 3 + ["0.30"] * 3
