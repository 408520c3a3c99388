"""Reading the value of SRA_SCENES."""

import re

# For each axis of the embedding, its factors: a name, and a size where one is given.
Axes = tuple[tuple[tuple[str, int | None], ...], ...]

_FACTOR = re.compile(r"([a-z]\w*)(?:=([1-9]\d*))?")
_AXIS = re.compile(r"\([^()]*\)|[^\s()]+")


def is_argument_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def parse_axes(text: str) -> Axes:
    """The axes before the features, from einops' notation. Raises ValueError."""
    text = re.sub(r"\s*=\s*", "=", text.lower())
    groups = [axis.strip("()").split() for axis in _AXIS.findall(text)]
    axes = tuple(tuple(map(_factor, group)) for group in groups[:-1])
    names = [name for axis in axes for name, _ in axis]
    if _AXIS.sub("", text).strip() or not all(groups):
        raise ValueError(text)
    if "a" not in names or len(set(names)) < len(names):
        raise ValueError(text)
    return axes


def _factor(word: str) -> tuple[str, int | None]:
    if not (match := _FACTOR.fullmatch(word)):
        raise ValueError(word)
    return match[1], int(match[2]) if match[2] else None
