"""Measure a script's graph over its first steps; with no command, show the installation."""

import argparse
import json
import os

from sra_patch.cli.run import add_env_option, checked_environment
from sra_patch.console import tell
from sra_patch.doctor import diagnosis, installation, launch
from sra_patch.doctor.report import report
from sra_patch.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [-- COMMAND ...]"
    add_env_option(parser)
    parser.add_argument(
        "--sampling",
        action="store_true",
        help="run on until a whole sampling pass, and show whether it needs a cap, and why",
    )
    parser.add_argument(
        "--checkpoint",
        action="store_true",
        help="run on until the script saves a checkpoint, and show whether the graph is in it",
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument(
        "--no-overlay",
        action="store_true",
        help="protect your files from within Python, not by a copy-on-write view",
    )


def run(args: argparse.Namespace) -> int:
    if (args.sampling or args.checkpoint) and not args.command:
        raise UsageError("no command given.\nPut it after --, as in: -- python train.py")
    return _examine_script(args) if args.command else _examine_installation(args)


def _examine_installation(args: argparse.Namespace) -> int:
    environment = dict(os.environ)
    if args.env:
        environment["SRA_ENV_FILE"] = args.env
    found = installation.examine(environment)
    print(json.dumps(found, indent=2) if args.json else installation.report(found))
    return 1 if found["problem"] else 0


def _examine_script(args: argparse.Namespace) -> int:
    environment = checked_environment(args.env)
    requests = [diagnosis.WANTS_SAMPLING] if args.sampling else []
    requests += [diagnosis.WANTS_CHECKPOINT] if args.checkpoint else []
    findings, status = launch.examine(args.command, environment, requests, not args.no_overlay)
    findings["advice"] = diagnosis.advise(findings)
    print(json.dumps(findings, indent=2) if args.json else report(findings))
    if status and not findings["stopped_because"]:
        tell(f"the script failed with exit status {status}.")
        return 1
    return 0 if diagnosis.is_conclusive(findings) else 1
