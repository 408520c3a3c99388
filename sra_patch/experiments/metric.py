"""What to look for in a log: the hosts' own evaluation lines, or the user's pattern."""

import re
from dataclasses import dataclass

from sra_patch.errors import UsageError

# The look-ahead refuses a number that a crash has joined to the next line's date: 1.02025-01-02.
_NUMBER = rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?(?![.,]?\d|-\d\d-)|nan|inf(?!o))"
_AFTER_NAME = rb"[\"']?[ \t]*[:=]?[ \t]*(?:tensor\()?"

# Both are for lower-cased text. A look-behind comes after its word, since `re` is many times
# faster on a pattern that starts with a literal.
_HOST_LINE = re.compile(
    rb"ade(?<![a-ik-z]ade)(?<![a-z]jade)(?:_min|(?P<mean>_avg))?"
    rb"(?:\((?P<horizon>\d+(?:\.\d+)?) ?s\))?%b(?P<ade>%b).{0,24}?"
    rb"fde(?:_min|_avg)?(?:\((?P<fde_horizon>\d+(?:\.\d+)?) ?s\))?%b(?P<fde>%b)"
    % ((_AFTER_NAME, _NUMBER) * 2)
)
MID_PREFIX = re.compile(rb"(?:epoch +(\d+)\W+best of \d+|best of \d+\W+epoch +(\d+))\W+\Z")

FORMATS = """\
Expected lines like one of these:
  MoFlow  --ADE_min(4.0s): 0.8399000  --FDE_min(4.0s): 1.0025000
  LED     --ADE(4s): 0.8095  --FDE(4s): 1.0960
  MID     Epoch 10 Best Of 20: ADE: 0.39 FDE: 0.66
  MID     Best of 20: Epoch 10 ADE: 0.39 FDE: 0.66
For another metric, give its name (--pattern val_loss) or a regular expression with a group
around the number (--pattern 'val_loss (\\S+)')."""


@dataclass(frozen=True)
class Metric:
    """What runs are judged by. `pattern` is a name before the number, or a regular expression."""

    pattern: str | None = None
    higher_is_better: bool = False

    def __post_init__(self) -> None:
        if self.higher_is_better and not self.pattern:
            raise UsageError("a lower ADE is better.\nGive --pattern with --higher-is-better.")
        self.groups()

    @property
    def sign(self) -> int:
        """The factor that makes lower better."""
        return -1 if self.higher_is_better else 1

    @property
    def ignores_case(self) -> bool:
        """True unless the pattern has a group, which makes it a regular expression."""
        return not self._as_written().groups

    @property
    def label(self) -> str:
        if not self.pattern:
            return "ADE"
        if self.ignores_case:
            return self.pattern.strip(" :=")
        # The last word before the first group, as in `val_loss (\S+)`.
        before = re.split(r"(?<!\\)\((?!\?[^P])", self.pattern)[0]
        words = re.findall(r"[^\W\d][\w/]+", re.sub(r"\\.", " ", before))
        return words[-1] if words else "value"

    def regex(self) -> re.Pattern[bytes]:
        if not self.pattern:
            return _HOST_LINE
        if not self.ignores_case:
            return self._as_written()
        name = re.escape(self.pattern.strip().encode().lower())
        return re.compile(rb"%b(?<![\w/]%b)(?!\B\w)%b(%b)" % (name, name, _AFTER_NAME, _NUMBER))

    def groups(self) -> tuple[int, int | None]:
        """The group that holds the value, and the one that holds its FDE."""
        regex = self.regex()
        named = regex.groupindex
        if value := named.get("value", named.get("ade")):
            return value, named.get("fde")
        if regex.groups > (1 if named else 2):
            raise UsageError(
                f"the pattern {self.pattern} has {regex.groups} groups."
                "\nName the one that holds the number: (?P<value>...)."
            )
        return 1, 2 if regex.groups == 2 else None

    def _as_written(self) -> re.Pattern[bytes]:
        try:
            return re.compile((self.pattern or "").encode(), re.MULTILINE)
        except re.error as error:
            raise UsageError(
                f"the pattern {self.pattern} is not a regular expression: {error}."
            ) from None
