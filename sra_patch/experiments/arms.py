"""Turning presets, files and a grid into named, checked arms."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from sra_patch.errors import UsageError
from sra_patch.settings import NAMES, read_env_file, read_settings

_NOT_FOR_GRIDS = ("SRA_LOG_DIR", "SRA_ENV_FILE")


class Arm(NamedTuple):
    """One set of variables to run the command with."""

    name: str
    variables: dict[str, str]

    def identity(self) -> dict[str, str]:
        """What makes two arms the same. Other tools' values may be secrets, so they are hashed."""
        return read_settings(self.variables).changed() | {
            name: "sha256:" + hashlib.sha256(value.encode()).hexdigest()
            for name, value in self.variables.items()
            if name not in NAMES
        }


def make_arms(
    envs: Iterable[str | os.PathLike[str]],
    grid: Mapping[str, Iterable[object]],
    baseline: str | os.PathLike[str] | None,
) -> list[Arm]:
    """The baseline, then every env with every point of the grid. Or one arm that sets nothing."""
    from_files = [_env_arm(os.fspath(env)) for env in envs]
    axes = [from_files] if from_files else []
    axes += [_grid_axis(name, values) for name, values in grid.items()]
    combinations: list[tuple[Arm, ...]] = []
    if baseline is not None:
        combinations.append((_env_arm(os.fspath(baseline)),))
    if axes or baseline is None:
        combinations += itertools.product(*axes)
    arms: dict[str, Arm] = {}
    for parts in combinations:
        name = re.sub(r"[^\w.-]", "_", "-".join(part.name for part in parts)).lstrip(".-") or "host"
        variables = {key: value for part in parts for key, value in part.variables.items()}
        if name.lower() in arms:  # some file systems ignore case
            raise UsageError(f"two arms are named {name}.\nGive each once, or rename a file.")
        try:
            read_settings(variables)
        except UsageError as error:
            raise UsageError(f"arm {name}: {error}".replace(" (from environment)", "")) from None
        arms[name.lower()] = Arm(name, variables)
    return list(arms.values())


def _env_arm(env: str) -> Arm:
    variables = read_env_file(env)
    variables.pop("SRA_LOG_DIR", None)  # each run has a record of its own
    return Arm(Path(env).name.removesuffix(".env") or "env", variables)


def _grid_axis(name: str, values: Iterable[object]) -> list[Arm]:
    if name not in NAMES or name in _NOT_FOR_GRIDS:
        allowed = ", ".join(ours for ours in NAMES if ours not in _NOT_FOR_GRIDS)
        raise UsageError(f"a grid cannot vary {name}.\nChoose from {allowed}.")
    texts = ["" if value is None else str(value).strip() for value in values]
    has_decimal_comma = any(re.fullmatch(r"0\d+", text) for text in texts)  # 0,03 was split
    if has_decimal_comma or not any(texts):
        raise UsageError(
            f"the grid {name}={','.join(texts)} is not a list of values."
            "\nWrite it with decimal points, as SRA_RES_CAP_REL=0.01,0.03."
        )
    short = name.removeprefix("SRA_").lower()
    return [Arm(f"{short}_{text or 'unset'}", {name: text}) for text in texts]
