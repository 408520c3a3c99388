"""Telling a misspelling of one of our names from another tool's SRA_ variable."""

import re

from sra_patch.settings.table import NAMES

# SRA_WARMUP can only mean SRA_WARMUP_STEPS. Other single words, as in SRA_ENV, may be anyone's.
_UNAMBIGUOUS_WORDS = (["WARMUP"], ["WATCHDOG"])


def intended_name(name: str) -> str | None:
    """The variable that `name` was meant to be, or None if it is ours already or not ours."""
    if name in NAMES or name[:3].upper() != "SRA":
        return None
    from difflib import SequenceMatcher

    typed = _words(name)
    likeness = {
        ours: SequenceMatcher(None, "".join(typed), "".join(_words(ours))).ratio() for ours in NAMES
    }
    if not any(_is_close(typed, _words(ours), likeness[ours]) for ours in NAMES):
        return None
    return max(NAMES, key=lambda ours: _closeness(typed, ours, likeness[ours]))


def _words(name: str) -> list[str]:
    return re.findall("[A-Z0-9]+", name[3:].upper())


def _closeness(typed: list[str], ours: str, likeness: float) -> tuple[bool, bool, float]:
    words = _words(ours)
    is_made_of_them = re.fullmatch(f"({'|'.join(words)})+", "".join(typed)) is not None
    return sorted(typed) == sorted(words), is_made_of_them, likeness


def _is_close(typed: list[str], ours: list[str], likeness: float) -> bool:
    if len(ours) == 1 and len(typed) > 1 and typed[0] == ours[0]:
        return False  # SRA_TARGET_DIR is a name of its own
    if likeness >= 0.8:
        return True
    reworded = all(any(a.startswith(b) or b.startswith(a) for b in ours) for a in typed)
    return reworded and (len(typed) > 1 or typed in _UNAMBIGUOUS_WORDS)
