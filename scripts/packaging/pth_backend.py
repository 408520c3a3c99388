"""Setuptools' build back end, plus the start-up files and the presets.

Setuptools cannot put start-up files into an editable wheel, so both kinds of wheel get theirs here.
Python 3.15 and later run the .start file and skip the .pth file of the same name (PEP 829). Both
are listed in RECORD, so uninstalling removes them. Their name sorts after an editable install's.
"""

import base64
import hashlib
import zipfile
from pathlib import Path
from typing import Any

from setuptools import build_meta

STARTUP_FILES = {
    name: Path(__file__).with_name(name) for name in ("zz_sra_patch.pth", "zz_sra_patch.start")
}

build_sdist = build_meta.build_sdist
get_requires_for_build_sdist = build_meta.get_requires_for_build_sdist
get_requires_for_build_wheel = build_meta.get_requires_for_build_wheel
get_requires_for_build_editable = build_meta.get_requires_for_build_editable


def build_wheel(wheel_directory: str, *args: Any, **kwargs: Any) -> str:
    name = build_meta.build_wheel(wheel_directory, *args, **kwargs)
    presets = {f"sra_patch/envs/{path.name}": path for path in sorted(Path("envs").glob("*.env"))}
    _add_files(Path(wheel_directory, name), STARTUP_FILES | presets)
    return name


def build_editable(wheel_directory: str, *args: Any, **kwargs: Any) -> str:
    name = build_meta.build_editable(wheel_directory, *args, **kwargs)
    _add_files(Path(wheel_directory, name), STARTUP_FILES)
    return name


def _add_files(wheel: Path, files: dict[str, Path]) -> None:
    with zipfile.ZipFile(wheel) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    record = next(name for name in contents if name.endswith(".dist-info/RECORD"))
    listing = contents.pop(record)
    for name, path in files.items():
        data = contents[name] = path.read_bytes()
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        listing += f"{name},sha256={digest},{len(data)}\n".encode()
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {**contents, record: listing}.items():
            archive.writestr(name, data)
