"""Training stacks that people use, each with graph toggles and pruning, against a plain loop."""

import re

import pytest
import torch
from stack_reference import VARIABLES
from support import RECOMMENDED, TEST_HOSTS, run_forked

pytestmark = pytest.mark.skipif(torch.__version__ < "2.6", reason="they need a later torch")


def test_hugging_faces_trainer(tmp_path):
    result = run_forked(TEST_HOSTS / "with_trainer.py", tmp_path, **VARIABLES)
    assert result.stdout.endswith("alive 45\n")


def test_lightning(tmp_path):
    result = run_forked(TEST_HOSTS / "with_lightning.py", tmp_path, **VARIABLES)
    assert result.stdout.endswith("alive 32\n" * 3)


def test_fsdp2_and_distributed_checkpoints_with_every_toggle(tmp_path):
    variables = VARIABLES | {"SRA_SOFT_START": 1, "SRA_GATE_INIT": 0.2, "SRA_GATE_SCALE": 0.8}
    variables |= {"SRA_RES_CAP": 0.02, "SRA_LOG_DIR": "record", "SRA_WATCHDOG_STEPS": 4}
    result = run_forked(TEST_HOSTS / "with_shards.py", tmp_path, **variables)
    assert result.stdout == "root\ngraph\nlayers\nddp\nstatuses 0 0\n", result.stderr[-5000:]


@pytest.mark.parametrize(
    "variables", [RECOMMENDED, {"SRA_PRUNE_AT_STEP": 2, "SRA_PRUNE_FRACTION": 0.5}]
)
def test_fsdp1_stops_at_once(script, variables):
    source = """
        from torch.distributed.fsdp import FullyShardedDataParallel
        from two_ranks import on_two_ranks
        on_two_ranks(lambda _: print(FullyShardedDataParallel(make(), device_id=DEVICE)))
    """
    result = script(source, **variables)
    assert (result.stdout, "(FSDP1), which cannot" in result.stderr) == ("statuses 1 1\n", True)


def test_a_stop_on_one_rank_ends_the_other_and_saves_both_shards(script):
    result = script("stacks/sharded_rescue.py", "stop", **RECOMMENDED)
    assert result.stdout == "statuses 1 1\n", result.stderr
    assert "rank 1 has stopped the run" in result.stderr
    files = sorted(re.findall(r"saved in (\S+),", result.stderr), key=lambda name: name[-12:])
    result = script("stacks/sharded_rescue.py", "resume", *files, **RECOMMENDED)
    assert result.stdout == "statuses 0 0\n", result.stderr


def test_one_rank_alone_may_find_that_a_sharded_copy_is_an_average(script):
    result = script("stacks/sharded_average.py", SRA_PRUNE_AT_STEP=2, SRA_PRUNE_FRACTION=0.5)
    assert result.stdout == "statuses 0 0\n", result.stderr
