"""Running the command that the doctor examines, so that it can change no file that exists."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from sra_patch.doctor import child_guard, overlay
from sra_patch.doctor.diagnosis import FINDINGS
from sra_patch.doctor.write_guard import ENDED
from sra_patch.errors import UsageError
from sra_patch.processes import adopt_orphans, end_tree
from sra_patch.settings.launch import DOCTOR_VARIABLE


def examine(
    command: list[str], environment: dict[str, str], requests: list[str], may_overlay: bool
) -> tuple[dict[str, Any], int]:
    """Return the findings and the exit status of `command`. `requests` are `WANTS_*` names."""
    if not shutil.which(command[0]):
        hint = "\nPut variables before sra-patch itself." if "=" in command[0] else ""
        raise UsageError(f"cannot run {command[0]}: no such program.{hint}")
    with tempfile.TemporaryDirectory(prefix="sra-patch-doctor-") as name:
        folder = Path(name).resolve()
        in_view = [sys.executable, "-I", "-S", overlay.__file__, str(folder)]
        has_view = may_overlay and subprocess.run(in_view, capture_output=True).returncode == 0
        if not has_view and not child_guard.is_harmless(command):
            raise UsageError(
                f"without a copy-on-write view of the files, {command[0]} could not be kept from "
                "changing them.\nGive the doctor the Python command itself."
            )
        for request in requests:
            (folder / request).touch()
        # Compiling would take far longer than the few steps that we need.
        environment |= {DOCTOR_VARIABLE: str(folder), "TORCHDYNAMO_DISABLE": "1"}
        status = _run(in_view + command if has_view else command, environment, folder)
        ended, skipped = (_text(folder / each) for each in (ENDED, child_guard.SKIPPED))
        if not (findings := _text(folder / FINDINGS)):
            cause = f"was stopped when {ended}," if ended else f"ended with exit status {status}"
            raise UsageError(
                f"the command {cause} before it ran a torch model, so there is nothing to examine."
                + "".join(f"\nIt was not allowed to run: {line}" for line in skipped.splitlines())
            )
        return json.loads(findings) | {
            "protection": "overlay" if has_view else "guard",
            "was_cut_short": bool(ended),
            "new_files": _new_files(folder),
            "skipped_commands": skipped.splitlines(),
        }, status


def _run(command: list[str], environment: dict[str, str], folder: Path) -> int:
    adopt_orphans()
    script = subprocess.Popen(command, env=environment, stdout=sys.stderr, start_new_session=True)
    try:
        while script.poll() is None and not _was_stopped(folder):
            with contextlib.suppress(subprocess.TimeoutExpired):
                script.wait(0.02)
    finally:
        end_tree(script, politely=False)  # its workers too, and a shell script's next command
    return script.wait()


def _was_stopped(folder: Path) -> bool:
    findings = _text(folder / FINDINGS)
    return bool(_text(folder / ENDED) or (findings and json.loads(findings)["stopped_because"]))


def _new_files(folder: Path) -> list[str]:
    made = [os.fsdecode(note.read_bytes()) for note in folder.glob("*.made")]
    return sorted(path for path in made if os.path.isfile(path) and "__pycache__" not in path)


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else ""
