"""Sharing this machine's slots among a sweep's runs."""

import dataclasses
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from sra_patch.experiments.attempt import Task

# sys.path[0] would be the user's directory, where a file such as random.py shadows the stdlib's.
_SUPERVISOR = (
    "import sys; sys.path[0] = sys.argv[1]; from sra_patch.experiments.attempt import main; main()"
)


class LocalQueue:
    """A sweep's runs on this machine. A supervisor process ends each even if we are killed."""

    def __init__(self, tasks: list[Task], jobs: int | None, gpus: Sequence[str], lock: int) -> None:
        self._waiting = list(tasks)
        self._free = [
            {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}
            for slot in range(jobs or len(gpus) or 1)
        ]
        self._running: dict[str, tuple[subprocess.Popen[bytes], dict[str, str]]] = {}
        self._lock = lock

    def advance(self) -> dict[str, str]:
        """Fill the free slots. Returns the state of each run that has not ended."""
        for name, (supervisor, slot) in list(self._running.items()):
            if supervisor.poll() is not None:
                del self._running[name]
                self._free.append(slot)
        while self._waiting and self._free:
            self._start(self._waiting.pop(0), self._free.pop(0))
        waiting = {task.name: "waiting" for task in self._waiting}
        return waiting | dict.fromkeys(self._running, "running")

    def cancel(self) -> None:
        for supervisor, _ in self._running.values():
            supervisor.terminate()
        for supervisor, _ in self._running.values():
            supervisor.wait()

    def _start(self, task: Task, slot: dict[str, str]) -> None:
        supervisor = subprocess.Popen(
            [sys.executable, "-c", _SUPERVISOR, str(Path(__file__).parents[2])],
            stdin=subprocess.PIPE,
            pass_fds=[self._lock],
            start_new_session=True,
        )
        self._running[task.name] = supervisor, slot
        assert supervisor.stdin
        with supervisor.stdin as pipe:
            placed = dataclasses.replace(task, variables=task.variables | slot)
            pickle.dump((placed, os.getpid()), pipe)
