"""Loading runs from sweep folders and plain logs, under names that tell them apart."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from sra_patch.errors import UsageError
from sra_patch.experiments.curve import (
    Curve,
    Evaluation,
    drop_steps_within_epochs,
    resumed,
    split_into_runs,
)
from sra_patch.experiments.folder import ENDED, LOG, PLAN, RECORD, RunFolder, read_plan
from sra_patch.experiments.log_reader import LogReader
from sra_patch.experiments.metric import FORMATS, Metric
from sra_patch.experiments.run import Run
from sra_patch.monitor.record_files import read_rows

_LOG_SUFFIXES = (".log", ".txt", ".out")
_SEEDED = re.compile(r"(.+?)[-_.](?:seed[-_=]?|s)(\d+)", re.IGNORECASE)

_Loaded = tuple[Run, LogReader | None]


def load_runs(
    paths: Iterable[str | os.PathLike[str]], metric: Metric, baseline: str | None
) -> tuple[list[Run], list[str]]:
    """The runs, and warnings about logs that could not be read in full."""
    sources = {source.resolve(): source for path in paths for source in _sources(Path(path))}
    if baseline and os.path.isfile(baseline):
        sources.setdefault(Path(baseline).resolve(), Path(baseline))
    if not metric.pattern:
        metric = _stored_metric([source for source in sources.values() if source.is_dir()])
    loaded = [
        pair
        for source in sources.values()
        for pair in (_sweep(source, metric) if source.is_dir() else _log(source, metric))
    ]
    runs = [run for run, _ in loaded]
    if not any(run.curve for run in runs):
        raise UsageError(_explain_empty(runs, metric) or "no run has started yet.")
    # A run that failed or has not ended shows that in the table, and needs no word on formats.
    empty = _explain_empty([run for run in runs if run.state in (None, "done")], metric)
    messages = [empty] if empty else []
    messages += dict.fromkeys(
        f"{run.log} holds NUL bytes, from a crash or from UTF-16 text, and may lack evaluations."
        for run, reader in loaded
        if run.curve and reader and reader.has_nul_bytes
    )
    _tell_apart(runs)
    _count_unpruned_as_dense(runs)
    return runs, messages


def _explain_empty(runs: list[Run], metric: Metric) -> str | None:
    if not (logs := [run.log for run in runs if run.log and not run.curve]):
        return None
    others = f" or in {len(logs) - 1} more" if len(logs) > 1 else ""
    lines = [f"no evaluation line in {logs[0]}{others}."]
    if metric.pattern:
        lines.append(f"The pattern {metric.pattern} finds no number outside progress bars.")
    lines.append("A log must be uncompressed UTF-8 text, not the UTF-16 that PowerShell writes.")
    return "\n".join([*lines, FORMATS])


def _count_unpruned_as_dense(runs: list[Run]) -> None:
    """Beside pruned runs, a sweep's unpruned ones have sparsity 0."""
    if any(run.sparsity is not None for run in runs):
        for run in runs:
            if run.sparsity is None and run.state and "SRA_PRUNE_AT_STEP" not in run.settings:
                run.sparsity = 0.0


def _sources(path: Path) -> list[Path]:
    if not path.exists():
        raise UsageError(f"{path} does not exist.")
    if path.name == PLAN:
        return [path.parent]
    if not path.is_dir() or (path / PLAN).exists():
        return [path]
    logs = [log for log in path.iterdir() if log.suffix.lower() in _LOG_SUFFIXES and log.is_file()]
    if not logs:
        raise UsageError(
            f"{path} holds no {PLAN} and no {', '.join(_LOG_SUFFIXES)} file."
            "\nGive a sweep's --out folder, or the logs themselves."
        )
    return sorted(logs)


def stored_baseline(runs: list[Run]) -> str | None:
    """The arm that a sweep was given as its --baseline."""
    named = {origin: read_plan(origin).baseline for origin in {r.origin for r in runs if r.state}}
    return next((r.arm for r in runs if r.curve and Path(r.arm).name == named.get(r.origin)), None)


