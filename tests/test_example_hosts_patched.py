"""The example hosts under the layer, against hand-edited copies of them."""

import json
import shutil
import sys

import pytest
import torch
from support import NBA_HOST, RECOMMENDED, ROOT, cli, run, run_forked

FLAGS = (
    "--cfg cfg/nba/cor_fm_cpu.yml --exp run --batch_size 3 --n_train 30 --n_test 3 --epochs 5 "
    # At the usual rate, one rounding can change the nearest sample, and the runs then part.
    "--lr 0.0004 --fm_in_scaling --tied_noise --top_n_neighbors 5 --uncertainty_weight 0.01"
)
CHECKPOINT = "results/run/models/checkpoint_last.pt"
EDGE_FIX = "return edges.reshape(2, -1)", "return edges.permute(1, 0, 2).reshape(2, -1)"
HAND_EDIT = """size, limit = res.norm(dim=-1, keepdim=True), 0.03 * orig.norm(dim=-1, keepdim=True)
        return orig + res * torch.where(size > limit, limit / size.clamp(min=1e-6), 1.0)"""
FAULTY_CAP = """size = res.norm(dim=-1, keepdim=True)
        return orig + res * size.clamp(max=0.5) / (size + 1e-6)"""


def train(folder, *edits, flags="", python=None, **options):
    """Train a copy of the host with these edits: by the command `python`, or else in a fork."""
    host = shutil.copytree(NBA_HOST, folder, dirs_exist_ok=True)
    graph = host / "future_graph.py"
    for old, new in edits:
        assert old in graph.read_text()
        graph.write_text(graph.read_text().replace(old, new))
    script, words = host / "fm_nba_graph_v6.py", [*FLAGS.split(), *flags.split()]
    if python:
        result = run([*python, script, *words], host, **options)
    else:
        result = run_forked(script, host, *words, **options)
    rows = (host / "results/run/losses.csv").read_text().split()[1:]
    return [float(row.split(",")[1]) for row in rows], result


def test_hosts_know_nothing_of_the_layer():
    for path in (ROOT / "scripts" / "hosts").rglob("*.py"):
        assert "sra_" not in path.read_text().lower()


def test_patched_agrees_with_a_hand_edit_over_50_steps(tmp_path):
    patched, _ = train(tmp_path / "patched", SRA_WATCHDOG_STEPS=0, **RECOMMENDED)
    by_hand, _ = train(tmp_path / "by_hand", EDGE_FIX, ("return orig + res", HAND_EDIT))
    watched, result = train(tmp_path / "watched", SRA_LOG_DIR="record", **RECOMMENDED)
    assert len(patched) == 50
    assert patched == pytest.approx(by_hand, rel=1e-5)
    assert watched == patched
    _, evaluation = train(tmp_path / "watched", flags="--eval", **RECOMMENDED)
    assert evaluation.stdout.split()[-1] == result.stdout.split()[-1]


def test_with_no_toggle_the_run_is_bit_identical_to_one_without_the_package(tmp_path):
    packages = ":".join(path for path in sys.path if path.endswith("-packages"))
    without, _ = train(tmp_path / "without", python=(sys.executable, "-S"), PYTHONPATH=packages)
    assert train(tmp_path / "off", python=[sys.executable])[0] == without
    assert train(tmp_path / "measured", SRA_LOG_DIR="record")[0] == without


def test_the_users_accident_is_stopped_and_its_checkpoint_flagged(tmp_path):
    edit, flags = ("return orig + res", FAULTY_CAP), "--epochs 20 --eval_every 60"
    losses, result = train(tmp_path, edit, flags=flags, status=1, SRA_SOFT_START=1, SRA_EDGE_FIX=1)
    assert len(losses) == 99
    assert "exactly zero for 100 steps: out_proj gets no gradient" in result.stderr
    [found] = json.loads(cli(tmp_path, "inspect", "--json", CHECKPOINT, status=1).stdout)
    assert [graph["out_proj"] for graph in found["graphs"]] == ["zero"] * 3


def test_the_notebook_at_a_tiny_size(tmp_path):
    flags = "--width 16 --heads 2 --ffn_width 16 --layers 1 --context 8 --batch_size 4"
    notebook, done = ROOT / "scripts" / "pruning_sweep.ipynb", tmp_path / "done.ipynb"
    command = [sys.executable, "-m", "jupyter", "execute", notebook, "--output", done]
    run(command, tmp_path, STEPS=20, SEEDS=1, OUT=tmp_path / "sweep", HOST_FLAGS=flags)
    outputs = [
        out for cell in json.loads(done.read_text())["cells"] for out in cell.get("outputs", ())
    ]
    shown = [output["data"] for output in outputs if "data" in output]
    [table] = ["".join(data["text/markdown"]) for data in shown if "text/markdown" in data]
    assert "| dense | 0.0% |" in table
    assert "| ramp_global | 70.0% |" in table
    assert sum("image/svg+xml" in data for data in shown) == 2


@pytest.mark.skipif(torch.__version__ < "2.6", reason="the benchmark needs a recent profiler")
def test_the_benchmark_runs(tmp_path):
    command = [sys.executable, ROOT / "scripts" / "benchmarks" / "run.py", "--quick", "--only"]
    sections = "hand_edit", "cap", "edges", "pruning"
    assert run([*command, *sections], tmp_path).stdout.count("###") == 6
