"""`sra-patch doctor`: what it finds, what it advises, and that it changes no file."""

import json
import os
import re
import sys

import pytest
from support import (
    NBA_HOST,
    ROOT,
    TEST_HOSTS,
    cli,
    require_library,
    run_doctor,
    run_forked,
    write_script,
)

from sra_patch.doctor.child_guard import is_harmless
from sra_patch.doctor.report import report

SCRIPTS = ROOT / "tests" / "scripts" / "doctor"
DIFFUSION = TEST_HOSTS / "diffusion_host.py"


def doctor(folder, script, *options, **variables):
    """`script` is a file, or a few lines of source."""
    if isinstance(script, str):
        script = write_script(folder, script)
    return cli(folder, "doctor", *options, "--", sys.executable, script, **variables)


def get_report(directory, script, *options, **variables):
    """As `doctor`, through a fork. Returns the report as text."""
    if isinstance(script, str):
        script = write_script(directory, script)
    return report(run_doctor(directory, script, options=options, **variables))


def test_the_doctor_measures_advises_and_lets_nothing_be_overwritten(tmp_path):
    for name in ("log.txt", "last.pt"):
        (tmp_path / name).write_text("precious")
    result = doctor(tmp_path, SCRIPTS / "overwrites_its_files.py", "--json")
    found = json.loads(result.stdout)
    [graph] = found["graphs"]
    assert f"{graph['ratio']['max']:.4f}"[:-1] in result.stderr
    assert graph["builders"][0]["crossing_share"] == 1
    assert graph["would_clip"]["SRA_RES_CAP=6.0"] == 0
    assert graph["gradient_reaches_out_proj"] is True
    assert found["advice"]["line"] == "SRA_EDGE_FIX=1"
    assert [(tmp_path / name).read_text() for name in ("log.txt", "last.pt")] == ["precious"] * 2


@pytest.mark.parametrize(
    ("source", "variables", "status", "said"),
    [
        (
            "m = make(); m.head.requires_grad_(False).weight.zero_(); train(m, 9)",
            {},
            0,
            "does NOT reach",
        ),
        ("EDIT['edges'] = True; make()(batch())", {}, 0, "edges were right"),
        ("make()(batch()[:1, :1])", {}, 1, "could not be checked"),
        ("train(make(name='social'), 99)", {}, 1, "SRA_TARGET=social"),
    ],
)
def test_the_doctors_other_verdicts(tmp_path, source, variables, status, said):
    assert said in get_report(tmp_path, source, status=status, **variables)


@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("make()(batch()); 1 / 0", 1, "failed with exit status 1"),
        ("print('no model')", 2, "nothing to examine"),
    ],
)
def test_a_script_that_fails_or_runs_no_model(tmp_path, source, status, said):
    assert said in doctor(tmp_path, source, status=status).stderr


def test_the_doctor_shows_the_installation(tmp_path):
    found = json.loads(cli(tmp_path, "doctor", "--json", "--env", "mid", SRA_RES_CAP=2).stdout)
    assert found["pth_is_live"] is True
    assert found["settings"]["SRA_RES_CAP"] == {"value": "2", "source": "environment"}
    assert found["settings"]["SRA_GATE_INIT"] == {"value": "0.1", "source": "mid"}
    assert "not valid" in cli(tmp_path, "doctor", status=1, SRA_RES_CAP="x").stdout


def sampling(folder, *command, **variables):
    findings = run_doctor(folder, *command, options=["--sampling"], **variables)
    return findings["sampling"], findings["advice"]["line"], " ".join(findings["advice"]["reasons"])


