"""The three rules: off is untouched, on is proven, and only what was asked."""

import sys

import pytest
from support import RECOMMENDED, cli, run, write_script

from sra_patch import __version__


@pytest.mark.parametrize("variables", [{}, {"SRA_TOOLKIT": "x"}, {"SRA_RES_CAP": "0,5"}])
def test_a_process_without_torch_runs_as_ever(script, variables):
    source = "import sys; print([m for m in ('torch', 'wrapt', 'dotenv') if m in sys.modules])"
    result = script(source, prelude=False, **variables)
    assert (result.stdout, result.stderr) == ("[]\n", "")


@pytest.mark.parametrize("variables", [{}, RECOMMENDED | {"SRA_DISABLE": "yes"}])
def test_off_leaves_torch_alone(script, variables):
    source = "make()(batch()); assert 'sra_patch.layer' not in sys.modules"
    assert script(source, fresh=True, **variables).stderr == ""


@pytest.mark.parametrize(
    ("variables", "said"),
    [({"SRA_RES_CAP": "0,03"}, "not valid"), ({"SRA_RESCAP": 1}, "SRA_RES_CAP?")],
)
@pytest.mark.parametrize("caught", ["Exception", "BaseException"])
def test_a_mistake_cannot_be_swallowed(script, variables, said, caught):
    result = script("rules/swallow_the_import_error.py", caught, fresh=True, status=1, **variables)
    assert result.stdout == ""
    assert said in result.stderr


@pytest.mark.parametrize("around", ["{}", "threading.Thread(target=lambda: {}).start()"])
def test_nothing_to_patch_stops_at_the_first_step(script, around):
    call = "train(make(name='social_graph'), 5, after=print)"
    result = script(f"import threading\n{around.format(call)}", status=1, **RECOMMENDED)
    assert result.stdout == ""
    assert "social_graph (FutureGraph)" in result.stderr
    assert "Set SRA_TARGET=social_graph" in result.stderr


def test_an_evaluation_is_told_at_exit_and_loses_no_output(script, tmp_path):
    source = "log = open('log', 'w'); log.write('kept'); make(name='other')(batch()); sys.exit(0)"
    assert "other (FutureGraph)" in script(source, status=1, **RECOMMENDED).stderr
    assert (tmp_path / "log").read_text() == "kept"


def test_a_host_keeps_its_own_error(script):
    stderr = script("make().future_graph(torch.ones(2, 2, 2, 5))", status=1, **RECOMMENDED).stderr
    assert "shapes cannot be multiplied" in stderr.splitlines()[-1]


def test_a_forked_worker_keeps_its_own_error(script):
    source = """
        import multiprocessing
        work = lambda: make(name="other")(batch()) + 1 / 0
        multiprocessing.get_context("fork").Process(target=work).start()
    """
    assert "ZeroDivisionError" in script(source, **RECOMMENDED).stderr


def test_a_graph_that_is_never_called_stops_the_run(script):
    source = "model = make(); model.other = nn.Identity(); model.name = 'other'\n"
    source += "train(model, 9, after=print)"
    result = script(source, status=1, SRA_WATCHDOG_STEPS=4, **RECOMMENDED)
    assert result.stdout.split() == ["1", "2", "3"]
    assert "never ran" in result.stderr


def test_a_forward_replaced_on_the_instance_stops_the_run(script):
    source = """
        model = make()
        model.future_graph.forward = lambda x: x + model.future_graph.gate(x)
        train(model, 2)
    """
    assert "forward() has not run" in script(source, status=1, **RECOMMENDED).stderr


def test_launchers_and_data_workers_are_not_stopped(script):
    result = script("rules/data_workers.py", fresh=True, **RECOMMENDED)
    assert result.stderr.count("sra-patch:") == 1


@pytest.mark.parametrize("target", ["nothing, soc*", "FutureGraph"])
def test_a_target_by_glob_or_class_even_at_the_root(script, target):
    source = f"""
        assert ratio(make(name="social").social) < 0.0301
        assert (ratio(FutureGraph()) < 0.0301) == {target == "FutureGraph"}
    """
    stderr = script(source, SRA_TARGET=target, SRA_ENV_FILE="moflow_nba").stderr
    assert "SRA_RES_CAP_REL=0.03 (from moflow_nba)" in stderr
    assert "patched FutureGraph.build" in stderr


def test_every_combination_of_toggles_by_activate(script):
    assert script("rules/every_combination.py").stdout.split() == ["0"] * 31


def test_a_host_that_applies_the_scale_itself_gets_it_once(script):
    result = script("rules/host_reads_the_scale.py", fresh=True, SRA_GATE_SCALE=0.5)
    assert result.stdout == "{0.5}\n"


def test_a_scale_reaches_child_processes_unless_the_launcher_sets_another(script):
    source = """
        import subprocess
        show = "import sra_patch.settings as s, os; print(s.read_settings(os.environ).gate_scale)"
        alone = {"SRA_GATE_SCALE": os.environ["SRA_GATE_SCALE"]}
        for env in (None, dict(os.environ), os.environ | {"SRA_GATE_SCALE": "1"}, alone):
            subprocess.run([sys.executable, "-c", show], env=env)
    """
    result = script(source, SRA_GATE_SCALE=0.5)
    assert result.stdout.split() == ["0.5", "0.5", "1.0"]
    assert "SRA_PATCH_REAL_VALUES, which is not set" in result.stderr


def test_run_works_without_the_pth_and_chains_sitecustomize(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("print('theirs')")
    script = write_script(tmp_path, "print(round(ratio(make().future_graph), 4)); sys.exit(7)")
    # Without site there is no .pth, so the script itself imports sitecustomize.
    start = f"import sitecustomize, runpy; runpy.run_path({str(script)!r})"
    command = ["run", "--env", "moflow_nba", "--", sys.executable, "-S", "-c", start]
    search_path = ":".join([str(tmp_path / "site"), *filter(None, sys.path)])
    result = cli(tmp_path, *command, status=7, PYTHONPATH=search_path)
    assert result.stdout.split()[-2:] == ["theirs", "0.03"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run", "no command"),
        ("run python x.py", "put -- before"),
        ("run -- no-such-program", "cannot run"),
        ("run --env nope -- true", "neither a file nor a preset"),
    ],
)
def test_run_explains_mistakes(tmp_path, words, said):
    assert said in cli(tmp_path, *words.split(), status=2).stderr


@pytest.mark.parametrize("words", ["--help", "--version", "run -- true", "report log", "doctor"])
def test_commands_that_never_import_torch(tmp_path, words):
    (tmp_path / "log").write_text("Epoch 1 Best Of 20: ADE: 0.39 FDE: 0.66\n")
    command = [sys.executable, "-X", "importtime", "-m", "sra_patch", *words.split()]
    result = run(command, tmp_path, **RECOMMENDED)
    assert " torch\n" not in result.stderr
    assert words != "--version" or __version__ in result.stdout
