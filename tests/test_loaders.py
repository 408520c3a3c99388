"""A checkpoint's settings, counts and weights, through loaders other than the plain one."""

import functools
import json

import pytest
import torch
from support import RECOMMENDED, cli, run_script

pytestmark = pytest.mark.xdist_group("loaders")
TRAINED = RECOMMENDED | {"SRA_WARMUP_STEPS": 8}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    run_script(folder, "loaders/save_in_three_formats.py", **TRAINED)
    return folder


@pytest.mark.parametrize("when", ["before_any_call", "after_a_call"])
@pytest.mark.parametrize(
    ("reader", "writer"),
    [
        ("pickle", "merge"),
        ("pickle", "in_place"),
        ("torch", "parameters"),
        ("safe_open", "parameters"),
    ],
)
def test_any_loader_brings_the_count_and_misses_no_variable(script, saved, reader, writer, when):
    load = functools.partial(script, "loaders/load_by_hand.py", saved, reader, writer, when)
    assert load(**TRAINED).stdout == "True\n"
    result = load(status=1, SRA_EDGE_FIX=1, SRA_WARMUP_STEPS=8)
    assert (result.stdout, "Add SRA_RES_CAP_REL=0.03" in result.stderr) == ("", True)


def test_a_merge_is_caught_in_a_run_that_adds_no_keys(script, saved):
    words = saved, "torch", "merge", "before_any_call"
    result = script("loaders/load_by_hand.py", *words, status=1, SRA_LOG_DIR="record")
    assert "Add SRA_EDGE_FIX=1" in result.stderr


def test_a_file_that_is_read_but_not_loaded_stops_nothing(script, saved):
    source = f"state = torch.load('{saved}/last.pt')\nprint(len(train(make(seed=1), 2)))"
    assert script(source, SRA_EDGE_FIX=1).stdout == "2\n"


def test_a_dict_that_holds_itself_loads(script):
    source = """
        looped = {"weight": torch.ones(1)}
        looped["all"] = [looped]
        torch.save(looped, "looped.pt")
        print(list(torch.load("looped.pt", weights_only=False)))
    """
    assert script(source, **RECOMMENDED).stdout == "['weight', 'all']\n"


def test_a_large_count_survives_half_precision(script, tmp_path):
    script("loaders/large_count_in_half_precision.py", **RECOMMENDED)
    [found] = json.loads(cli(tmp_path, "inspect", "--json", "half.pt").stdout)
    assert [graph["steps"] for graph in found["graphs"]] == [70_001] * 2


@pytest.mark.skipif(torch.__version__ < "2.4", reason="these loaders need a later torch")
def test_libraries_that_load_by_attribute(script):
    variables = TRAINED | {"SRA_SOFT_START": 1, "SRA_PRUNE_AT_STEP": 4, "SRA_PRUNE_FRACTION": 0.5}
    assert script("loaders/load_by_attribute.py", **variables).stdout.split() == ["32"] * 3


@pytest.mark.skipif(torch.__version__ < "2.4", reason="it needs a process group in this torch")
def test_distributed_checkpoints_resume_and_hold_a_run_to_its_settings(script):
    checkpoint = functools.partial(script, "loaders/distributed_checkpoint.py")
    checkpoint("save", SRA_WARMUP_STEPS=8, SRA_RES_CAP=50)
    changed = checkpoint("load", SRA_WARMUP_STEPS=8, SRA_RES_CAP=60)
    assert (changed.stdout, "this run uses SRA_RES_CAP=60" in changed.stderr) == ("5\n", True)
    for variables in ({"SRA_WARMUP_STEPS": 8}, {"SRA_LOG_DIR": "record"}):
        assert "Add SRA_RES_CAP=50" in checkpoint("load", status=1, **variables).stderr


def test_an_averaged_count_is_not_taken_for_the_warm_ups(script):
    script("loaders/average_the_state_dict.py", SRA_WARMUP_STEPS=8)
    load = functools.partial(script, "loaders/load_the_average.py", SRA_WARMUP_STEPS=8)
    assert load("after_the_model").stdout == "1.0\n"
    assert "was averaged" in load("alone", status=1).stderr


def test_weights_of_an_unpatched_run_count_as_loaded_however_they_come(script):
    script("model = make(seed=3); torch.save([model, model.state_dict()], 'plain.pt')")
    source = "print(ratio(torch.load('plain.pt', weights_only=False)[0].future_graph) > 0)"
    assert script(source, SRA_SOFT_START=1).stdout == "True\n"
    source = """
        model, state = torch.load("plain.pt", weights_only=False)
        model = make()
        for name, parameter in model.named_parameters():
            parameter.data.copy_(state[name])
        model(batch())
    """
    assert "held the scale at 0" in script(source, status=1, SRA_WARMUP_STEPS=8).stderr
