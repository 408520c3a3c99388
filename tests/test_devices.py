"""What only a GPU would show, on the strict device or with `--device cuda`."""

import functools

import pytest
import torch
from support import RECOMMENDED

from sra_patch.monitor.record_files import read_rows


@pytest.fixture
def on_device(script, accelerator):
    return functools.partial(script, HOST_DEVICE=accelerator)


def test_the_device_is_as_strict_as_cuda(on_device, accelerator):
    lines = on_device("devices/probe_strictness.py").stdout.split()
    assert lines[:3] == ["2", "True", "Dumm"]
    assert accelerator == "cuda" or lines[3] == "False"


def test_an_ordinary_step_with_everything_on_makes_no_read_back(on_device):
    variables = RECOMMENDED | {"SRA_LOG_DIR": "record", "SRA_WARMUP_STEPS": 35, "SRA_RES_CAP": 1}
    variables |= {"SRA_PRUNE_AT_STEP": 3, "SRA_PRUNE_FRACTION": 0.5, "SRA_SOFT_START": 1}
    result = on_device("devices/steps_that_read_back.py", SRA_GATE_INIT=0.1, **variables)
    *steps, alive = result.stdout.split()
    # The record's rows, the edge check at call 30, and the end of the warm-up.
    assert {*map(int, steps)} <= {16, 30, 32, 35, 36, 50, 51, 52}
    assert alive == "32"


def test_scenes_that_lie_on_the_device_are_read_once(on_device):
    assert on_device("devices/batch_vector_reads.py", SRA_EDGE_FIX=1).stdout == "1 False\n"


def test_near_ties_and_unordered_sums_in_bfloat16_keep_the_builder_batched(on_device):
    stderr = on_device("devices/near_ties_in_bfloat16.py", **RECOMMENDED).stderr
    assert "patched OnAGrid.connect" in stderr
    assert "cannot be batched" not in stderr


@pytest.mark.skipif(torch.__version__ < "2.6", reason="the graph runs eagerly")
def test_no_compiled_output_is_kept_past_the_next_call(script, tmp_path):
    rows = []
    for mode in ("eager", "compiled"):
        script("devices/overwritten_outputs.py", mode, SRA_LOG_DIR=mode, SRA_RES_CAP_REL=0.03)
        rows.append([row["ratio_max"] for row in read_rows(tmp_path / mode)])
    assert rows[1] == pytest.approx(rows[0])


def test_a_step_inside_a_cuda_graph_cannot_be_counted(script):
    source = """
        model = make()
        train(model, 2)
        torch.cuda.is_initialized = torch.cuda.is_current_stream_capturing = lambda: True
        train(model, 1, torch.optim.SGD(model.parameters(), 0.1))
    """
    assert "Capture only forward" in script(source, status=1, SRA_WARMUP_STEPS=9).stderr
