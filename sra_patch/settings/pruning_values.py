"""Reading and spelling the steps of a schedule, and an N:M pattern."""

import re
from typing import NamedTuple

_RANGE = re.compile(r"(\d+)(?:\s*-\s*(\d+)\s*/\s*([1-9]\d*))?")
_MOST_STEPS = 100_000


class Steps(tuple[int, ...]):
    """Different steps, in order. A range such as 500-1300/100 takes in both its ends."""

    @classmethod
    def parse(cls, text: str) -> "Steps":
        steps: list[int] = []
        for item in filter(None, map(str.strip, text.split(","))):
            if not (match := _RANGE.fullmatch(item)):
                raise ValueError(item)
            first, last, stride = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
            if not 0 <= (last - first) // stride < _MOST_STEPS - len(steps):
                raise ValueError(item)
            steps += range(first, last + 1, stride)
        if not steps or len(set(steps)) < len(steps):
            raise ValueError(text)
        return cls(sorted(steps))

    def __str__(self) -> str:
        if len(self) > 2 and self == (*range(self[0], self[-1] + 1, self[1] - self[0]),):
            return f"{self[0]}-{self[-1]}/{self[1] - self[0]}"
        return ",".join(map(str, self))


class Pattern(NamedTuple):
    """Keep this many of each group of inputs."""

    kept: int
    group: int

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        kept, group = map(int, text.split(":"))
        return cls(kept, group)

    def __str__(self) -> str:
        return f"{self.kept}:{self.group}"
