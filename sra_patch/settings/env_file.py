"""Reading a .env file or a preset."""

import io
import os
import re
from collections.abc import Mapping

from sra_patch.errors import UsageError
from sra_patch.settings.table import VARIABLES

_NAME = re.compile(r"[\w.-]+")
_ANOTHER_SETTING = re.compile(r"(^|[\s;,])SRA_\w+\s*=", re.IGNORECASE)
_REFERENCE = re.compile(r"\$\{([^}:]*)\}")  # ${NAME}, but not ${NAME:-default}
# A preset sets this to its own name, so that its values can be told from typed ones.
_SOURCED = "SRA_PATCH_PRESET"
PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# A wheel holds the presets inside the package; a checkout holds them beside it.
_PRESET_FOLDERS = (
    os.path.join(PACKAGE_FOLDER, "envs"),
    os.path.join(os.path.dirname(PACKAGE_FOLDER), "envs"),
)


def _preset_folder() -> str:
    return next(filter(os.path.isdir, _PRESET_FOLDERS))


def preset_names() -> list[str]:
    files = os.listdir(_preset_folder())
    return sorted(name.removesuffix(".env") for name in files if name.endswith(".env"))


def _preset_path(name: str) -> str:
    return os.path.join(_preset_folder(), f"{name}.env")


def read_env_file(name_or_path: str) -> dict[str, str]:
    """The variables of a file, or of the preset of that name. An empty value means unset."""
    from dotenv import dotenv_values

    path = _locate(name_or_path)
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read {path} as UTF-8 text: {error}.\nSave it as UTF-8.") from None
    _check_lines(text, path)
    variables = {key: value or "" for key, value in dotenv_values(stream=io.StringIO(text)).items()}
    variables.pop(_SOURCED, None)
    if variables.get("SRA_ENV_FILE", "").strip():
        raise UsageError(f"{path} sets SRA_ENV_FILE itself.\nPut all the values in one file.")
    lacks_prefix = any(f"SRA_{name.upper()}" in VARIABLES for name in variables)
    if lacks_prefix and variables.keys().isdisjoint(VARIABLES):
        raise UsageError(
            f"{path} names none of our variables.\nWrite lines such as SRA_EDGE_FIX=1 in it."
        )
    return variables


def _check_lines(text: str, path: str) -> None:
    """dotenv skips a line that it cannot parse, which would drop a setting silently."""
    from dotenv.parser import parse_stream

    known = set(os.environ)
    for line in parse_stream(io.StringIO(text)):
        shown = repr(line.original.string.strip()[:80])
        if line.error or (line.key and (line.value is None or not _NAME.fullmatch(line.key))):
            raise UsageError(
                f"{path} has a line that is not NAME=value: {shown}."
                "\nWrite it as SRA_EDGE_FIX=1, in a UTF-8 file."
            )
        key, value = line.key or "", line.value or ""
        if _ANOTHER_SETTING.search(value):
            raise UsageError(f"{path} has two settings on one line: {shown}.\nGive each a line.")
        unset = [name for name in _REFERENCE.findall(value) if name not in known]
        if unset and key[:3].upper() == "SRA":
            raise UsageError(
                f"{path} sets {key} from ${{{unset[0]}}}, which is not set.\n"
                f"Set {unset[0]}, or give a default, as in ${{{unset[0]}:-0}}."
            )
        if not unset:
            known.add(key)


def sourced_preset(environ: Mapping[str, str]) -> set[str]:
    """The variables that still have the value that a sourced preset gave them."""
    if (preset := environ.get(_SOURCED)) not in preset_names():
        return set()
    return {name for name, _ in read_env_file(_preset_path(preset)).items() & environ.items()}


def _locate(name_or_path: str) -> str:
    path = os.path.expanduser(name_or_path)
    if os.path.isfile(path):  # not a pipe, which would be empty for each process after the first
        return path
    preset = name_or_path.lower().removesuffix(".env")
    if preset in preset_names():
        return _preset_path(preset)
    raise UsageError(
        f"{name_or_path} is neither a file nor a preset.\nPresets: {', '.join(preset_names())}."
    )
