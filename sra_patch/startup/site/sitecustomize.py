"""Switches the layer on when this folder is on PYTHONPATH, then runs the file that it shadows."""

from __future__ import annotations  # an older Python must reach the version check

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_HERE = os.path.dirname(os.path.realpath(__file__))


def _load(name: str, search_path: list[str]) -> None:
    spec = PathFinder.find_spec(name, search_path)
    if spec and spec.loader:
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _arm() -> None:
    if "sra_patch" not in sys.modules:
        # Only our package: adding its parent to sys.path could shadow this interpreter's torch.
        _load("sra_patch", [os.path.normpath(os.path.join(_HERE, "..", "..", ".."))])
    from sra_patch.startup import arm

    arm()


def _chain() -> None:
    # Only later entries, so that two copies of this file cannot call each other for ever.
    folders = [os.path.realpath(entry) for entry in sys.path]
    later = folders[folders.index(_HERE) + 1 :] if _HERE in folders else folders
    _load("sitecustomize", [folder for folder in later if folder != _HERE])


if any(name[:3].upper() == "SRA" for name in os.environ):
    if sys.version_info >= (3, 10):  # noqa: UP036 - PYTHONPATH reaches every interpreter
        _arm()
    else:
        sys.exit("sra-patch: our variables are set, but the layer needs Python 3.10 or later.")
_chain()
