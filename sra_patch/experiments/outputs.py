"""Writing a report's files: each whole or not at all, and never over a file that is no report."""

import os
import re
from pathlib import Path

from sra_patch import atomic
from sra_patch.errors import UsageError
from sra_patch.experiments.drawing import CREATOR
from sra_patch.experiments.paper_table import CSV_HEADER, LATEX_HEADER

_STARTS = (
    "### Runs",
    CSV_HEADER,
    LATEX_HEADER,
    '<svg xmlns="http://www.w3.org/2000/svg" role="img" width="760"',  # the plots of 0.1.0
)
_MARK = re.compile(rf"(<title>|<dc:title>|/Creator \(){CREATOR}".encode())
_SEARCHED_BYTES = 4096


def write_all(files: dict[Path, str | bytes]) -> None:
    for path in files:
        if path.is_dir() or (path.is_file() and not _is_report(path)):
            raise UsageError(
                f"this would overwrite {path}, which is no report.\nChoose another name."
            )
    for path, content in files.items():
        data = content if isinstance(content, bytes) else content.encode(errors="replace")
        if path.exists() and not path.is_file():  # a pipe, or /dev/stdout
            path.write_bytes(data)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic.replacing(path.resolve()) as draft:
            draft.write_bytes(data)


def _is_report(path: Path) -> bool:
    with open(path, "rb") as file:
        head = file.read(_SEARCHED_BYTES)
        if head.startswith(b"%PDF"):  # its creator comes before the table of its objects
            file.seek(max(0, os.path.getsize(path) - 256 * _SEARCHED_BYTES))
            head = file.read()
    return not head or head.startswith(tuple(map(str.encode, _STARTS))) or bool(_MARK.search(head))
