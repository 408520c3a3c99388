"""The keys that the layer adds to a state_dict, in each format. docs/formats.md describes them."""

import functools
import re
import shlex
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sra_patch.errors import UsageError
from sra_patch.pruning.layers import MASK, STACKED_PREFIX
from sra_patch.pruning.mask import NOT_YET
from sra_patch.settings.reading import LOCATING, SAVED_TOGGLES, Settings, shell_line

FORMAT_VERSION = 2
MARK = "sra_patch_v"
SETTINGS = f"{MARK}{FORMAT_VERSION}"
_KEY = re.compile(rf"(.*?){MARK}(\d+)(_pruning| .*|)")
# A value is a tensor of hexadecimal digits, since small whole numbers survive a cast and an EMA.
_SIGNATURE = [5, 15, 10, 2]
_PLACES = 10
_TEXT_BYTES = 256
_MASK_IS_HOSTS, _PRUNED_AT_STEP_0 = 0x1, 0x10


class SavedSettings(NamedTuple):
    """How a graph was trained. A count that an EMA has averaged is no whole number."""

    steps: float
    variables: dict[str, str]


class SavedPruning(NamedTuple):
    """How far a layer's pruning has come."""

    steps: float
    last_pruning: int
    mask_is_hosts: bool


Saved = SavedSettings | SavedPruning


def variables_to_save(settings: Settings) -> dict[str, str]:
    if not (toggles := settings.changed(SAVED_TOGGLES)):
        return {}
    with_locating = toggles | settings.changed(LOCATING)
    return with_locating if len(shell_line(with_locating).encode()) <= _TEXT_BYTES else toggles


def label(variables: Mapping[str, str]) -> str:
    """A key that spells the variables, so that torch's own "Unexpected key" error does."""
    return f"{SETTINGS} {shell_line({name: _without_dots(v) for name, v in variables.items()})}"


@functools.lru_cache
def progress_name(mask_key: str) -> str:
    return mask_key.removesuffix(MASK) + SETTINGS + "_pruning"


def encode(saved: Saved) -> Tensor:
    if isinstance(saved, SavedPruning):
        flags = _MASK_IS_HOSTS if saved.mask_is_hosts else 0
        if saved.last_pruning == 0:
            flags |= _PRUNED_AT_STEP_0
        digits = _hex(saved.steps) + _hex(max(saved.last_pruning, 0)) + _hex(flags)
    else:
        digits = _hex(saved.steps) + shell_line(saved.variables).encode().ljust(_TEXT_BYTES).hex()
    values = [*_SIGNATURE, *(int(digit, 16) for digit in digits)]
    return torch.tensor(values, dtype=torch.float32, device="cpu")


def decode(key: str, value: Tensor) -> Saved | None:
    """None for a label, and for memory that nothing was loaded into."""
    _, version, suffix = _parts(key) or ("", 0, "")
    if value.is_meta:
        return None
    decode_numbers = _decode_version_1 if version == 1 else _decode_digits
    try:
        return decode_numbers(value.flatten().tolist(), suffix)
    except (ValueError, IndexError):
        raise UsageError(
            f"the checkpoint's {key} is damaged, as by averaging runs with different settings.\n"
            "Remove that key, and set the variables that the weights need."
        ) from None


def _decode_version_1(numbers: list[float], suffix: str) -> Saved:
    if suffix == "_pruning":
        return SavedPruning(numbers[0], round(numbers[1]) or NOT_YET, bool(numbers[2]))
    return SavedSettings(numbers[0], parse_line(suffix))


def _decode_digits(numbers: list[float], suffix: str) -> Saved | None:
    if not all(0 <= n < 16 for n in numbers) or [round(n) for n in numbers[:4]] != _SIGNATURE:
        return None
    # An average of equal digits is off by rounding alone. One of different digits stays as it is.
    digits = [round(n) if abs(n - round(n)) < 1e-5 else n for n in numbers[4:]]
    steps, rest = _number(digits[:_PLACES]), digits[_PLACES:]
    if suffix != "_pruning":
        text = bytes.fromhex("".join(f"{round(digit):x}" for digit in rest)).decode()
        return SavedSettings(steps, parse_line(text))
    *_, pruned_at_step_0, mask_is_hosts = rest
    last_pruning = round(_number(rest[:_PLACES]))
    if not (last_pruning or pruned_at_step_0):
        last_pruning = NOT_YET
    return SavedPruning(steps, last_pruning, bool(mask_is_hosts))


