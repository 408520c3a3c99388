"""Sending a sweep's runs to Slurm through submitit, and finding them there again."""

import contextlib
import os
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sra_patch.errors import UsageError
from sra_patch.experiments.attempt import Task, execute
from sra_patch.experiments.folder import read_json, write_json

_JOB = "slurm.json"
_ASK_EVERY_SECONDS = 5.0  # the controller is shared with the whole cluster


def make_executor(sweep: Path, options: Mapping[str, object], jobs: int | None) -> Any:
    """`options` are sbatch's long options, without their dashes."""
    try:
        import submitit
    except ImportError:
        raise UsageError("Slurm needs submitit.\nRun: pip install submitit") from None
    try:
        executor = submitit.SlurmExecutor(sweep / "slurm")
    except RuntimeError:
        raise UsageError("Slurm's srun is not on the PATH.\nRun this on a login node.") from None
    executor.update_parameters(
        job_name="sra-patch",
        time=None,  # the partition's default: submitit's own is five minutes
        use_srun=False,  # a job step would get submitit's SIGUSR2, which kills a host
        wckey=None,  # submitit's own is refused where a cluster checks them
        stderr_to_stdout=True,
        additional_parameters={key.replace("-", "_"): value for key, value in options.items()},
        **({"array_parallelism": jobs} if jobs else {}),
    )
    return executor


def live_jobs(tasks: list[Task]) -> dict[str, str]:
    """The job of each of `tasks` that an earlier call submitted and Slurm still has."""
    files = {task.name: task.folder.path / _JOB for task in tasks}
    known = {name: read_json(path, "job")["job"] for name, path in files.items() if path.exists()}
    queue = _ask_queue() if known else {}
    return {name: job for name, job in known.items() if job in queue}


class SlurmQueue:
    """A sweep's jobs."""

    def __init__(self, tasks: list[Task], executor: Any) -> None:
        self._jobs = live_jobs(tasks)
        self._waiting = [task for task in tasks if task.name not in self._jobs]
        self._executor = executor
        self._states = {task.name: "waiting" for task in tasks}
        self._ask_at = 0.0

    def advance(self) -> dict[str, str]:
        """Submit what is new. Returns the state of each run that has not ended."""
        if self._waiting:
            self._submit()
        if time.monotonic() >= self._ask_at:
            self._ask_at = time.monotonic() + _ASK_EVERY_SECONDS
            with contextlib.suppress(UsageError):  # a busy controller must not end the sweep
                queue = _ask_queue()
                self._states = {
                    name: "waiting" if queue[job] == "PENDING" else "running"
                    for name, job in self._jobs.items()
                    if job in queue
                }
        return self._states

    def cancel(self) -> None:
        if jobs := [job for name, job in self._jobs.items() if name in self._states]:
            subprocess.run(["scancel", *jobs], check=False)

    def _submit(self) -> None:
        tasks, self._waiting = self._waiting, []
        try:
            jobs = self._executor.map_array(execute, tasks)
        except RuntimeError as error:
            raise UsageError(f"Slurm refused the jobs: {error}") from None
        self._jobs |= {task.name: job.job_id for task, job in zip(tasks, jobs, strict=True)}
        for task in tasks:
            task.folder.path.mkdir(parents=True, exist_ok=True)
            write_json(task.folder.path / _JOB, {"job": self._jobs[task.name]})


def _ask_queue() -> dict[str, str]:
    """Our jobs' states. submitit would ask sacct, which needs a cluster with accounting."""
    command = [
        "squeue",
        "--noheader",
        "--all",
        "--array",
        f"--user={os.getuid()}",
        "--format=%i %T",
    ]
    # SQUEUE_PARTITION and its kin would hide jobs, which would then be submitted twice.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    try:
        answer = subprocess.run(
            command, capture_output=True, text=True, check=True, env=environment
        )
    except (OSError, subprocess.CalledProcessError) as error:
        cause = str(getattr(error, "stderr", error)).strip()
        raise UsageError(
            f"cannot ask Slurm whether this sweep's jobs still run: {cause}"
            f"\nIf they have ended, delete the {_JOB} files in the runs' folders."
        ) from None
    return dict(line.split() for line in answer.stdout.splitlines())
