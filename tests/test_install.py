"""Real installs, and every command of the README, from a copy of the checkout."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import RECOMMENDED, ROOT, run, write_script

OFFLINE = ["--no-deps", "--no-build-isolation", "--quiet"]
RATIO = "print(round(ratio(make().future_graph), 4) == 0.03)"


@pytest.fixture
def checkout(tmp_path):
    """A git repository with what is in the working tree now."""
    unwanted = shutil.ignore_patterns(
        ".*", "__pycache__", "*.egg-info", "build", "results", "sweeps"
    )
    copy = shutil.copytree(ROOT, tmp_path / "checkout", ignore=unwanted)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Copy"]):
        run(["git", *words], copy)
    return copy


@pytest.fixture
def python(tmp_path):
    """A new environment that borrows our dependencies, but not our package or its .pth."""
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], tmp_path)
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    borrowed = [path for path in sys.path if path.endswith("-packages")]
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    return tmp_path / "venv" / "bin" / "python"


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("source", ["wheel", "editable", "git"])
def test_the_pth_comes_and_goes(tmp_path, checkout, python, tool, source):
    if tool == "pip":
        installer, options, confirm = [python, "-m", "pip"], [], ["--yes"]
    else:
        installer, options, confirm = [sys.executable, "-m", "uv", "pip"], ["-p", python, "-n"], []
    what = ["--editable", checkout] if source == "editable" else [f"git+{checkout.as_uri()}"]
    if source == "wheel":
        run([python, "-m", "pip", "wheel", *OFFLINE, checkout], tmp_path)
        what = list(tmp_path.glob("*.whl"))
    force = ["--ignore-installed"] if tool == "pip" else []
    run([*installer, "install", *options, *OFFLINE, *force, *what], tmp_path)
    if source != "editable":
        shutil.rmtree(checkout)
    script = write_script(tmp_path, RATIO)
    assert run([python, script], tmp_path, SRA_ENV_FILE="moflow_nba").stdout == "True\n"
    assert len(list(tmp_path.glob("venv/lib/*/site-packages/zz_sra_patch.*"))) == 2
    assert "live" in run([python.with_name("sra-patch"), "doctor"], tmp_path).stdout
    run([*installer, "uninstall", *options, *confirm, "sra_patch"], tmp_path)
    assert not list(tmp_path.glob("venv/lib/*/site-packages/*sra*"))
    assert run([python, "-c", "pass"], tmp_path, **RECOMMENDED).stderr == ""


def test_the_entry_point_imports_nothing_while_no_variable_is_set(tmp_path):
    entry_point = (ROOT / "scripts" / "packaging" / "zz_sra_patch.start").read_text().strip()
    module, function = entry_point.split(":")
    source = f"import os, sys; before = set(sys.modules); import {module}; {module}.{function}()\n"
    source += "print(*sorted(set(sys.modules) - before))"
    imported = run([sys.executable, "-S", "-c", source], tmp_path, PYTHONPATH=ROOT).stdout
    assert imported.split() == ["sra_patch", module]


def test_sitecustomize_needs_no_install_and_stops_without_wrapt(tmp_path, python):
    search_path = f"{ROOT}/sra_patch/startup/site:{ROOT}/tests/hosts"
    command = [python, write_script(tmp_path, RATIO)]
    assert run(command, tmp_path, PYTHONPATH=search_path, **RECOMMENDED).stdout == "True\n"
    next(tmp_path.glob("venv/lib/*/site-packages/borrowed.pth")).unlink()
    result = run(command, tmp_path, status=1, PYTHONPATH=search_path, **RECOMMENDED)
    assert "cannot import wrapt" in result.stderr


TRAIN = """
    model = make()
    train(model, 3)
    torch.save(model.state_dict(), "last.pt")
    with torch.no_grad():
        print(f"--ADE(4s): {loss_of(model.eval()):.4f}\\t--FDE(4s): 1.0")
"""


def test_every_command_of_the_readme(checkout, python):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    commands = "".join(blocks).replace("quickstart.sh", "quickstart.sh --max_steps 2 --n_test 2")
    commands = commands.replace("test.sh", "test.sh tests/test_maths.py -k nan -n 0")
    write_script(checkout, TRAIN)
    result = run(
        ["bash", "-ec", commands],
        checkout,
        PATH=f"{python.parent}:{os.environ['PATH']}",
        PIP_NO_BUILD_ISOLATION="false",  # pip reads this one inverted
        PIP_NO_INDEX=1,
        PYTHON=python,
        COLUMNS=120,
        COVERAGE="",
        UV="",
    )
    assert re.search(r"as written +│ 100% ", result.stdout)
    assert re.search(r"edge fix and cap +│ 0% +│ 0.030", result.stdout)
    assert "1 passed" in result.stdout
    assert "last.pt: healthy" in result.stdout
    assert "<svg" in Path(checkout, "caps.html").read_text()
