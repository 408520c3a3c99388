"""Showing a sweep as it runs: a live table on a terminal, a line for each change elsewhere."""

import time
from pathlib import Path

from rich.console import Console
from rich.live import Live

from sra_patch.console import printable
from sra_patch.experiments.attempt import Task
from sra_patch.experiments.curve import Curve
from sra_patch.experiments.folder import ACTIVE, ENDED, LOG
from sra_patch.experiments.log_reader import LogReader
from sra_patch.experiments.status import judge
from sra_patch.experiments.table import Table, number

_REDRAW_SECONDS = 1.0
_TAIL_BYTES, _TAIL_LINES = 2000, 4


class Progress:
    """What the user sees of a sweep."""

    def __init__(self, tasks: list[Task]) -> None:
        self._tasks = tasks
        self._console = Console(stderr=True, force_jupyter=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._readers: dict[Path, LogReader] = {}
        self._states: dict[str, str] = {}
        self._redraw_at = 0.0

    def say(self, message: str) -> None:
        self._console.out("\n".join(map(printable, message.split("\n"))), highlight=False)

    def update(self, active: dict[str, str]) -> None:
        """`active` holds the state of each run that has not ended."""
        for task in self._tasks:
            before = self._states.get(task.name)
            if task.name in active or before in (None, *ACTIVE):
                state = self._states[task.name] = active.get(task.name) or task.folder.state()
                if state == "failed":
                    self.say(_failure(task))
                elif state not in (before, "waiting") and not self._console.is_interactive:
                    self.say(f"{task.name}: {state}")
        if self._console.is_interactive and time.monotonic() >= self._redraw_at:
            self._redraw_at = time.monotonic() + _REDRAW_SECONDS
            tasks = self._tasks
            if len(tasks) + 5 > self._console.height:  # keep the running ones on the screen
                tasks = sorted(tasks, key=lambda task: self._states[task.name] != "running")
            self._live.start()
            self._live.update(self._table(tasks).for_terminal(self._console.width), refresh=True)

    def close(self, active: dict[str, str]) -> dict[str, str]:
        """Leave the last table on the screen, and return the state of each run."""
        self._live.stop()
        self._states = {t.name: active.get(t.name) or t.folder.state() for t in self._tasks}
        self._table(self._tasks).print(self._console)
        return self._states

    def _table(self, tasks: list[Task]) -> Table:
        ended = sum(state in ENDED for state in self._states.values())
        return Table(f"{ended} of {len(tasks)} runs ended", [self._row(task) for task in tasks])

    def _row(self, task: Task) -> dict[str, str]:
        state = self._states[task.name]
        log = task.folder.latest() / LOG
        curve = Curve(task.metric)
        if state != "waiting" and log.exists():
            if log not in self._readers:
                self._readers[log] = LogReader(log, task.metric)
            curve = self._readers[log].read(ended=state in ENDED)
        verdict = judge(curve)
        return {
            "run": task.name,
            "state": state,
            "evals": str(len(curve)),
            "latest": number(curve.values[-1] if curve else None),
            "best": number(curve.values[verdict.best_eval - 1] if verdict.best_eval else None),
            "status": str(verdict) if curve else "",
        }


def _failure(task: Task) -> str:
    path = task.folder.latest() / LOG
    with open(path, "rb") as log:
        log.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        lines = log.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]
    return "\n  ".join([f"{task.name}: failed, see {path}", *lines])
