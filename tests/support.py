"""Running scripts and commands as a user would."""

import contextlib
import functools
import io
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from unittest import mock

import pytest
import torch
from optional_libraries import find_import_error

import sra_patch
from sra_patch.cli import main

ROOT = Path(__file__).resolve().parents[1]
TEST_HOSTS = ROOT / "tests" / "hosts"
SCRIPTS = ROOT / "tests" / "scripts"
NBA_HOST = ROOT / "scripts" / "hosts" / "moflow_nba"
PRELUDE = "import copy, os, sys; from hand_edit import *; from small_host import *\n"
RECOMMENDED = {"SRA_EDGE_FIX": "1", "SRA_RES_CAP_REL": "0.03"}
PRUNE_HALF = {"SRA_PRUNE_AT_STEP": 3, "SRA_PRUNE_FRACTION": 0.5, "SRA_PRUNE_TARGET": "*"}


def require_library(module_name):
    """Skip the running test if `module_name` is given and cannot be imported."""
    if module_name and (reason := find_import_error(module_name)):
        pytest.skip(reason)


def require_compiler():
    if torch.__version__ < "2.1" and sys.version_info >= (3, 11):
        pytest.skip("torch.compile of this torch needs Python 3.10")


def environment(variables):
    search_path = os.pathsep.join(filter(None, [str(TEST_HOSTS), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": search_path} | {k: str(v) for k, v in variables.items()}


def checked(result, status):
    assert status in (None, result.returncode), result.stdout[-2000:] + result.stderr[-6000:]
    return result


def run(command, cwd, *, status=0, **variables):
    """`status` is the exit status expected, or None for any. Keywords are the environment."""
    options = {"capture_output": True, "text": True, "timeout": 500}
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=environment(variables), **options)
    return checked(result, status)


@functools.cache
def fork_server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, ROOT / "tests" / "fork_server.py"], **pipes)


def run_forked(script, cwd, *words, status=0, **variables):
    """As `run`, in a process that has imported torch already."""
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        request = {"script": str(script), "folder": str(cwd), "streams": [out.name, err.name]}
        request["words"] = list(map(str, words))
        server = fork_server()
        print(json.dumps(request | {"environment": environment(variables)}), file=server.stdin)
        server.stdin.flush()
        returncode = int(server.stdout.readline())
        return checked(
            subprocess.CompletedProcess(script, returncode, out.read(), err.read()), status
        )


def write_script(folder, source, prelude=True):
    path = folder / "train.py"
    path.write_text(PRELUDE * prelude + textwrap.dedent(source))
    return path


def run_script(folder, source, *words, prelude=True, fresh=False, **options):
    """`source` is a file of tests/scripts, as "topic/name.py", or a few lines of code.

    A `fresh` script, or one without the prelude, gets a new interpreter and the .pth file.
    """
    script = SCRIPTS / source if source.endswith(".py") else write_script(folder, source, prelude)
    if fresh or not prelude:
        return run([sys.executable, script, *words], folder, **options)
    return run_forked(script, folder, *words, **options)


def cli(folder, *words, fresh=False, **options):
    if words[0] in ("inspect", "export") and not fresh:  # they import torch
        return run_forked(ROOT / "sra_patch" / "__main__.py", folder, *words, **options)
    return run([sys.executable, "-m", "sra_patch", *words], folder, **options)


def run_doctor(directory, script, *words, options=(), status=0, **variables):
    """Run the doctor in this process, and `script` in a fork. Return its findings.

    It takes a tenth of the time of `cli`, but does not cover how the doctor starts a command.
    """

    def run_command(command, command_environment, _):
        result = run_forked(script, directory, *words, status=None, **command_environment)
        print(result.stderr, file=sys.stderr)
        return result.returncode

    fork_server()  # before the variables are set
    with (
        mock.patch.dict(os.environ, environment(variables)),
        mock.patch("sra_patch.doctor.launch._run", run_command),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
    ):
        actual_status = main(["doctor", "--json", "--no-overlay", *options, "--", sys.executable])
    assert status in (None, actual_status), stdout.getvalue()
    return json.loads(stdout.getvalue())


@contextlib.contextmanager
def layer_on(**variables):
    """In this very process, for tests that try hundreds of hosts."""
    with mock.patch.dict(os.environ, {name: str(value) for name, value in variables.items()}):
        sra_patch.activate()
        try:
            yield
        finally:
            sra_patch.deactivate()
