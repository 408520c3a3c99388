"""The one table of variables, which feeds parsing, help and the docs' reference."""

import math
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from sra_patch.settings.axes import is_argument_name, parse_axes
from sra_patch.settings.pruning_values import Pattern, Steps

_TRUE, _FALSE = ("1", "true", "on", "yes"), ("0", "false", "off", "no")


class Kind(NamedTuple):
    """A type of value: how to read it, and what to ask for if that fails."""

    expected: str
    convert: Callable[[str], Any]
    accepts: Callable[[Any], bool] = lambda value: True

    def parse(self, text: str) -> Any:
        value = self.convert(text)
        if not self.accepts(value):
            raise ValueError(text)
        return value


class Variable(NamedTuple):
    """One row of the table."""

    name: str
    kind: Kind
    default: Any
    meaning: str

    @property
    def field(self) -> str:
        return self.name.removeprefix("SRA_").lower()

    @property
    def default_text(self) -> str:
        if self.default is False:
            return "off"
        return "unset" if self.default in (None, ()) else spell(self.default)


def spell(value: Any) -> str:
    """The one spelling of a value, which parses back to it."""
    if isinstance(value, (Steps, Pattern)):
        return str(value)
    if isinstance(value, tuple):
        return ",".join(map(spell, value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(int(value) if isinstance(value, bool) else value)


def is_named(names: Iterable[str], globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for name in names for glob in globs)


def split_commas(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",") if item.strip())


def _switch(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise ValueError(text)
    return text.lower() in _TRUE


def _choice(*words: str) -> Kind:
    return Kind(" or ".join(words), str.lower, words.__contains__)


SWITCH = Kind("1/0, true/false, on/off or yes/no", _switch)
NUMBER = Kind("a number from 0 up, such as 0.03", float, lambda value: 0 <= value < math.inf)
GATE_VALUE = Kind("a number above 0 and below 1, such as 0.1", float, lambda value: 0 < value < 1)
FRACTION = Kind("a number from 0 to below 1, such as 0.5", float, lambda value: 0 <= value < 1)
COUNT = Kind("a whole number from 0 up", int, lambda value: value >= 0)
_STEPS = "different steps, such as 750, 500,750 or the range 500-1300/100"
STEPS = Kind(f"{_STEPS}; 0 is before the first", Steps.parse)
LATER_STEPS = Kind(f"{_STEPS}, from 1 up", Steps.parse, lambda steps: steps[0] > 0)
PATTERN = Kind("N:M with N below M, such as 2:4", Pattern.parse, lambda p: 0 < p.kept < p.group)
GLOBS = Kind(
    "comma-separated names or globs", split_commas, lambda globs: bool(globs) and "!" not in globs
)
TEXT = Kind("text", str)
SCENES = Kind(
    "an argument's name, such as seq_start_end, or the embedding's axes with a for the agents "
    "and the features last, such as '(b a=11) k d'",
    lambda text: " ".join(text.split()),
    lambda text: is_argument_name(text) or bool(parse_axes(text)),
)

# fmt: off
VARIABLES = {variable.name: variable for variable in (
    Variable("SRA_EDGE_FIX", SWITCH, False,
             "Repair the edges: no edge joins two scenes, or two samples of one"),
    Variable("SRA_RES_CAP_REL", NUMBER, 0.0,
             "Hold each node's residual to this share of its embedding's norm; 0 is off"),
    Variable("SRA_RES_CAP", NUMBER, 0.0,
             "Hold each node's residual to this norm; 0 is off"),
    Variable("SRA_SOFT_START", SWITCH, False,
             "Start the last linear layer of out_proj at zero, weight and bias"),
    Variable("SRA_GATE_SCALE", NUMBER, 1.0,
             "Multiply the residual; 0 gives the host without its graph"),
    Variable("SRA_WARMUP_STEPS", COUNT, 0,
             "Raise the scale linearly from 0 over this many steps; 0 is off"),
    Variable("SRA_GATE_INIT", GATE_VALUE, None,
             "Initial value of the graph's sigmoid gate, between 0 and 1"),
    Variable("SRA_ENV_FILE", TEXT, None,
             "A .env path or a preset's name; the real environment wins over it"),
    Variable("SRA_TARGET", GLOBS, ("future_graph",),
             "Attribute or class names of the graph, as comma-separated globs"),
    Variable("SRA_EDGE_BUILDER", TEXT, None,
             "The edge builder's name, where it is not found by its behaviour"),
    Variable("SRA_SCENES", SCENES, None,
             "The argument that holds the scenes, or the embedding's axes: '(b a=11) k d'"),
    Variable("SRA_LOG_DIR", TEXT, None,
             "Where the run record goes; set alone, it measures and changes nothing"),
    Variable("SRA_WATCHDOG_STEPS", COUNT, 100,
             "Steps that a dead or non-finite graph may last; 0 is off"),
    Variable("SRA_PRUNE_AT_STEP", STEPS, (),
             "Prune right after these steps: 750, 500,750 or 500-1300/100; 0 is before the first"),
    Variable("SRA_PRUNE_THRESHOLD", NUMBER, None,
             "Prune edges whose magnitude is strictly below this"),
    Variable("SRA_PRUNE_FRACTION", FRACTION, None,
             "Or prune this share of the live edges each time, the weakest first"),
    Variable("SRA_PRUNE_SPARSITY", FRACTION, None,
             "Or end at this sparsity, along a cubic curve"),
    Variable("SRA_PRUNE_PATTERN", PATTERN, None,
             "Or keep the N strongest of each M inputs, as in 2:4"),
    Variable("SRA_PRUNE_SCOPE", _choice("layer", "global"), "layer",
             "Rank edges within each layer, or global: over all of a model's targets"),
    Variable("SRA_PRUNE_TARGET", GLOBS, (),
             "Globs on module path or class name; !glob leaves out. Unset: the graph's layers"),
    Variable("SRA_PRUNE_REGROW", _choice("rigl", "set"), None,
             "Bring pruned edges back by the largest gradient (rigl) or at random (set)"),
    Variable("SRA_PRUNE_REGROW_AT", LATER_STEPS, (),
             "After these steps, swap the weakest live edges for as many pruned ones"),
    Variable("SRA_PRUNE_REGROW_FRACTION", FRACTION, 0.1,
             "The share of each layer's live edges that is swapped"),
    Variable("SRA_DISABLE", SWITCH, False,
             "Turn everything off, whatever else is set"),
)}
# fmt: on
NAMES = tuple(VARIABLES)