@pytest.mark.parametrize(("form", "mismatched"), [("truth", ["future"]), ("draft", [])])
def test_the_examples_mismatch_is_named_only_where_it_is(tmp_path, form, mismatched):
    flags = "--cfg cfg/nba/cor_fm_cpu.yml --n_train 8 --n_test 2 --batch_size 2 --eval_every 3"
    found, _, said = sampling(
        tmp_path,
        NBA_HOST / "fm_nba_graph_v6.py",
        *flags.split(),
        "--graph_input",
        form,
        SRA_EDGE_FIX=int(form == "truth"),
    )
    assert found["mismatched_inputs"] == mismatched
    assert ("A cap only limits the harm" in said) == bool(mismatched)
    assert [step["step"] for step in found["steps"]] == list(range(1, 11))
    assert found["training_ratio"]["median"] > 0 < found["steps"][-1]["drift"]["uncapped"]
    assert ("again with SRA_EDGE_FIX=1" in said) == (form == "draft")


def test_the_drift_is_what_a_hand_edit_measures_on_a_host_of_another_shape(tmp_path):
    words = "truth", "self-conditioned"
    found, line, _ = sampling(tmp_path, DIFFUSION, *words)
    uncapped, capped = json.loads(run_forked(DIFFUSION, tmp_path, "by-hand", *words).stdout)
    for arm, expected in (("uncapped", uncapped), ("SRA_RES_CAP_REL=0.03", capped)):
        assert [step["drift"][arm] for step in found["steps"]] == pytest.approx(expected, rel=1e-3)
    assert uncapped[-1] > 0.02 and line.startswith("SRA_RES_CAP_REL=")
    assert (found["mismatched_inputs"], found["drift_is_approximate"]) == (["goals"], False)


def test_a_noised_sample_is_no_mismatch_where_the_noise_is_the_only_draw(tmp_path):
    found, _, _ = sampling(tmp_path, DIFFUSION, "truth", "dataset")
    assert found["inputs"]["noisy"]["training"] == "noised data"
    assert found["mismatched_inputs"] == ["goals"]


@pytest.mark.parametrize(
    ("words", "calls", "said"),
    [
        ("faint guided unseeded", 10, "That is little, so it needs no cap"),
        ("faint blind", 5, "Uncapped, noisy drifts"),
        ("evaluate broken", 5, "not finite.*cannot tell whether a cap"),
        ("one-shot", 0, "With no feedback, it needs no cap"),
        ("evaluate thresholded faint", 5, "cannot tell whether the graph is fed.*is approximate"),
    ],
)
def test_advice_follows_from_what_was_seen(tmp_path, words, calls, said):
    found, line, reasons = sampling(tmp_path, DIFFUSION, *words.split())
    assert (len(found["steps"]), found["mismatched_inputs"], line) == (calls, [], "")
    assert re.search(said, reasons)


def test_without_a_pass_the_doctor_says_that_it_cannot_tell(tmp_path):
    assert "cannot tell" in get_report(tmp_path, "train(make(), 5)", "--sampling", status=1)


def test_a_pass_that_does_not_repeat_gets_no_drift(tmp_path):
    stdout = get_report(tmp_path, SCRIPTS / "unrepeatable_pass.py", "--sampling")
    assert "could not be repeated" in stdout and "uncapped" not in stdout


def test_a_sampler_in_numpy_is_not_told_that_it_needs_no_cap(tmp_path):
    stdout = get_report(tmp_path, SCRIPTS / "sampler_in_numpy.py", "--sampling", status=1)
    assert "goes to numpy" in " ".join(stdout.split()) and "no cap" not in stdout


def test_edges_that_are_passed_in_are_repaired_in_each_replay(tmp_path):
    found, _, _ = sampling(tmp_path, SCRIPTS / "edges_passed_in.py", SRA_EDGE_FIX=1)
    assert found["drift_problem"] is None and found["steps"][-1]["drift"]["uncapped"] > 0


def contents(folder):
    paths = [path for path in folder.rglob("*") if path.is_symlink() or path.is_file()]
    return {
        path: (
            os.readlink(path) if path.is_symlink() else path.read_bytes(),
            path.lstat().st_mtime_ns,
        )
        for path in paths
    }


