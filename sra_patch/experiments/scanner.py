"""Finding a metric's matches in a stream of any size, a block at a time."""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

from sra_patch.experiments.metric import Metric

_CONTEXT = 512  # bytes before a match that are always there to look at
_LONGEST_MATCH = 4096
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
# tqdm's "[00:12<00:30, 9.1it/s, loss=2.4]" repeats a value at every redraw.
_BAR_STATISTICS = re.compile(rb"\[\d\d?:\d\d[\d:<?]*, +[\d.?]+ ?\w+/\w+, [^\[\]\n]*\]")

# What LED and MoFlow log as a run starts.
_STARTS = (b"trainable/total", b"training start")
_TIME_STAMP = re.compile(rb"[^a-zA-Z]*")
_SHORTEST_FIRST_LINE = 10


class Found(NamedTuple):
    """A match, and what has come since the one before it."""

    match: re.Match[bytes]
    before: bytes
    follows_start: bool
    follows_first_line: bool


class Scanner:
    """Searches a log's bytes, since decoding and splitting lines would take most of the time."""

    def __init__(self, metric: Metric) -> None:
        self._regex = metric.regex()
        self._ignores_case = metric.ignores_case
        self._drops_bars = bool(metric.pattern)
        self._context = b""
        self._pending = b""
        self._first_line: bytes | None = None
        self._has_started = self._has_first_line = False

    def feed(self, block: bytes) -> Iterator[Found]:
        """The matches that `block` completes. A line that is still open waits for its end."""
        text = self._context + self._clean(self._pending + block)
        position = noted = len(self._context)
        previous_end = 0
        limit = max(text.rfind(b"\n") + 1, len(text) - _LONGEST_MATCH)
        if self._first_line is None and text[:limit].strip():
            line = text[:limit].lstrip().partition(b"\n")[0].strip()
            self._first_line = b"" if self._regex.search(line) else _TIME_STAMP.sub(b"", line, 1)
        while (match := self._regex.search(text, position)) and match.start() < limit:
            line_end = text.find(b"\n", *match.span())
            if line_end >= 0:  # `\s` ran on into the next line
                match = self._regex.search(text, match.start(), line_end)
            if match:
                self._note_starts(text, noted, match.start())
                before = text[max(previous_end, match.start() - _CONTEXT) : match.start()]
                yield Found(match, before, self._has_started, self._has_first_line)
                self._has_started = self._has_first_line = False
                previous_end = noted = match.end()
            position = max(match.end(), match.start() + 1) if match else line_end + 1
        position = max(position, limit)
        self._note_starts(text, noted, position)
        self._context = text[max(previous_end, position - _CONTEXT) : position]
        self._pending = text[position:]

    def _note_starts(self, text: bytes, start: int, end: int) -> None:
        for line in _STARTS:
            self._has_started |= text.find(line, start, end) >= 0
        if self._first_line and len(self._first_line) >= _SHORTEST_FIRST_LINE:
            self._has_first_line |= text.find(self._first_line, start, end) >= 0

    def _clean(self, text: bytes) -> bytes:
        text = text.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n")
        if b"\xa0" in text:  # a no-break space, in a log that was pasted
            text = text.replace(b"\xc2\xa0", b" ")
        if b"\x1b" in text:
            text = _COLOUR.sub(b"", text)
        if self._ignores_case:
            text = text.lower()
        if self._drops_bars and self._regex.search(text):
            text = _BAR_STATISTICS.sub(b" ", text)
        return text
