"""The stand-in's text: read or generated, then cut into windows of characters."""

import random
import sys
from pathlib import Path

import torch

HELD_OUT_PARTS = 10  # the last tenth
VALIDATION_BATCHES = 16

PEOPLE = ("the miller", "a sailor", "the queen", "my neighbour", "an old judge", "the baker")
DEEDS = ("carries", "paints", "hides", "sells", "mends", "forgets", "borrows", "weighs")
KINDS = ("heavy", "golden", "broken", "quiet", "narrow", "stolen", "plain")
THINGS = ("lantern", "basket", "fiddle", "ladder", "kettle", "map", "saddle", "clock")
PLACES = ("by the river", "at dawn", "in the square", "under the bridge", "after the storm")


def generate_text(lines: int = 4000) -> str:
    """Sentences from a small grammar, the same on every run."""
    pick = random.Random(0).choice
    return "".join(
        f"{pick(PEOPLE).capitalize()} {pick(DEEDS)} the {pick(KINDS)} {pick(THINGS)} "
        f"{pick(PLACES)}{pick('..!?')}\n"
        for _ in range(lines)
    )


def read_text(path: Path) -> str:
    try:
        # utf-8-sig drops a byte-order mark, and text mode turns CRLF into LF.
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        sys.exit(f"error: cannot read --text {path}: {error.strerror}")
    except UnicodeDecodeError as error:
        sys.exit(f"error: --text {path} is not UTF-8: {error}")


class Corpus:
    """A window is `context` characters and the one after them."""

    def __init__(self, text: str, context: int) -> None:
        window = context + 1
        held_out = len(text) // HELD_OUT_PARTS
        if held_out < window:
            sys.exit(
                f"error: the text is too short: it has {len(text)} characters, "
                f"and --context {context} needs {HELD_OUT_PARTS * window}"
            )
        self.alphabet = "".join(sorted(set(text)))
        code = {character: number for number, character in enumerate(self.alphabet)}
        tokens = torch.tensor([code[character] for character in text])
        self.training_windows = tokens[:-held_out].unfold(0, window, 1)
        self.held_out_windows = tokens[-held_out:].unfold(0, window, 1)

    def training_batch(self, size: int) -> torch.Tensor:
        return self.training_windows[torch.randint(len(self.training_windows), (size,))]

    def validation_batches(self, size: int) -> tuple[torch.Tensor, ...]:
        """Evenly spaced windows: the same for every seed, and no random number is drawn."""
        available = len(self.held_out_windows)
        count = min(VALIDATION_BATCHES * size, available)
        return self.held_out_windows[torch.arange(count) * available // count].split(size)
