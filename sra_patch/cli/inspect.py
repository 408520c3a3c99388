"""Say whether a checkpoint's graphs are alive, how they were trained, and what is pruned."""

import argparse
import json
import os
from pathlib import Path

from sra_patch.console import tell
from sra_patch.settings import VARIABLES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 healthy, 1 a graph is dead, 2 unreadable or no graph found."
    parser.add_argument("checkpoints", nargs="+", type=Path, metavar="CHECKPOINT")
    parser.add_argument(
        "--target",
        type=VARIABLES["SRA_TARGET"].kind.convert,
        default=os.environ.get("SRA_TARGET", "").strip() or VARIABLES["SRA_TARGET"].default_text,
        metavar="GLOBS",
        help="attribute names of the graph (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print a list with one object per file")


def run(args: argparse.Namespace) -> int:
    from sra_patch.checkpoints import inspection

    results = []
    for path in args.checkpoints:
        found = inspection.inspect(path, args.target)
        results.append(found)
        if found["error"]:
            tell(found["error"])
        elif not args.json:
            print(inspection.report(found))
    if args.json:
        print(json.dumps(results, indent=2))
    return int(max(found["status"] for found in results))
