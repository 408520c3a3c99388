"""The example hosts by themselves, run as their users would run them."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from support import run_forked

HOSTS = Path(__file__).resolve().parents[1] / "scripts" / "hosts"
NBA = (
    "--cfg cfg/nba/cor_fm_cpu.yml --exp run --batch_size 4 --n_train 12 --n_test 4 "
    "--fm_in_scaling --tied_noise --top_n_neighbors 3 --uncertainty_weight 0.01"
)
CHAR_LM = "--width 16 --heads 2 --ffn_width 16 --layers 1 --group_size 8 --context 8 --eval_every 2"
CHECKPOINT = "results/run/models/checkpoint_last.pt"
LOSSES = "results/run/losses.csv"

Result = subprocess.CompletedProcess[str]


def run(script: str, flags: str, folder: Path, fails: bool) -> Result:
    result = run_forked(
        HOSTS / script, folder, *flags.split(), status=None, CUDA_VISIBLE_DEVICES=""
    )
    assert (result.returncode != 0) == fails, result.stderr
    assert "Traceback" not in result.stderr
    return result


def nba(folder: Path, flags: str, fails: bool = False) -> Result:
    return run("moflow_nba/fm_nba_graph_v6.py", f"{NBA} {flags}", folder, fails)


def char_lm(folder: Path, flags: str, fails: bool = False) -> Result:
    return run("char_lm/train_char_lm.py", f"{CHAR_LM} {flags}", folder, fails)


def scores(result: Result) -> list[str]:
    return re.findall(r"--J?ADE.*", result.stdout)


@pytest.fixture(scope="module")
def trained(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, Result]:
    folder = tmp_path_factory.mktemp("nba")
    return folder, nba(folder, "--epochs 2")


def test_hosts_know_nothing_of_the_package() -> None:
    for path in [*HOSTS.rglob("*.py"), *HOSTS.rglob("*.yml")]:
        assert not re.search(r"sra[_-]", path.read_text(encoding="utf-8"), re.IGNORECASE), path


def test_nba_prints_and_logs_moflows_lines(trained: tuple[Path, Result]) -> None:
    folder, result = trained
    stamp = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} +INFO +"
    for metric in ("ADE_min", "ADE_avg", "JADE_min", "JADE_avg"):
        score = r"\([1-4]\.0s\): \d+\.\d{7}"
        line = f"{stamp}--{metric}{score}\t--{metric.replace('ADE', 'FDE')}{score}$"
        assert len(re.findall(line, result.stdout, re.MULTILINE)) == 4
    assert "simulated players" in result.stdout
    assert "6/6" in result.stderr
    assert (folder / "results/run/train.log").read_text(encoding="utf-8") == result.stdout


def test_nba_checkpoint_has_moflows_layout(trained: tuple[Path, Result]) -> None:
    state = torch.load(trained[0] / CHECKPOINT, weights_only=True)
    assert list(state) == ["step", "model", "opt", "ema", "scheduler", "scaler"]
    assert state["step"] == 6
    assert "model.future_graph.out_proj.weight" in state["model"]


def test_nba_resumes_exactly(trained: tuple[Path, Result], tmp_path: Path) -> None:
    folder, whole = trained
    nba(tmp_path, "--max_steps 2")
    with (tmp_path / LOSSES).open("a") as file:
        file.write("3,9.9\n")  # as left by a run that was killed after its last checkpoint
    assert scores(nba(tmp_path, "--epochs 2 --resume")) == scores(whole)
    assert (tmp_path / LOSSES).read_text() == (folder / LOSSES).read_text()


def test_nba_evaluates_without_training(trained: tuple[Path, Result]) -> None:
    folder, whole = trained
    assert scores(nba(folder, f"--eval --exp other --ckpt {CHECKPOINT}")) == scores(whole)
    assert not list((folder / "results/other").rglob("*.pt"))


def test_nba_keeps_an_earlier_runs_checkpoint(trained: tuple[Path, Result]) -> None:
    before = (trained[0] / CHECKPOINT).read_bytes()
    assert "--resume" in nba(trained[0], "--max_steps 1", fails=True).stderr
    assert (trained[0] / CHECKPOINT).read_bytes() == before


def test_nba_refuses_bad_data(tmp_path: Path) -> None:
    assert "not a folder" in nba(tmp_path, "--data_dir nba", fails=True).stderr
    (tmp_path / "nba/original").mkdir(parents=True)
    for split in ("train", "test"):
        np.save(tmp_path / f"nba/original/nba_{split}.npy", np.zeros((4, 11, 30, 2)))
    assert "expected [N, 30, 11, 2]" in nba(tmp_path, "--data_dir nba", fails=True).stderr


def test_char_lm_resumes_exactly_whatever_the_line_endings(tmp_path: Path) -> None:
    text = "Où est la plume?\nIci, sur la table.\n" * 10
    (tmp_path / "clean.txt").write_bytes(text.encode())
    (tmp_path / "windows.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    whole = char_lm(tmp_path, "--text clean.txt --steps 5 --save whole.pt").stdout
    first = char_lm(tmp_path, "--text windows.txt --steps 2 --save parts.pt").stdout
    rest = char_lm(
        tmp_path, "--text windows.txt --steps 5 --resume parts.pt --save parts.pt"
    ).stdout

    assert re.fullmatch(r"(step [245] train_loss \d\.\d{4} val_loss \d\.\d{4}\n){3}", whole)
    assert first + rest == whole
    one, two = (torch.load(tmp_path / name, weights_only=True) for name in ("whole.pt", "parts.pt"))
    assert one["step"] == two["step"] == 5
    assert one["model"]["blocks.0.qkv.adj_inner"].shape == (6, 2, 8, 8)
    torch.testing.assert_close(one["model"], two["model"], rtol=0, atol=0)


def test_char_lm_says_when_it_generates_its_text(tmp_path: Path) -> None:
    assert "generated" in char_lm(tmp_path, "--steps 1").stderr


def test_char_lm_refuses_bad_text(tmp_path: Path) -> None:
    assert "cannot read --text" in char_lm(tmp_path, "--text a.txt", fails=True).stderr
    (tmp_path / "a.txt").write_text("To be.")
    assert "too short" in char_lm(tmp_path, "--text a.txt", fails=True).stderr
