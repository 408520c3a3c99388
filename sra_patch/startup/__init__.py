"""Switching the layer on and off. Nothing heavy is imported until the process imports torch."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from typing import NoReturn

from sra_patch.console import console
from sra_patch.errors import UsageError
from sra_patch.settings import concerns_us, host_view, read_settings
from sra_patch.settings.launch import DOCTOR_VARIABLE

# Set through `entry_point` and by sitecustomize; `sra-patch doctor` reports it.
armed = False


class _TorchWatcher:
    """An import finder that waits for torch, so that a process without it never imports wrapt."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name != "torch":
            return None
        from importlib.util import find_spec

        sys.meta_path.remove(self)
        try:
            import wrapt
        except ImportError as error:
            _stop_for_missing(error)
        wrapt.register_post_import_hook(
            lambda _: _switch_on(self._environment, models_may_exist=False), "torch"
        )
        return find_spec(name)


def arm() -> None:
    """Called by `entry_point` and by sitecustomize, which may both run, and more than once."""
    global armed
    if not armed:
        armed = True
        if folder := os.environ.get(DOCTOR_VARIABLE):
            _guard_files(folder)
        activate()


def _guard_files(folder: str) -> None:
    try:
        from sra_patch.doctor import write_guard

        write_guard.install(folder)
    except ImportError as error:
        _stop_for_missing(error)


def activate() -> None:
    """Read the SRA_ variables and switch the layer on. Call it before building the model."""
    _anchor_paths()
    typed = host_view.as_typed(os.environ)
    environment = {name: value for name, value in typed.items() if name[:3].upper() == "SRA"}
    if not (concerns_us(environment) or DOCTOR_VARIABLE in environment):
        return
    console.remember_terminal()
    host_view.hide()
    if "torch" in sys.modules:
        _switch_on(environment, models_may_exist=True)
    else:
        stop_waiting_for_torch()
        sys.meta_path.insert(0, _TorchWatcher(environment))


def deactivate() -> None:
    """Take the layer off this process and its models. `activate()` may then take other values."""
    stop_waiting_for_torch()
    host_view.show()
    module = sys.modules.get("sra_patch.runtime")
    if module and module.Runtime.active:
        module.Runtime.active.uninstall()
    console.has_stopped = False


def stop_waiting_for_torch() -> None:
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, _TorchWatcher)]


def _anchor_paths() -> None:
    """Make relative paths absolute, for a host that changes folder and for its children."""
    for name in ("SRA_ENV_FILE", "SRA_LOG_DIR"):
        path = os.path.expanduser(os.environ.get(name, "").strip())
        if path and (name == "SRA_LOG_DIR" or os.path.isfile(path)):
            os.environ[name] = os.path.abspath(path)


def _switch_on(environment: dict[str, str], models_may_exist: bool) -> None:
    try:
        settings = read_settings(environment)
        if settings.disable:
            host_view.show()
            return
        from sra_patch import layer

        layer.install(settings, environment.get(DOCTOR_VARIABLE), models_may_exist)
    except UsageError as error:
        console.stop(str(error))
    except ImportError as error:
        _stop_for_missing(error)


def _stop_for_missing(error: ImportError) -> NoReturn:
    console.stop(
        f"our variables are set, but {sys.executable} cannot import {error.name}.\n"
        "Install wrapt and python-dotenv there, or set SRA_DISABLE=1 to run unpatched."
    )
