"""The stand-in's command line. The defaults are GraphLM's published settings."""

import argparse
import math
from pathlib import Path

COUNTS = (
    ("--width", 128, "channels of the embedding"),
    ("--heads", 4, "attention heads"),
    ("--ffn_width", 256, "channels inside the feed-forward network"),
    ("--layers", 4, "transformer blocks"),
    ("--group_size", 16, "channels in each group of a graph layer"),
    ("--context", 64, "characters that the model sees"),
    ("--batch_size", 32, "windows per step"),
    ("--steps", 1500, "the step to stop at, counting those before a resume"),
    ("--eval_every", 100, "steps between evaluations"),
)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    add = parser.add_argument
    add("--text", type=Path, help="a UTF-8 file; default: generated sentences")
    for flag, default, meaning in COUNTS:
        add(flag, type=count, default=default, help=f"{meaning}; default: {default}")
    add("--lr", type=float, default=3e-4, help="AdamW's learning rate; default: %(default)s")
    add("--seed", type=int, default=0)
    add("--save", type=Path, metavar="PATH", help="write a checkpoint here at each evaluation")
    add("--resume", type=Path, metavar="PATH", help="train on; repeat the run's other flags")

    options = parser.parse_args()
    if not 0 <= options.lr < math.inf:
        parser.error("--lr must be finite and 0 or more")
    if options.width % options.heads:
        parser.error("--width must be a multiple of --heads")
    if options.width % options.group_size or options.ffn_width % options.group_size:
        parser.error("--width and --ffn_width must be multiples of --group_size")
    if options.save and options.save.is_dir():
        parser.error(f"--save {options.save} is a folder; name a file")
    return options
