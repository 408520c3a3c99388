"""The doctor's advice on graphs that are not trained or saved, and on settings that fail."""

import pytest
import torch
from support import SCRIPTS, TEST_HOSTS, run_doctor, write_script

from sra_patch.doctor.report import report

BATCH_NORM_BESIDE_INLINE_EDGES = """
    class Graph(FutureGraph):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(D)

        def forward(self, x):
            nodes = self.norm(x.flatten(0, 2))
            targets = torch.arange(len(nodes))
            inbox = torch.zeros_like(nodes).index_add(0, targets, nodes[targets.roll(1)])
            return x + self.out_proj(inbox).view_as(x)

    make(Graph)(batch())
"""


@pytest.mark.parametrize(("words", "expected"), [([], False), (["trained", "saved"], True)])
def test_a_graph_outside_the_optimizer_or_the_checkpoint_is_reported(tmp_path, words, expected):
    findings = run_doctor(tmp_path, SCRIPTS / "doctor" / "frozen_denoiser.py", *words)
    [graph] = findings["graphs"]
    assert (graph["in_optimizer"], graph["in_checkpoint"]) == (expected, expected)
    assert findings["steps"] == 11  # the first step after a checkpoint
    for warning in ("is in no optimizer", "is in no checkpoint"):
        assert (warning in report(findings)) != expected


def test_the_doctor_waits_for_a_checkpoint_on_request(tmp_path):
    source = """
        train(model := make(), 20)
        torch.save({k: v for k, v in model.state_dict().items() if "graph" not in k}, "last.pt")
    """
    findings = run_doctor(tmp_path, write_script(tmp_path, source), options=["--checkpoint"])
    assert findings["graphs"][0]["in_checkpoint"] is False


@pytest.mark.parametrize(("variables", "status"), [({}, 0), ({"SRA_EDGE_FIX": 1}, 1)])
def test_an_edge_fix_that_would_stop_the_run_is_not_recommended(tmp_path, variables, status):
    script = write_script(tmp_path, BATCH_NORM_BESIDE_INLINE_EDGES)
    findings = run_doctor(tmp_path, script, status=status, **variables)
    text = report(findings)
    assert findings["advice"]["line"] == ""
    assert "batch norm" in text and "cannot tell" in text and " 0 calls" not in text


def test_calls_are_counted_where_no_residual_is_found(tmp_path):
    source = """
        class Graph(FutureGraph):
            forward = FutureGraph.residual

        make(Graph)(batch())
    """
    findings = run_doctor(tmp_path, write_script(tmp_path, source), status=None)
    assert findings["graphs"][0]["calls"] == 1
    assert "cannot be capped" in report(findings)


@pytest.mark.parametrize(("kind", "cause"), [("all_reduce", "other ranks"), ("fsdp", "FSDP")])
def test_a_pass_that_needs_other_ranks_is_not_replayed(tmp_path, kind, cause):
    if kind == "fsdp" and torch.__version__ < "2.6":
        pytest.skip("this torch has no fully_shard")
    script = SCRIPTS / "doctor" / "sampler_on_two_ranks.py"
    sampling = run_doctor(tmp_path, script, kind, options=["--sampling"])["sampling"]
    assert len(sampling["steps"]) == 3 and cause in sampling["drift_problem"]


def test_a_cap_that_leaves_too_much_drift_is_not_recommended(tmp_path):
    host = TEST_HOSTS / "diffusion_host.py"
    findings = run_doctor(tmp_path, host, "evaluate", "unstable", options=["--sampling"])
    assert findings["sampling"]["steps"][-1]["drift"]["SRA_RES_CAP_REL=0.01"] > 0.02
    assert findings["advice"]["line"] == ""
    assert "No cap kept it" in report(findings) and "(cannot tell" in report(findings)