def parse_line(line: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in shlex.split(line))


def read(state_dict: Mapping[Any, Any], among: Iterable[str] | None = None) -> dict[str, Saved]:
    """What our keys say: by the prefix of each graph, and by the key of each mask."""
    found = {}
    for key in marked(state_dict) if among is None else among:
        if isinstance(state_dict[key], Tensor) and (saved := decode(key, state_dict[key])):
            found[prefix_of(key) + (MASK if isinstance(saved, SavedPruning) else "")] = saved
    return found


def marked(keys: Iterable[Any]) -> list[str]:
    """Our keys other than masks. Any of a later format is refused."""
    return [key for key in keys if isinstance(key, str) and MARK in key and _parts(key)]


def prefix_of(key: str) -> str:
    return key[: key.index(MARK)]


def ours_in(state_dict: Mapping[Any, Any]) -> list[str]:
    ours = marked(state_dict)
    masks = [prefix_of(key) + MASK for key in ours if key.endswith("_pruning")]
    return ours + [mask for mask in masks if mask in state_dict]


def is_worth_noting(key: str) -> bool:
    """Whether `Checkpoints.on_read` has any use for this tensor."""
    return MARK in key or "out_proj" in key or key.endswith(MASK)


def masks_in(state_dict: Mapping[Any, Any]) -> list[tuple[str, str | None]]:
    """The key of each mask, with its weight's. A tied weight may be stored under another name."""
    found = []
    for key in [key for key in state_dict if str(key).endswith(MASK)]:
        layer, dot, name = key.removesuffix(MASK).rpartition(".")
        names = name + "weight", "in_proj_weight", name.removeprefix(STACKED_PREFIX)[:-1]
        shape = getattr(state_dict[key], "shape", None)
        fits = (
            each
            for each in (layer + dot + name for name in names)
            if getattr(state_dict.get(each), "shape", 0) == shape
        )
        if (weight := next(fits, None)) or progress_name(key) in state_dict:
            found.append((key, weight))
    return found


def compare(saved: SavedSettings, settings: Settings) -> str | None:
    """Refuse a run that leaves a needed variable unset; return a note on values it changes."""
    trained = saved.variables
    needed = {name: value for name, value in trained.items() if name in SAVED_TOGGLES}
    if saved.steps >= int(needed.get("SRA_WARMUP_STEPS", 0)):
        needed.pop("SRA_WARMUP_STEPS", None)
    missing = {name: value for name, value in needed.items() if name not in settings.sources}
    if missing:
        raise UsageError(
            f"the checkpoint was trained with {shell_line(trained)}, but this run leaves "
            f"{', '.join(missing)} unset.\nAdd {shell_line(missing)}, or set another value "
            "(0 turns a cap off) to depart from it on purpose."
        )
    now = settings.changed(SAVED_TOGGLES)
    if needed.items() <= now.items() and now.keys() <= trained.keys():
        return None
    return (
        f"the checkpoint was trained with {shell_line(trained)}; "
        f"this run uses {shell_line({name: settings.spelled(name) for name in needed} | now)}"
    )


def _parts(key: str) -> tuple[str, int, str] | None:
    """The prefix, the format version and the suffix of one of our keys."""
    if not (match := _KEY.fullmatch(key)):
        return None
    if int(match[2]) > FORMAT_VERSION:
        raise UsageError(f"the checkpoint has format version {match[2]}.\nUpgrade sra_patch.")
    return match[1], int(match[2]), match[3]


def _hex(number: float) -> str:
    return f"{round(number):0{_PLACES}x}"


def _number(digits: list[float]) -> float:
    return sum(digit * 16**place for place, digit in enumerate(reversed(digits)))


def _without_dots(value: str) -> str:
    """A buffer's name may hold no dot. 3e-2 can still be pasted in place of 0.03."""
    if not re.fullmatch(r"\d*\.\d+(e[-+]?\d+)?", value):
        return value.replace(".", ":")
    _, digits, exponent = Decimal(value).as_tuple()
    return f"{''.join(map(str, digits))}e{exponent}"