def _stored_metric(sweeps: list[Path]) -> Metric:
    stored = {metric for sweep in sweeps if (metric := read_plan(sweep).metric).pattern}
    if len(stored) > 1:
        raise UsageError("these sweeps were run with different metrics.\nChoose with --pattern.")
    return stored.pop() if stored else Metric()


def _log(path: Path, metric: Metric) -> Iterator[_Loaded]:
    reader = LogReader(path, metric)
    drop_steps_within_epochs(reader.read_evaluations(ended=True))
    seeded = _SEEDED.fullmatch(path.stem)
    arm, seed = (seeded[1], int(seeded[2])) if seeded else (path.stem, None)
    origin = Path(os.path.abspath(path)).parent
    runs = split_into_runs(reader.evaluations)
    for number, evaluations in enumerate(runs, 1):
        # The runs of one log may have had different settings, so each is an arm of its own.
        suffix = f"#{number}" if len(runs) > 1 else ""
        curve = Curve.of(metric, evaluations)
        yield Run(path.stem + suffix, arm + suffix, seed, origin, path, curve), reader


def _sweep(sweep: Path, metric: Metric) -> Iterator[_Loaded]:
    plan = read_plan(sweep)
    for arm, settings in plan.arms.items():
        for name in (name for name, entry in plan.runs.items() if entry["arm"] == arm):
            folder, seed = RunFolder.of(sweep, name), plan.runs[name]["seed"]
            run = Run(name, arm, seed, sweep.resolve(), None, Curve(metric), folder.state())
            run.attempts, run.settings = folder.attempts(), settings
            yield run, _read_attempts(run, folder, metric)


def _read_attempts(run: Run, folder: RunFolder, metric: Metric) -> LogReader | None:
    """An attempt that resumed goes on with the curve. One that started afresh replaces it."""
    reader = None
    evaluations: list[Evaluation] = []
    rows: list[dict[str, Any]] = []
    for number in range(1, run.attempts + 1):
        if not (log := folder.attempt(number) / LOG).exists():
            continue
        reader, run.log = LogReader(log, metric), log
        new = reader.read(ended=number < run.attempts or run.state in ENDED).evaluations
        drop_steps_within_epochs(new)
        new_rows = list(read_rows(folder.attempt(number) / RECORD))
        steps = sorted({row["step"] for row in new_rows if row.get("kind") == "sample"})
        if len(steps) == len(new) and any(steps):  # the record knows each evaluation's step
            for evaluation, step in zip(new, steps, strict=True):
                evaluation.step = step
        if _has_resumed(evaluations, new, new_rows):
            evaluations, rows = resumed(evaluations, new), rows + new_rows
            run.attempts_joined += 1
        else:
            evaluations, rows, run.attempts_joined = new, new_rows, 1
    run.curve = Curve.of(metric, evaluations)
    run.read_record(rows)
    return reader


def _has_resumed(
    earlier: list[Evaluation], new: list[Evaluation], rows: list[dict[str, Any]]
) -> bool:
    if not earlier:
        return False
    if trained := [row["step"] for row in rows if row.get("kind") == "train"]:
        return bool(trained[0] > 1)
    if not new:  # it found its work done, or has yet to evaluate
        return True
    return bool(new[0].count and earlier[0].count and new[0].count > earlier[0].count)


def _tell_apart(runs: list[Run]) -> None:
    """Runs that only share a name must not be averaged as seeds of one arm."""
    for namesakes in _grouped(runs, lambda run: run.arm):
        origins = {run.origin for run in namesakes}
        repeats = len({run.seed for run in namesakes}) < len(namesakes)
        if len(origins) > 1 and (repeats or any(run.state for run in namesakes)):
            shared = Path(os.path.commonpath(list(origins)))
            for run in namesakes:
                prefix = run.origin.relative_to(shared)
                run.name, run.arm = str(prefix / run.name), str(prefix / run.arm)
    for twins in _grouped(runs, lambda run: run.name):
        for run in twins:
            if len(twins) > 1 and run.log and not run.state:  # such as x.log and x.out
                run.name = run.arm = run.name + run.log.suffix


def _grouped(runs: list[Run], key: Callable[[Run], str]) -> list[list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())