@pytest.mark.parametrize("options", [[], ["--no-overlay"]])
def test_a_careless_start_changes_no_file_and_is_measured(tmp_path, options):
    names = "train.log ckpt/best.pt code/model.py model.py order.txt settings.txt old.log last.pt"
    names += " by_shell.txt by_program.txt by_child.txt ../code/model.py"
    for path in (tmp_path / "exp" / name for name in names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(path))
    (tmp_path / "exp" / "runs.db").touch()
    (tmp_path / "latest-run").symlink_to("code")
    before = contents(tmp_path)
    command = [sys.executable, TEST_HOSTS / "careless_start.py"]
    found = json.loads(cli(tmp_path, "doctor", "--json", *options, "--", *command).stdout)
    assert before.items() <= contents(tmp_path).items()
    assert (found["steps"], found["advice"]["line"]) == (3, "SRA_EDGE_FIX=1")
    assert len(found["skipped_commands"]) == (2 if found["protection"] == "guard" else 0)


@pytest.mark.parametrize("options", [[], ["--no-overlay"]])
def test_h5py_changes_no_file(tmp_path, options):
    require_library("h5py")
    (tmp_path / "samples.h5").write_text("precious")
    source = "import h5py; h5py.File('samples.h5', 'w').close(); make()(batch())"
    assert "SRA_EDGE_FIX=1" in doctor(tmp_path, source, *options).stdout
    assert (tmp_path / "samples.h5").read_text() == "precious"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ([sys.executable, "-c", "import os; os.rename('exp', 'old')"], "about to move exp"),
        ([sys.executable, "-c", "import io; io.FileIO('exp/log', 'w')"], "about to change exp/log"),
        ([sys.executable, "-c", "import os; os.execlp('rm', 'rm', 'exp/log')"], "about to run"),
        (["sh", "-c", "rm exp/log; python train.py"], "Give the doctor the Python command"),
    ],
)
def test_what_the_guard_cannot_make_harmless_is_not_done(tmp_path, command, said):
    (tmp_path / "exp").mkdir()
    (tmp_path / "exp" / "log").write_text("precious")
    for options in ([], ["--no-overlay"]):
        result = cli(tmp_path, "doctor", *options, "--", *command, status=2)
        assert (tmp_path / "exp" / "log").read_text() == "precious"
    assert said in result.stderr


@pytest.mark.parametrize(
    ("words", "may_run"),
    [
        (["python", "train.py", "-E", "5"], True),
        (["python", "-um", "train", "-S", "1"], True),
        (["python", "-Werror::ImportWarning", "train.py"], True),
        (["python", "-uI", "train.py"], False),
        (["python", "-u", "-X", "dev", "-S", "train.py"], False),
        (["git", "log", "-1"], True),
        (["git", "log", "-1", "--output=log.txt"], False),
        (["sh", "-c", "echo don't"], False),
    ],
)
def test_which_commands_the_guard_lets_run(words, may_run):
    assert is_harmless(words) is may_run


def test_a_model_with_no_graph_is_told_what_a_pruning_would_take(tmp_path):
    source = "train(nn.Sequential(nn.Linear(2, D), GraphLinear(), nn.Linear(D, 2)), 9)"
    stdout = get_report(tmp_path, source)
    assert "by default would take 64 of the 96 values" in stdout
    assert "SRA_TARGET" not in stdout


def test_a_validation_on_single_scenes_does_not_hide_the_edges(tmp_path):
    source = """
        model = make()
        for agents in torch.randint(2, 20, (80,)).tolist():
            torch.no_grad()(model)(torch.randn(1, 1, agents, 2))
        train(model, 9)
    """
    findings = run_doctor(tmp_path, write_script(tmp_path, source))
    assert findings["advice"]["line"] == "SRA_EDGE_FIX=1"


def test_feedback_that_the_replay_misses_is_not_given_as_no_drift(tmp_path):
    source = """
        train(model := make(), 3)
        x = batch()
        for _ in range(4):
            x.data = x.data + torch.no_grad()(model.eval())(x).data
    """
    stdout = doctor(tmp_path, source, "--sampling").stdout
    assert "cannot be replayed" in stdout and "needs no cap" not in stdout
