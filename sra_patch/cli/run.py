"""Run a command with the layer on, even in an interpreter without the .pth file."""

import argparse
import os
import signal

from sra_patch.errors import UsageError
from sra_patch.settings import read_settings
from sra_patch.settings.env_file import sourced_preset
from sra_patch.settings.launch import child_environment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--env PRESET_OR_FILE] -- COMMAND ..."
    add_env_option(parser)


def add_env_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env",
        metavar="PRESET_OR_FILE",
        help="take values from here; they win over a sourced preset, but not over what you type",
    )


def checked_environment(env: str | None) -> dict[str, str]:
    environment = child_environment({}, inherit=True)
    if env:
        environment["SRA_ENV_FILE"] = env
        for name in sourced_preset(environment):  # a host may read them itself
            del environment[name]
    read_settings(environment)
    return environment


def run(args: argparse.Namespace) -> int:
    if not args.command:
        raise UsageError("no command given.\nFor example: sra-patch run -- python train.py")
    environment = checked_environment(args.env)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    try:
        os.execvpe(args.command[0], args.command, environment)
    except OSError as error:
        raise UsageError(f"cannot run {args.command[0]}: {error.strerror}.") from None
