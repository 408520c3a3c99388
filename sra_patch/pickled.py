"""What a pickled model holds of its graph. Stored files name `require_layer`, so it stays here."""

import sys
from typing import Any

from sra_patch.console import console


def reduce(saved: dict[str, Any]) -> tuple[Any, ...]:
    """Only a model that needs its settings needs this package in order to load."""
    return require_layer if saved["settings"] else dict, (saved,)


def require_layer(saved: dict[str, Any]) -> dict[str, Any]:
    module = sys.modules.get("sra_patch.runtime")
    runtime = module and module.Runtime.active
    if not (runtime and runtime.has_read_settings):
        console.stop(
            f"this pickled model was trained with {saved['settings']}, but the layer is off.\n"
            "Add those variables, or set SRA_ENV_FILE=off to run it without them on purpose."
        )
    return saved
