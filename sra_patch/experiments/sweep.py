"""Running one command over arms and seeds."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from sra_patch.errors import UsageError
from sra_patch.experiments.arms import make_arms
from sra_patch.experiments.attempt import POLL_SECONDS, Task
from sra_patch.experiments.folder import FINISHED, Plan, RunFolder, locked, save_plan
from sra_patch.experiments.local import LocalQueue
from sra_patch.experiments.metric import Metric
from sra_patch.experiments.progress import Progress
from sra_patch.experiments.slurm import SlurmQueue, live_jobs, make_executor
from sra_patch.settings import NAMES

_PLACEHOLDER = re.compile(r"(?<!\$)\{(name|seed)\}")  # ${name} belongs to a shell


def run_sweep(
    command: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    envs: Iterable[str | os.PathLike[str]] = (),
    grid: Mapping[str, Iterable[object]] | None = None,
    baseline: str | os.PathLike[str] | None = None,
    seeds: Iterable[int] = (),
    jobs: int | None = None,
    gpus: Iterable[int | str] = (),
    stop_diverged: bool = False,
    pattern: str | None = None,
    higher_is_better: bool = False,
    slurm: Mapping[str, object] | None = None,
    detach: bool = False,
) -> dict[str, str]:
    """Run what is unfinished of the sweep in `out`, and return the state of each run.

    The options are those of `sra-patch sweep`; `slurm` holds sbatch's options.
    """
    words = [os.fspath(word) for word in command]
    sweep, here, devices = Path(out).resolve(), os.getcwd(), [str(gpu) for gpu in gpus]
    _check_slots(jobs, devices, on_slurm=slurm is not None, detach=detach)
    arms = {arm.name: arm for arm in make_arms(envs, grid or {}, baseline)}
    runs = {
        arm if seed is None else f"{arm}-seed{seed}": {"arm": arm, "seed": seed}
        for seed in _checked_seeds(words, list(seeds))  # seed by seed: all arms start early
        for arm in arms
    }
    # A mistyped program must not claim the folder. A node may have programs that we lack.
    if slurm is None and not _PLACEHOLDER.search(words[0]):
        for arm in arms.values():
            if not shutil.which(words[0], path=arm.variables.get("PATH")):
                raise UsageError(f"cannot run {words[0]}: no such program, or not executable.")
    identities = {name: arm.identity() for name, arm in arms.items()}
    metric = Metric(pattern, higher_is_better)
    plan = Plan(words, here, os.path.relpath(here, sweep), metric, identities, runs)
    plan.baseline = None if baseline is None else next(iter(arms))
    executor = None if slurm is None else make_executor(sweep, slurm, jobs)
    with locked(sweep) as lock:
        metric = save_plan(sweep, plan).metric
        tasks = [
            Task(
                name=name,
                folder=RunFolder.of(sweep, name),
                command=_fill(words, name=name, seed=run["seed"]),
                directory=here,
                variables=arms[str(run["arm"])].variables,
                metric=metric,
                stop_diverged=stop_diverged,
            )
            for name, run in runs.items()
        ]
        unfinished = [task for task in tasks if task.folder.state() not in FINISHED]
        if executor:
            return _drive(SlurmQueue(unfinished, executor), tasks, detach)
        if queued := live_jobs(unfinished):
            raise UsageError(
                f"Slurm still has jobs of this sweep: {' '.join(queued.values())}."
                "\nAdd --slurm to follow them, or end them with scancel."
            )
        return _drive(LocalQueue(unfinished, jobs, devices, lock), tasks, detach)


def _check_slots(jobs: int | None, gpus: list[str], *, on_slurm: bool, detach: bool) -> None:
    if jobs is not None and jobs < 1:
        raise UsageError(f"--jobs {jobs} would run nothing.\nGive 1 or more.")
    if gpus and on_slurm:
        raise UsageError("Slurm chooses the GPUs.\nReplace --gpus with --slurm gres=gpu:1.")
    if detach and not on_slurm:
        raise UsageError("--detach needs --slurm.")
    if bad := [gpu for gpu in gpus if not re.fullmatch(r"\d+|(GPU|MIG)-\S+", gpu)]:
        raise UsageError(f"{bad[0]} is not a GPU's number or UUID.\nWrite --gpus 0,1.")


def _checked_seeds(words: list[str], seeds: list[int]) -> Sequence[int | None]:
    if not words:
        raise UsageError("no command given.\nPut it after --, as in: -- python train.py")
    if any("seed" in _PLACEHOLDER.findall(word) for word in words):
        return [int(seed) for seed in seeds] or [0]
    if seeds:
        raise UsageError(
            "the command has no {seed}, so it would never see its seed."
            "\nAdd the host's own option for it, such as --seed {seed}."
        )
    return [None]


def _fill(words: list[str], **values: object) -> list[str]:
    return [_PLACEHOLDER.sub(lambda match: str(values[match[1]]), word) for word in words]


def _drive(queue: LocalQueue | SlurmQueue, tasks: list[Task], detach: bool) -> dict[str, str]:
    progress = Progress(tasks)
    if exported := [name for name in NAMES if os.environ.get(name)]:
        progress.say(f"sra-patch: runs get only their arm's settings, not {', '.join(exported)}.")
    active: dict[str, str] = {}
    try:
        while True:
            active = queue.advance()
            progress.update(active)
            if detach or not active:
                break
            time.sleep(POLL_SECONDS)
    except BaseException as error:
        # Slurm's jobs do not need us, so an error of ours must not cost days of training.
        if isinstance(error, KeyboardInterrupt) or isinstance(queue, LocalQueue):
            active = {}
            queue.cancel()
        raise
    finally:
        states = progress.close(active)
    return states
