"""Hosts that use unusual mappings, modules with their own equality, and worker processes."""

import gc
import sys

import pytest
from support import PRUNE_HALF, RECOMMENDED
from torch import nn

from sra_patch.identity import WeakIdentityDict, iterate_modules


def test_every_kind_of_mapping_is_patched_exactly_and_left_unchanged(script):
    names = script("host_objects/mapping_arguments.py", SRA_EDGE_FIX=1).stdout.split()
    assert len(names) == 6 + (sys.version_info >= (3, 15))


def test_modules_are_told_apart_by_identity(script):
    variables = RECOMMENDED | PRUNE_HALF | {"SRA_WARMUP_STEPS": 4, "SRA_SOFT_START": 1}
    variables |= {"SRA_LOG_DIR": "record", "SRA_PRUNE_SCOPE": "global"}
    variables |= {"SRA_PRUNE_TARGET": "head,encoder"}
    expected = script("host_objects/equal_modules.py", "identity", **variables).stdout
    assert all(int(line.split()[-1]) > 0 for line in expected.splitlines())
    for kind in ("metric", "equal", "raising", "unhashable"):
        assert script("host_objects/equal_modules.py", kind, **variables).stdout == expected, kind


def test_modules_are_visited_in_torchs_order():
    shared = nn.Linear(2, 2)
    model = nn.Sequential(
        nn.Sequential(nn.ReLU(), shared), shared, nn.TransformerEncoderLayer(4, 2)
    )
    assert list(iterate_modules(model)) == list(model.modules())


def test_a_weak_identity_dict_drops_a_collected_key():
    kept, entries = nn.ReLU(), WeakIdentityDict()
    entries[kept], entries[nn.ReLU()] = "kept", "dropped"
    gc.collect()
    assert (list(entries), entries.get_values()) == ([kept], ["kept"])


@pytest.mark.parametrize(
    ("start_method", "graph_names", "expected"),
    [("forkserver", ["future_graph", "other"], ["0.03", "0", "1"]), ("fork", ["other"], ["1"])],
)
def test_a_worker_is_patched_and_runs_its_exit_checks(script, start_method, graph_names, expected):
    arguments = "host_objects/worker_exit_status.py", start_method, *graph_names
    result = script(*arguments, fresh=True, **RECOMMENDED)
    assert result.stdout.split() == expected
    assert "no module named future_graph was built" in result.stderr
