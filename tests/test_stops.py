"""A healthy run is never stopped, and a stop loses no work."""

import re
import sys

import pytest
import torch
from small_host import make, train
from support import RECOMMENDED, run, write_script


@pytest.mark.parametrize(
    ("name", "variables"),
    [
        ("lone_agents", RECOMMENDED),
        ("masked_nan_padding", RECOMMENDED),
        ("another_optimizers_phase", RECOMMENDED),
        ("another_optimizers_phase", {"SRA_ENV_FILE": "mid", "SRA_SOFT_START": 1}),
    ],
)
def test_what_can_recover_is_not_stopped(script, name, variables):
    result = script("stops/healthy_runs.py", name, SRA_WATCHDOG_STEPS=5, **variables)
    assert result.stdout == "finished\n"


def test_a_soft_start_may_wait_for_its_first_neighbours(script):
    result = script("stops/late_neighbours.py", SRA_SOFT_START=1, SRA_WATCHDOG_STEPS=5)
    assert result.stdout == "True\n"


def test_without_the_watchdog_a_graph_may_be_built_late(script):
    source = "train(nn.Linear(2, 2), 3); print(len(train(make(), 3)))"
    assert script(source, SRA_WATCHDOG_STEPS=0, **RECOMMENDED).stdout == "3\n"
    assert "SRA_WATCHDOG_STEPS=0" in script(source, status=1, **RECOMMENDED).stderr


def test_a_second_way_into_the_graph_stops_the_run_and_saves_the_work(script):
    result = script("stops/second_way_into_the_graph.py", status=1, SRA_RES_CAP=1000)
    assert result.stdout == "True\n"
    assert "its residual is added in sample()" in result.stderr
    work, expected = torch.load(re.search(r"saved in (\S+\.pt)", result.stderr)[1]), make()
    train(expected, 3)
    found = {name: work["model"][name] for name in expected.state_dict()}
    torch.testing.assert_close(found, expected.state_dict())
    assert work["optimizer"]["state"][0]["step"] == 3


def test_a_stop_before_any_step_writes_nothing(script, tmp_path):
    script("make(name='other')(batch())", status=1, **RECOMMENDED)
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]


def test_the_message_gets_past_pytests_capture(tmp_path):
    source = """
        def test_first(): train(make(name="other"), 2)
        def test_second(): train(make(name="other"), 2)
    """
    tests = write_script(tmp_path, source)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", tests]
    assert "Set SRA_TARGET=other" in run(command, tmp_path, status=1, **RECOMMENDED).stderr
