"""Reading the evaluations of a log, whole or as it grows."""

import re
from pathlib import Path

from sra_patch.experiments.curve import MAIN, Curve, Evaluation
from sra_patch.experiments.metric import MID_PREFIX, Metric
from sra_patch.experiments.scanner import Found, Scanner

_BLOCK = 1 << 18
_COUNT = re.compile(
    rb"\b(?:global_)?(step|iter(?:ation)?|epoch)[\"']?[ \t:=\[#]{1,4}(\d+)(?!\.?\d|%)",
    re.IGNORECASE,
)


class LogReader:
    """One log, and how far it has been read."""

    def __init__(self, path: Path, metric: Metric) -> None:
        self.path, self._metric = path, metric
        self.evaluations: list[Evaluation] = []
        self.has_nul_bytes = False
        self._scanner = Scanner(metric)
        self._groups = [group for group in metric.groups() if group]
        self._offset = 0
        self._next = Evaluation()
        # What tells a line that two log handlers both print from a new one.
        self._previous: object = None
        self._keys: set[tuple[str, float]] = set()
        self._fewest_decimals: int | None = None
        self._curve: Curve | None = None

    def read(self, *, ended: bool) -> Curve:
        """The curve so far. Unless the run has `ended`, its last line may be half written."""
        self.read_evaluations(ended=ended)
        if self._curve is None:
            self._curve = Curve.of(self._metric, self.evaluations)
        return self._curve

    def read_evaluations(self, *, ended: bool) -> list[Evaluation]:
        with open(self.path, "rb") as file:
            if self._offset:  # a pipe cannot seek, even to 0
                file.seek(self._offset)
            while block := file.read(_BLOCK):
                self.has_nul_bytes |= b"\0" in block
                self._offset += len(block)
                for found in self._scanner.feed(block):
                    self._take(found, is_last=False)
        if ended:
            for found in self._scanner.feed(b"\n"):
                self._take(found, is_last=True)
        return self.evaluations

    def _take(self, found: Found, is_last: bool) -> None:
        match = found.match
        self._next.follows_start |= found.follows_start
        self._next.follows_first_line |= found.follows_first_line
        for count in _COUNT.finditer(found.before + match[0]):
            if count[1].lower() == b"epoch":
                self._next.epoch = int(count[2])
            else:
                self._next.step = int(count[2])
        texts = [(match[group] or b"").rstrip(b",;.%)]}") for group in self._groups]
        try:
            scores = tuple(map(float, texts))
        except ValueError:  # `val_loss (\S+)` also matches "val_loss improved"
            return
        if self._is_torn(match, texts, is_last) or (key := self._key(found)) is None:
            return
        latest = self.evaluations[-1] if self.evaluations else None
        if latest is None or key in latest.scores or self._next.follows_start:
            latest = self._next
            self.evaluations.append(latest)
        latest.scores[key] = scores
        self._next, self._curve = Evaluation(), None

    def _is_torn(self, match: re.Match[bytes], texts: list[bytes], is_last: bool) -> bool:
        """A crash leaves NUL bytes, or a last number that is shorter than all before it."""
        after = match.string[match.end() : match.end() + 2]
        if b"\0" in match[0] + after[:1]:
            return True
        *others, last = [len(text.partition(b".")[2]) for text in texts]
        if self._fewest_decimals is not None:
            others.append(self._fewest_decimals)
        self._fewest_decimals = min([*others, last])
        is_cut_off = is_last and after.lstrip(b".") == b"\n" and texts[-1][-1:].isdigit()
        return is_cut_off and b"e" not in texts[-1].lower() and last < min(others, default=0)

    def _key(self, found: Found) -> tuple[str, float] | None:
        """Which metric and horizon a line gives. None for any other line, and for an echo."""
        if self._metric.pattern:
            return MAIN, 0.0
        match = found.match
        # On ETH/UCY, MoFlow's trainers each label one of the two numbers 4.0 s in place of 4.8 s.
        horizon = max(float(match[name] or 0) for name in ("horizon", "fde_horizon"))
        name = "ADE_avg" if match["mean"] else MAIN
        if found.before.endswith(b"j"):
            name = "J" + name
        if horizon:
            identity: object = name, match[0]
        elif mid := MID_PREFIX.search(found.before[-128:]):
            identity = mid[1] or mid[2]
        else:
            return None
        # The same line twice in a row is an echo by a second log handler, if it names its epoch
        # or if the lines of other horizons should have come between.
        self._keys.add((name, horizon))
        is_repeat, self._previous = identity == self._previous, identity
        if is_repeat and (not horizon or len(self._keys) > 1):
            return None
        if is_repeat and self.evaluations and not self._next.count:
            # It may still be an echo, so it counts as the same point of training.
            latest = self.evaluations[-1]
            self._next.step, self._next.epoch = latest.step, latest.epoch
        return name, horizon
