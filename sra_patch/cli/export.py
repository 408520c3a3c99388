"""Copy a checkpoint without the layer's keys, with pruned edges as plain zeros."""

import argparse
from pathlib import Path

from sra_patch.console import tell
from sra_patch.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="CHECKPOINT")
    parser.add_argument("copy", type=Path, metavar="COPY", nargs="?", help="the file to write")
    parser.add_argument("-o", "--output", type=Path, metavar="COPY", help="the same, as an option")
    parser.add_argument("--force", action="store_true", help="replace COPY if it exists")


def run(args: argparse.Namespace) -> int:
    if (args.copy is None) == (args.output is None):
        raise UsageError("give one file to write.\nFor example: sra-patch export last.pt plain.pt")
    from sra_patch.checkpoints.export import export

    destination = args.copy or args.output
    for line in export(args.source, destination, args.force):
        tell(
            f"the weights were trained with {line}, and compute another function without it. "
            "The copy no longer says so."
        )
    print(f"wrote {destination}")
    return 0
