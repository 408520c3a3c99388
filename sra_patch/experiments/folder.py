"""The sweep folder on disk. docs/sweeps.md describes its format."""

import contextlib
import json
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sra_patch import atomic
from sra_patch.errors import UsageError
from sra_patch.experiments.metric import Metric
from sra_patch.settings.table import VARIABLES, spell

FORMAT_VERSION = 1
PLAN = "sweep.json"
RUNS = "runs"
LOG = "output.log"
RECORD = "record"
RESULT = "result.json"
ACTIVE = ("waiting", "running")
FINISHED = ("done", "stopped")
ENDED = (*FINISHED, "failed")


@dataclass
class Plan:
    """The content of sweep.json."""

    command: list[str]
    directory: str
    relative_directory: str
    metric: Metric
    arms: dict[str, dict[str, str]]
    runs: dict[str, dict[str, Any]]
    baseline: str | None = None


@dataclass(frozen=True)
class RunFolder:
    """One run's attempts."""

    path: Path

    @classmethod
    def of(cls, sweep: Path, name: str) -> "RunFolder":
        return cls(sweep / RUNS / name)

    def attempts(self) -> int:
        numbers = (path.name.removeprefix("attempt-") for path in self.path.glob("attempt-*"))
        return max((int(number) for number in numbers if number.isdecimal()), default=0)

    def attempt(self, number: int) -> Path:
        return self.path / f"attempt-{number}"

    def latest(self) -> Path:
        return self.attempt(self.attempts())

    def new_attempt(self) -> Path:
        attempt = self.attempt(self.attempts() + 1)
        attempt.mkdir(parents=True)
        return attempt

    def state(self) -> str:
        if not self.attempts():
            return "not started"
        result = self.latest() / RESULT
        return str(read_json(result, "state")["state"]) if result.exists() else "unfinished"


def read_json(path: Path, key: str) -> dict[str, Any]:
    """The object in `path`, which must have `key`."""
    try:
        content = dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} is damaged, or not a sweep's: {error!r}.") from None
    if key not in content:
        raise UsageError(f"{path} is damaged, or not a sweep's: it has no {key}.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    atomic.write_text(path, json.dumps(content, indent=2) + "\n")


def read_plan(sweep: Path) -> Plan:
    content = read_json(sweep / PLAN, "format_version")
    if (version := content.pop("format_version")) != FORMAT_VERSION:
        raise UsageError(f"{sweep} has format version {version}.\nUpgrade sra_patch to read it.")
    try:
        return Plan(metric=Metric(**content.pop("metric")), **content)
    except (KeyError, TypeError) as error:
        raise UsageError(f"{sweep / PLAN} is damaged: {error!r}.") from None


def save_plan(sweep: Path, plan: Plan) -> Plan:
    """Add `plan` to the folder's own, if their results can stand side by side."""
    if (sweep / PLAN).exists():
        old = read_plan(sweep)
        if conflict := _conflict(old, plan):
            raise UsageError(f"{sweep} holds a sweep {conflict}\nChoose another --out folder.")
        plan.arms, plan.runs = old.arms | plan.arms, old.runs | plan.runs
        plan.baseline = plan.baseline or old.baseline
        plan.metric = plan.metric if plan.metric.pattern else old.metric
    elif (sweep / RUNS).exists():
        raise UsageError(
            f"{sweep} has a {RUNS} folder but no {PLAN}.\nChoose another --out folder."
        )
    write_json(sweep / PLAN, {"format_version": FORMAT_VERSION, **asdict(plan)})
    return plan


def _conflict(old: Plan, new: Plan) -> str | None:
    if old.command != new.command:
        return f"of another command: {shlex.join(old.command)}"
    # Moving the sweep folder keeps the absolute path. Moving the whole project keeps the relative.
    if old.directory != new.directory and old.relative_directory != new.relative_directory:
        return f"that was run from another directory: {old.directory}"
    for name, settings in new.arms.items():
        if (before := _respelled(old.arms.get(name, settings))) != settings:
            changed = sorted({key for key, _ in before.items() ^ settings.items()})
            return f"whose arm {name} has other settings: {', '.join(changed)}."
    return None


def _respelled(settings: dict[str, str]) -> dict[str, str]:
    """Format 1 allows two spellings of one value, such as the steps 1,2,3 and 1-3/1."""
    return {
        name: spell(VARIABLES[name].kind.parse(text)) if name in VARIABLES else text
        for name, text in settings.items()
    }


@contextlib.contextmanager
def locked(sweep: Path) -> Iterator[int]:
    """Hold the folder. The lock lasts while any process has the descriptor, and no longer."""
    import fcntl  # Windows has none, and can still make reports

    sweep.mkdir(parents=True, exist_ok=True)
    with open(sweep / "sweep.lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"another sweep is running in {sweep}.\nWait for it, or choose another --out."
            ) from None
        yield lock.fileno()
