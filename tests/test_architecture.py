"""Imports run one way, in the order of the table in docs/architecture.md."""

import re

from support import ROOT


def test_imports_run_down_the_table():
    page = (ROOT / "docs" / "architecture.md").read_text().partition("\n## ")[0]
    rows = [
        re.findall(r"`(\w+)(?:/|\.py)`", line.split("|")[1])
        for line in page.splitlines()
        if line.startswith("| `")
    ]
    level = {part: number for number, parts in enumerate(rows) for part in parts}
    for path in (ROOT / "sra_patch").rglob("*.py"):
        part = path.relative_to(ROOT / "sra_patch").parts[0].removesuffix(".py")
        if part.startswith("__"):
            continue
        source = path.read_text()
        imported = re.findall(r"from sra_patch\.(\w+)", source)
        imported += re.findall(r"\w+", " ".join(re.findall(r"from sra_patch import (.*)", source)))
        for other in set(imported) - {"__version__"}:
            assert level[other] >= level[part], (path, other)
