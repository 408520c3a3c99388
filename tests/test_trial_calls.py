"""Trial calls leave no trace: on other ranks, or in modules that the host imports late."""

import json
import sys

import pytest
from support import RECOMMENDED, write_script

HELPERS = """
import torch
from hand_edit import fixed, pairs, union, unpermuted

print("importing helpers")
NOISE = torch.randn(8)
TOTAL = torch.zeros(())
LOG = []
call_count = 0


def build_edges(scene_count, agent_count):
    if fixed():
        return union([pairs(agent_count)] * scene_count, agent_count)
    return unpermuted(pairs(agent_count), scene_count, agent_count)


def record_call():
    global call_count
    call_count += 1
    TOTAL.add_(1)
"""
HOST = """
{module_level_import}

class Graph(FutureGraph):
    def forward(self, x):
        {function_level_import}
        helpers.record_call()
        helpers.LOG.append(len(x))
        helpers.call_count += 10
        if self.training is None:
            never_used.fail()
        return super().forward(x + helpers.NOISE)

    def build(self, scene_count, agent_count):
        {function_level_import}
        return helpers.build_edges(scene_count, agent_count)

EDIT.update(json.loads(sys.argv[1]))
losses = train(make(Graph), 3)
import helpers
print(helpers.call_count, helpers.LOG, helpers.TOTAL, torch.rand(1), "never_used" in sys.modules)
print(json.dumps(losses))
"""


def test_a_trial_call_makes_no_real_collective(script):
    patched = script("trial_calls/collectives_on_one_rank.py", **RECOMMENDED)
    assert "patched FutureGraph.build" in patched.stderr
    assert patched.stdout == script("trial_calls/collectives_on_one_rank.py").stdout
    observed, statuses = patched.stdout.splitlines()
    assert statuses == "statuses 0 0", patched.stderr
    assert json.loads(observed)["all_gather"] == [[1, 2, 11, 12], [1, 1, 1, 1]]


@pytest.mark.parametrize(
    ("module_level_import", "function_level_import"),
    [
        ("import helpers", ""),
        ("", "import helpers"),
        pytest.param(
            "lazy import helpers, never_used",
            "",
            marks=pytest.mark.skipif(sys.version_info < (3, 15), reason="no `lazy import`"),
        ),
    ],
    ids=["eager", "in a function", "lazy"],
)
def test_an_imported_module_keeps_its_state(
    script, tmp_path, module_level_import, function_level_import
):
    (tmp_path / "helpers.py").write_text(HELPERS)
    (tmp_path / "never_used.py").write_text("print('imported needlessly')")
    source = "import json" + HOST.format(
        module_level_import=module_level_import, function_level_import=function_level_import
    )
    path = str(write_script(tmp_path, source))
    *lines, losses = script(path, "{}", **RECOMMENDED).stdout.splitlines()
    hand_edit = json.dumps({"edges": True, "cap_rel": 0.03})
    *expected_lines, expected_losses = script(path, hand_edit).stdout.splitlines()
    assert lines == expected_lines
    assert lines[1].startswith("33 [3, 3, 3] tensor(3.)")
    assert json.loads(losses) == pytest.approx(json.loads(expected_losses), rel=1e-5)
