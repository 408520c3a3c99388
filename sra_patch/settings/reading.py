"""Turning the environment into checked settings."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sra_patch.errors import UsageError
from sra_patch.settings.env_file import read_env_file, sourced_preset
from sra_patch.settings.host_view import as_typed
from sra_patch.settings.near_miss import intended_name
from sra_patch.settings.pruning_values import Pattern
from sra_patch.settings.table import VARIABLES, spell

RESIDUAL_TOGGLES = ("SRA_RES_CAP_REL", "SRA_RES_CAP", "SRA_GATE_SCALE", "SRA_WARMUP_STEPS")
START_TOGGLES = ("SRA_SOFT_START", "SRA_GATE_INIT")
GRAPH_TOGGLES = ("SRA_EDGE_FIX", *RESIDUAL_TOGGLES, *START_TOGGLES)
# They change the function that the weights compute, so checkpoints carry them.
SAVED_TOGGLES = ("SRA_EDGE_FIX", *RESIDUAL_TOGGLES)
PRUNING = tuple(name for name in VARIABLES if name.startswith("SRA_PRUNE_"))
_RULES = ("SRA_PRUNE_THRESHOLD", "SRA_PRUNE_FRACTION", "SRA_PRUNE_SPARSITY", "SRA_PRUNE_PATTERN")
LOCATING = ("SRA_TARGET", "SRA_EDGE_BUILDER", "SRA_SCENES")


class Settings(NamedTuple):
    """One field for each row of the table, and the source of each value that was given."""

    edge_fix: bool
    res_cap_rel: float
    res_cap: float
    soft_start: bool
    gate_scale: float
    warmup_steps: int
    gate_init: float | None
    env_file: str | None
    target: tuple[str, ...]
    edge_builder: str | None
    scenes: str | None
    log_dir: str | None
    watchdog_steps: int
    prune_at_step: tuple[int, ...]
    prune_threshold: float | None
    prune_fraction: float | None
    prune_sparsity: float | None
    prune_pattern: Pattern | None
    prune_scope: str
    prune_target: tuple[str, ...]
    prune_regrow: str | None
    prune_regrow_at: tuple[int, ...]
    prune_regrow_fraction: float
    disable: bool
    sources: dict[str, str]

    def value(self, name: str) -> Any:
        return getattr(self, VARIABLES[name].field)

    def spelled(self, name: str) -> str:
        return spell(self.value(name))

    def changed(self, names: Iterable[str] = VARIABLES) -> dict[str, str]:
        """Those of `names` that differ from their default, with their values spelled out."""
        return {
            name: self.spelled(name)
            for name in names
            if self.value(name) != VARIABLES[name].default
        }

    def line(self, names: Iterable[str] = VARIABLES) -> str:
        return shell_line(self.changed(names))


def shell_line(variables: Mapping[str, str]) -> str:
    """Assignments that can be pasted before a command."""
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())


def concerns_us(environ: Mapping[str, str]) -> bool:
    """Whether one of our variables, or a misspelling of one, is set."""
    return any(
        value.strip() and (name in VARIABLES or intended_name(name))
        for name, value in environ.items()
    )


def read_settings(environ: Mapping[str, str]) -> Settings:
    """Read and check `environ` and the file that it names. Raises UsageError."""
    typed = as_typed(environ)
    given = _given(typed, "environment")
    if "SRA_ENV_FILE" in given and not _is_disabled(given):
        file, _ = given["SRA_ENV_FILE"]
        from_file, sourced = _given(read_env_file(file), file), sourced_preset(typed)
        given = from_file | {name: each for name, each in given.items() if name not in sourced}
    if _is_disabled(given):
        given = {"SRA_DISABLE": given["SRA_DISABLE"]}
    for name, (_, source) in given.items():
        if intended := intended_name(name):
            raise UsageError(
                f"{name} (from {source}) is not one of our variables.\nDid you mean {intended}?"
            )
    values = {
        variable.field: _parse(name, *given[name]) if name in given else variable.default
        for name, variable in VARIABLES.items()
    }
    sources = {name: given[name][1] for name in VARIABLES if name in given}
    settings = Settings(**values, sources=sources)
    _check_pruning(settings)
    return settings


def _given(variables: Mapping[str, str], source: str) -> dict[str, tuple[str, str]]:
    """The text and the source of each variable that is not empty."""
    return {name: (text.strip(), source) for name, text in variables.items() if text.strip()}


def _is_disabled(given: dict[str, tuple[str, str]]) -> bool:
    return "SRA_DISABLE" in given and _parse("SRA_DISABLE", *given["SRA_DISABLE"])


def _parse(name: str, text: str, source: str) -> Any:
    kind = VARIABLES[name].kind
    try:
        return kind.parse(text)
    except ValueError:
        raise UsageError(
            f"{name}={text} (from {source}) is not valid.\nGive {kind.expected}."
        ) from None


def _check_pruning(settings: Settings) -> None:
    rules = settings.changed(_RULES)
    if settings.prune_at_step and len(rules) != 1:
        found = f"{' and '.join(rules)} are" if rules else "none is"
        raise UsageError(
            f"SRA_PRUNE_AT_STEP needs one rule, but {found} set.\n"
            f"Set exactly one of {', '.join(_RULES)}."
        )
    for names, needed in (
        ((*_RULES, "SRA_PRUNE_SCOPE"), "SRA_PRUNE_AT_STEP"),
        (("SRA_PRUNE_REGROW_AT", "SRA_PRUNE_REGROW_FRACTION"), "SRA_PRUNE_REGROW"),
        (("SRA_PRUNE_REGROW",), "SRA_PRUNE_REGROW_AT"),
    ):
        if (line := settings.line(names)) and not settings.value(needed):
            raise UsageError(f"{line} is set, but would do nothing alone.\nSet {needed} too.")
    if settings.prune_pattern and (line := settings.line(("SRA_PRUNE_SCOPE", "SRA_PRUNE_REGROW"))):
        raise UsageError(f"{line} would break SRA_PRUNE_PATTERN.\nUnset one of them.")
