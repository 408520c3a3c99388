"""Writing a run record. Each write reaches the file at once, and none can end training."""

import errno
import json
import os
import time
from collections.abc import Callable
from datetime import datetime, timezone
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sra_patch import atomic
from sra_patch.console import rank
from sra_patch.errors import UsageError
from sra_patch.monitor.record_files import MANIFEST, METRICS
from sra_patch.monitor.summary import without_non_finite

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class RecordWriter:
    """One process's folder."""

    def __init__(self, log_dir: str, say: Callable[[str], None]) -> None:
        self.pid, self._say = os.getpid(), say
        started = datetime.now(timezone.utc).strftime("%Y%m%dT%H%M%S.%fZ")
        self.folder = Path(log_dir, f"{started}-rank{rank()}-{self.pid}")
        self._has_tensorboard = find_spec("tensorboard") is not None
        self._line_is_torn = False
        try:
            self.folder.mkdir(parents=True)
        except OSError as error:
            if error.errno not in _DISK_FULL:
                raise UsageError(
                    f"SRA_LOG_DIR={log_dir} is set, but no record can be made there: "
                    f"{error.strerror}.\nPoint it at a folder that you can write to."
                ) from None

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        text = json.dumps(without_non_finite(manifest), indent=2) + "\n"
        self._attempt(lambda: atomic.write_text(self.folder / MANIFEST, text))

    def write_row(self, row: dict[str, Any]) -> None:
        self._attempt(lambda: self._append_line(json.dumps(without_non_finite(row))))
        if self._has_tensorboard:
            self._attempt(lambda: self._append_event(row))

    def _append_line(self, line: str) -> None:
        line, self._line_is_torn = "\n" * self._line_is_torn + line + "\n", True
        with open(self.folder / METRICS, "a") as file:
            file.write(line)
        self._line_is_torn = False

    def _append_event(self, row: dict[str, Any]) -> None:
        # Not SummaryWriter: its thread dies on a full disk, and then its queue blocks training.
        self._has_tensorboard = False
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter as EventFile

        event = Event(wall_time=time.time(), step=row["step"])
        in_pass = row.get("sampling_step") and f"step_{row['sampling_step']}"
        section = "/".join(filter(None, (row["kind"], row.get("graph"), in_pass)))
        for name, value in row.items():
            if not name.endswith("step") and isinstance(value, (int, float)):
                event.summary.value.add(tag=f"{section}/{name}", simple_value=value)
        with open(self.folder / "events.out.tfevents.0.sra_patch", "ab") as file:
            if not file.tell():  # without it, TensorBoard drops a row whose step is not the latest
                EventFile(file).write(Event(file_version="brain.Event:2").SerializeToString())
            EventFile(file).write(event.SerializeToString())
        self._has_tensorboard = True

    def _attempt(self, write: Callable[[], None]) -> None:
        try:
            write()
        except Exception as error:  # a full disk, or a TensorBoard that does not import
            self._say(f"part of the run record could not be written ({error}); training goes on")
