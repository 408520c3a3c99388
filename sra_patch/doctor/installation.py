"""What is installed in this interpreter, and which settings it would read."""

import os
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import sra_patch
from sra_patch.errors import UsageError
from sra_patch.settings import VARIABLES, read_settings
from sra_patch.settings.env_file import PACKAGE_FOLDER
from sra_patch.settings.launch import SITE_FOLDER

_ASK = "import sys; print(getattr(sys.modules.get('sra_patch.startup'), 'armed', False))"


def examine(environ: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {
        "python": sys.executable,
        "package": PACKAGE_FOLDER,
        "versions": {"sra_patch": sra_patch.__version__}
        | {name: _version(name) for name in ("torch", "wrapt", "python-dotenv", "rich")},
        "pth_is_live": _pth_is_live(),
        "sitecustomize_folder": SITE_FOLDER,
        "settings": {},
        "problem": None,
    }
    try:
        settings = read_settings(environ)
    except UsageError as error:
        return found | {"problem": str(error)}
    for name, variable in VARIABLES.items():
        source = settings.sources.get(name, "default")
        value = variable.default_text if source == "default" else settings.spelled(name)
        found["settings"][name] = {"value": value, "source": source}
    if not found["pth_is_live"]:
        found["problem"] = (
            "the .pth file is not live, so variables before a command would do nothing.\n"
            "Install the package with pip in this interpreter, or use sra-patch run."
        )
    return found


def report(found: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in found["versions"].items())
    lines = [
        f"python         {found['python']}",
        f"package        {found['package']}",
        f"versions       {versions}",
        f".pth           {'live' if found['pth_is_live'] else 'NOT live'}",
        f"sitecustomize  {found['sitecustomize_folder']}",
        "",
        *(
            f"{name:<26} {row['value']:<14} {row['source']}"
            for name, row in found["settings"].items()
        ),
    ]
    if found["problem"]:
        lines.append(f"Problem: {found['problem']}")
    return "\n".join(lines)


def _pth_is_live() -> bool:
    """Start this interpreter as a user would, without the help of sitecustomize."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    answer = subprocess.run(
        [sys.executable, "-c", _ASK], env=environment | {"SRA_DISABLE": "1"}, capture_output=True
    )
    return answer.stdout.split()[-1:] == [b"True"]


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "missing"
