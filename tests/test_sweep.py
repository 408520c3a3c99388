"""`sra-patch sweep`, through real processes."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sra_patch.errors import UsageError
from sra_patch.experiments import load_report, run_sweep

SWEEP = [sys.executable, "-m", "sra_patch", "sweep", "--out", "out"]
HOST = [sys.executable, "-S", str(Path(__file__).parent / "data" / "sweep_host.py")]
FAKE_SLURM = Path(__file__).parent / "data" / "fake_slurm"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(*words):
    return subprocess.run([*SWEEP, *words], capture_output=True, text=True, timeout=60)


@contextlib.contextmanager
def started(*words):
    def heed_control_c():  # a shell's background job starts with it ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [*SWEEP, *words]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=heed_control_c) as process:
        try:
            yield process
        finally:
            process.kill()


def log(run, attempt=1):
    return Path("out/runs", run, f"attempt-{attempt}", "output.log")


def seen(run, attempt=1):
    """The arguments and environment that the host printed."""
    return json.loads(log(run, attempt).read_text().splitlines()[0])


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def hanging_processes(run):
    wait_for(lambda: log(run).exists() and "hanging\n" in log(run).read_text())
    return [int(pid) for pid in log(run).read_text().splitlines()[-1].split()[:-1]]


def alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    return False


def test_each_run_gets_its_own_arm_and_nothing_else(monkeypatch):
    monkeypatch.setenv("SRA_SOFT_START", "1")
    Path("my arm.env").write_text("\ufeffSRA_EDGE_FIX=1\r\nTOKEN=secret\r\nSRA_LOG_DIR=x\r\n")
    words = ["{name}", "s={seed}", "{other} {} ${name}; $(ls) *"]
    result = sweep(
        *("--env", "my arm.env", "--grid", "SRA_RES_CAP_REL=0.01,0.1", "--seeds", "3-4"),
        *("--gpus", "5,7", "--", *HOST, *words),
    )
    assert result.returncode == 0, result.stderr
    assert "not SRA_SOFT_START" in result.stderr
    name = "my_arm-res_cap_rel_0.1-seed3"
    assert seen(name)["words"] == [name, "s=3", words[2]]
    assert seen(name)["variables"] == {
        "SRA_EDGE_FIX": "1",
        "SRA_RES_CAP_REL": "0.1",
        "SRA_LOG_DIR": str(log(name).resolve().with_name("record")),
        "CUDA_VISIBLE_DEVICES": "7",
        "TOKEN": "secret",
    }
    assert "secret" not in Path("out/sweep.json").read_text()
    assert [len(arm.runs) for arm in load_report("out").arms.values()] == [2, 2]


def test_a_failure_stops_nothing_and_only_it_runs_again():
    words = ["--env", "off,edge_fix", "--", *HOST, "{name}"]
    Path("off.fail").touch()
    result = sweep(*words)
    assert result.returncode == 1
    assert "[bold]out of memory" in result.stderr
    assert [run.state for run in load_report("out").runs] == ["failed", "done"]
    Path("off.fail").unlink()
    assert sweep(*words).returncode == 0
    assert "out of memory" in log("off").read_text()
    assert not log("edge_fix", 2).exists()
    report = load_report("out")
    assert [len(run.curve) for run in report.runs] == [2, 2]
    assert "were not resumed, and do not count: off" in report.markdown()


def test_a_baseline_and_a_grid_go_in_one_command():
    words = [
        "--baseline",
        "edge_fix",
        "--env",
        "off",
        "--grid",
        "SRA_RES_CAP=1,2",
        "--",
        *HOST,
        "{name}",
    ]
    assert sweep(*words).returncode == 0
    assert "SRA_RES_CAP" not in load_report("out").runs[0].settings
    found = load_report("out").comparisons
    assert {arm: each.baseline for arm, each in found.items()} == {
        "off-res_cap_1": "edge_fix",
        "off-res_cap_2": "edge_fix",
    }


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_sweep_leaves_no_orphan_and_resumes(number):
    words = ["--env", "off", "edge_fix", "--", *HOST, "{name}"]
    Path("off.hang").touch()
    with started(*words) as process:
        pids = hanging_processes("off")
        with pytest.raises(UsageError, match="another sweep is running"):
            run_sweep([*HOST, "{name}"], "out")
        process.send_signal(number)
        if process.wait() == -signal.SIGKILL:
            wait_for(lambda: not any(map(alive, pids)))
            return
        assert process.returncode == 130
    assert not any(map(alive, pids))
    assert [run.state for run in load_report("out").runs] == ["unfinished", "not started"]
    Path("off.hang").unlink()
    assert set(run_sweep([*HOST, "{name}"], "out", envs=["off", "edge_fix"]).values()) == {"done"}
    assert log("off").exists()
    assert len(load_report("out").runs[0].curve) == 2


def test_a_diverged_run_gives_up_its_slot_for_good():
    Path("off.diverge").touch()
    Path("off.hang").touch()
    for _ in range(2):
        states = run_sweep([*HOST, "{name}"], "out", envs=["off", "edge_fix"], stop_diverged=True)
        assert states == {"off": "stopped", "edge_fix": "done"}
    assert not log("off", 2).exists()
    assert load_report("out").runs[0].verdict == ("diverged", 3, 2)


def test_a_folder_takes_more_arms_but_no_other_experiment(monkeypatch):
    command = [*HOST, "{seed}"]
    Path("arm.env").write_text("SRA_RES_CAP=1")
    run_sweep(command, "out", envs=["arm.env"], pattern="val_loss")
    Path("arm.env").write_text("# the same\nSRA_RES_CAP=1.0\nSRA_EDGE_FIX=0")
    run_sweep(command, "out", envs=["arm.env", "off"], jobs=2)
    assert [(run.attempts, run.final) for run in load_report("out").runs] == [(1, 2.5), (1, 2.5)]
    plan = Path("out/sweep.json").read_text()
    Path("arm.env").write_text("SRA_RES_CAP=2")
    with pytest.raises(UsageError, match="other settings: SRA_RES_CAP"):
        run_sweep(command, "out", envs=["arm.env"])
    with pytest.raises(UsageError, match="another command"):
        run_sweep([*command, "--fast"], "out")
    monkeypatch.chdir("out")
    with pytest.raises(UsageError, match="another directory"):
        run_sweep(command, ".")
    assert Path("sweep.json").read_text() == plan
    for text, cause in [
        (plan.replace('"format_version": 1', '"format_version": 2'), "format version 2"),
        (plan[:50], "damaged"),
        ('{"format_version": 1}', "damaged"),
    ]:
        Path("sweep.json").write_text(text)
        with pytest.raises(UsageError, match=cause):
            run_sweep(command, ".")
    Path("sweep.json").unlink()
    with pytest.raises(UsageError, match="has a runs folder"):
        run_sweep(command, ".")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": {"SRA_RESCAP_REL": [0.1]}}, "cannot vary SRA_RESCAP_REL"),
        ({"grid": {"SRA_RES_CAP": [1, -1]}}, "arm res_cap_-1: SRA_RES_CAP=-1 is not valid"),
        ({"grid": {"SRA_RES_CAP": ["0", "03"]}}, "decimal points"),
        ({"grid": {"SRA_PRUNE_FRACTION": [0.5]}}, "SRA_PRUNE_AT_STEP"),
        ({"envs": ["off", "off"]}, "two arms"),
        ({"envs": ["nested.env"]}, "SRA_ENV_FILE itself"),
        ({"envs": ["no_prefix.env"]}, "none of our variables"),
        ({"seeds": [0, 1]}, "no {seed}"),
        ({"jobs": 0}, "1 or more"),
        ({"gpus": ["all"]}, "not a GPU"),
        ({"gpus": [0], "slurm": {}}, "gres"),
        ({"detach": True}, "needs --slurm"),
        ({"pattern": "("}, "not a regular expression"),
        ({"command": []}, "no command"),
        ({"command": ["no-such-program"]}, "cannot run"),
    ],
)
def test_bad_input_starts_nothing(options, cause):
    Path("nested.env").write_text("SRA_ENV_FILE=off")
    Path("no_prefix.env").write_text("EDGE_FIX=1")
    with pytest.raises(UsageError, match=cause):
        run_sweep(**{"command": HOST, "out": "out"} | options)
    assert not Path("out").exists()


def test_bad_seeds_exit_with_a_message():
    result = sweep("--seeds", "2-1", "--", *HOST, "{seed}")
    assert (result.returncode, "not a seed" in result.stderr) == (2, True)


def test_a_program_that_cannot_start_is_a_failed_run():
    assert run_sweep(["./{name}.sh"], "out") == {"host": "failed"}
    assert "cannot run" in log("host").read_text()


def test_a_terminal_gets_the_live_table():
    ours, theirs = pty.openpty()
    shown = b""
    environment = os.environ | {"TERM": "xterm", "LINES": "5"}
    with subprocess.Popen([*SWEEP, "--", *HOST, "x"], stderr=theirs, env=environment):
        os.close(theirs)
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while block := terminal.read(4096):
                shown += block
    assert b"0 of 1 runs ended" in shown
    assert b"1 of 1 runs ended" in shown


def test_slurm_jobs_are_submitted_once_and_run_like_local_ones(monkeypatch):
    pytest.importorskip("submitit")
    monkeypatch.setenv("PATH", f"{FAKE_SLURM}{os.pathsep}{os.environ['PATH']}")
    command = [*HOST, "{name}"]
    with pytest.raises(UsageError, match="Slurm refused"):
        run_sweep(command, "out", envs=["edge_fix"], slurm={"partition": "missing"})
    words = ["--env", "edge_fix", "--slurm", "time=5:00", "exclusive", "--detach", "--", *command]
    assert sweep(*words).returncode == 0
    assert "#SBATCH --time=5:00\n" in Path("job.sh").read_text()
    assert "wckey" not in Path("job.sh").read_text()
    assert "#SBATCH --exclusive\n" in Path("job.sh").read_text()
    with pytest.raises(UsageError, match="still has jobs"):
        run_sweep(command, "out", envs=["edge_fix"])
    with pytest.raises(UsageError, match="Slurm refused"):
        run_sweep(command, "out", envs=["edge_fix", "off"], slurm={"partition": "missing"})
    assert not Path("cancelled").exists()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sra_patch.experiments.sweep.Progress.update", _press_control_c)
        run_sweep(command, "out", envs=["edge_fix"], slurm={})
    assert Path("cancelled").read_text() == "7\n"
    assert Path("queue").read_text() == "7 PENDING\n"

    job = {"SLURM_JOB_ID": "7", "SRA_WATCHDOG_STEPS": "3"}
    subprocess.run(["bash", "job.sh"], env=os.environ | job, check=True, capture_output=True)
    assert run_sweep(command, "out", envs=["edge_fix"], slurm={}) == {"edge_fix": "done"}
    assert seen("edge_fix")["variables"]["SRA_EDGE_FIX"] == "1"
    assert "SRA_WATCHDOG_STEPS" not in seen("edge_fix")["variables"]


def test_slurm_names_what_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "submitit", None)
    with pytest.raises(UsageError, match=r"pip install submitit"):
        run_sweep(HOST, "out", slurm={})


def _press_control_c(*_):
    raise KeyboardInterrupt
