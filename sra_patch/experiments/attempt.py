"""One attempt at one run, in a process that does nothing else: here, or as a Slurm job."""

import os
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

from sra_patch.experiments.folder import LOG, RECORD, RESULT, RunFolder, write_json
from sra_patch.experiments.log_reader import LogReader
from sra_patch.experiments.metric import Metric
from sra_patch.experiments.status import judge
from sra_patch.processes import adopt_orphans, end_tree
from sra_patch.settings.launch import child_environment

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Task:
    """One run of a sweep, with all that is needed to start it."""

    name: str
    folder: RunFolder
    command: list[str]
    directory: str
    variables: dict[str, str]
    metric: Metric
    stop_diverged: bool


def execute(task: Task, parent: int | None = None) -> None:
    """Run `task`. An attempt that a signal or the death of `parent` cuts short has no result."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    adopt_orphans()
    attempt = task.folder.new_attempt()
    # Python holds output back when it goes to a file, and evaluations are needed as they come.
    variables = {"PYTHONUNBUFFERED": "1", **task.variables, "SRA_LOG_DIR": str(attempt / RECORD)}
    started = time.monotonic()

    def finish(state: str, exit_code: int | None) -> None:
        seconds = round(time.monotonic() - started, 1)
        write_json(attempt / RESULT, {"state": state, "exit_code": exit_code, "seconds": seconds})

    with open(attempt / LOG, "ab") as log:
        try:
            process = subprocess.Popen(
                task.command,
                cwd=task.directory,
                env=child_environment(variables, inherit=False),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            log.write(f"sra-patch: cannot run the command: {error}\n".encode())
            return finish("failed", None)
    reader = LogReader(attempt / LOG, task.metric)
    evaluations_judged = 0
    try:
        while not signals and parent in (None, os.getppid()):
            if (exit_code := process.poll()) is not None:
                return finish("failed" if exit_code else "done", exit_code)
            if task.stop_diverged and len(curve := reader.read(ended=False)) != evaluations_judged:
                evaluations_judged = len(curve)
                if judge(curve).diverged_at:
                    return finish("stopped", None)
            time.sleep(POLL_SECONDS)
    finally:
        end_tree(process)


def main() -> None:
    execute(*pickle.load(sys.stdin.buffer))
