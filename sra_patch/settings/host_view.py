"""Keeping a host that reads our variables itself from applying one a second time.

A cap, a soft start or an edge repair does no harm if it is applied twice, but a scale does. So
while a scale may be on, the host sees neutral values for the scale and the caps. The real values
travel in one variable of ours, to the layer here and in child processes.
"""

import os
from collections.abc import Mapping

from sra_patch.settings.table import VARIABLES

CARRIER = "SRA_PATCH_REAL_VALUES"
_SCALES = ("SRA_GATE_SCALE", "SRA_WARMUP_STEPS")
# Spelled as nobody types them, so that a value which a launcher sets later is told apart.
# A cap that never binds is neutral whether or not the host takes 0 to mean off.
_NEUTRAL = {
    "SRA_GATE_SCALE": "1.000000000",
    "SRA_WARMUP_STEPS": "000000000",
    "SRA_RES_CAP": "10000.000000000",
    "SRA_RES_CAP_REL": "10000.000000000",
}


def as_typed(environ: Mapping[str, str]) -> dict[str, str]:
    """`environ` with the real values back in place."""
    typed = dict(environ)
    carried = dict(word.partition("=")[::2] for word in typed.pop(CARRIER, "").split())
    for name, neutral in _NEUTRAL.items():
        if typed.get(name) == neutral:
            # Not a number, so that a launcher which drops the carrier causes a stop.
            typed[name] = carried.get(name, f"<the value in {CARRIER}, which is not set>")
    return typed


def hide() -> None:
    """Put the neutral values into this process's environment, if a scale may be on."""
    show()
    real = {name: os.environ[name].strip() for name in _NEUTRAL if _is_on(name)}
    if real and (real.keys() & set(_SCALES) or os.environ.get("SRA_ENV_FILE", "").strip()):
        os.environ[CARRIER] = " ".join(f"{name}={value}" for name, value in real.items())
        os.environ.update({name: _NEUTRAL[name] for name in real})


def show() -> None:
    """Undo `hide`."""
    if CARRIER in os.environ:
        typed = as_typed(os.environ)
        os.environ.update({name: typed[name] for name in _NEUTRAL if name in typed})
        del os.environ[CARRIER]


def _is_on(name: str) -> bool:
    variable, text = VARIABLES[name], os.environ.get(name, "")
    try:
        return text != _NEUTRAL[name] and variable.kind.parse(text) != variable.default
    except ValueError:  # reading the settings reports it
        return False
