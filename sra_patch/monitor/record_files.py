"""The files of a run record, and reading them without torch."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sra_patch.errors import UsageError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
METRICS = "metrics.jsonl"


def read_manifests(log_dir: str | os.PathLike[str]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The folder and manifest of each of rank 0's records in `log_dir`, oldest first."""
    for path in sorted(Path(log_dir).glob(f"*-rank0-*/{MANIFEST}")):
        try:
            manifest = json.loads(path.read_text(encoding="utf-8-sig"))
            version = manifest["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path} is not a run record's manifest: {error}") from None
        if version != FORMAT_VERSION:
            raise UsageError(f"{path} has format version {version}.\nUpgrade sra_patch to read it.")
        yield path.parent, manifest


def read_rows(log_dir: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Rank 0's rows, oldest first. A line torn by a kill or a full disk is skipped."""
    for folder, _ in read_manifests(log_dir):
        if not (folder / METRICS).exists():
            continue
        with open(folder / METRICS, encoding="utf-8-sig") as lines:
            for line in lines:
                try:
                    yield json.loads(line)
                except json.JSONDecodeError:
                    continue
