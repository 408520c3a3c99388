"""What scripts do to a pruned model: rewind it, grow it, average it, and write to its masks."""

import pytest
from optional_libraries import PYG
from support import PRUNE_HALF, require_library


@pytest.fixture
def printed(script, device):
    def run(*words, **variables):
        return script(*words, HOST_DEVICE=device, **PRUNE_HALF | variables).stdout.split()

    return run


@pytest.mark.parametrize("rewind_to", [0, 1])
def test_a_lottery_ticket_keeps_its_masks_and_its_count(printed, rewind_to):
    counts = printed("pruning_lifecycle/lottery_ticket.py", rewind_to, SRA_PRUNE_AT_STEP="4-12/4")
    assert counts == ["32", "48", "56"]


def test_the_best_checkpoint_comes_back_whole_and_a_frozen_layer_stops_nothing(printed):
    assert printed("pruning_lifecycle/back_to_the_best.py") == ["32", "True"]


@pytest.mark.parametrize("put", ["copy_data", "assign_data"])
def test_an_average_in_a_list_is_evaluated_sparse(printed, put):
    assert printed("pruning_lifecycle/average_in_a_list.py", put) == ["32"]


@pytest.mark.parametrize("update", ["mul_and_add", "lerp", "new_tensor", "foreach_lerp"])
def test_a_loop_may_average_a_whole_state_dict(printed, update):
    assert printed("pruning_lifecycle/average_of_a_state_dict.py", update) == ["32", "32"]


def test_an_average_that_starts_late_is_sparse_at_its_first_evaluation(script):
    assert script("pruning_lifecycle/late_average.py", **PRUNE_HALF).stdout == "32\n"


def test_a_smoke_test_stops_nothing_and_autograd_grad_is_masked(printed):
    assert printed("pruning_lifecycle/autograd_grad.py") == ["False", "True"]


def test_sparsities_can_be_swept_from_one_checkpoint(script):
    assert script("pruning_lifecycle/sweep_sparsities.py").stdout.split() == ["48", "16"]


def test_a_twin_that_took_other_weights_is_no_average(printed):
    assert printed("pruning_lifecycle/twins_with_other_weights.py") == ["32", "0", "0"]


@pytest.mark.parametrize("write", ["in_place", "by_assignment"])
def test_a_mask_that_the_host_changes_takes_effect(printed, write):
    assert printed("pruning_lifecycle/host_writes_a_mask.py", write) == ["8", "False", "36"]


@pytest.mark.parametrize("order", ["new_rows_last", "new_rows_first"])
def test_a_layer_that_grows_keeps_its_mask_and_its_new_edges_live(script, order):
    result = script(
        "pruning_lifecycle/growing_layer.py", order, **PRUNE_HALF | {"SRA_PRUNE_AT_STEP": "3,9"}
    )
    assert result.stdout.split() == ["128", "128", "224"]
    assert "Sequential.0  sparsity  70.0%  96 of 320 alive" in result.stderr


def test_a_lazy_layer_of_pyg_saves_and_loads_its_mask(script):
    require_library(PYG)
    assert script("pruning_lifecycle/lazy_pyg_layer.py", **PRUNE_HALF).stdout == "8\n"


def test_each_model_of_a_process_has_its_own_figures(script):
    source = """
        both = nn.ModuleDict({"small": nn.Sequential(nn.Linear(2, 2)), "large": make()})
        for model in both.values():
            train(model, 3)
    """
    stderr = script(source, SRA_PRUNE_SCOPE="global", **PRUNE_HALF).stderr
    assert "50.0% of the 4 values in the weight matrices of small" in stderr
    assert "50.0% of the 224 values in the weight matrices of large" in stderr


def test_a_layer_that_is_initialised_again_runs_under_its_mask_and_says_so(script):
    source = """
        train(model := make(), 6)
        model.future_graph.gate.reset_parameters()
        model(batch())
        print(int((model.future_graph.gate.weight == 0).sum()))
    """
    result = script(source, **PRUNE_HALF)
    assert (result.stdout, "For a new fold, build a new model" in result.stderr) == ("32\n", True)
