"""Patch an unmodified PyTorch training script through SRA_ variables, and check the result."""

import argparse
import sys
import textwrap
from importlib import import_module

from sra_patch import __version__, startup
from sra_patch.console import tell
from sra_patch.errors import UsageError
from sra_patch.settings import VARIABLES, host_view, preset_names

COMMANDS = ("run", "doctor", "inspect", "export", "sweep", "report")
_TAKE_A_COMMAND = ("run", "doctor", "sweep")


def main(argv: list[str] | None = None) -> int:
    host_view.show()
    startup.stop_waiting_for_torch()  # our own commands train nothing
    words = sys.argv[1:] if argv is None else argv
    takes_command = "--" in words and words[0] in _TAKE_A_COMMAND
    split = words.index("--") if takes_command else len(words)
    parser = _parser(words[0] if words else "")
    args, unknown = parser.parse_known_args(words[:split])
    if unknown:
        hint = " (put -- before the command to run)" if words[0] in _TAKE_A_COMMAND else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    args.command = words[split + 1 :]
    try:
        return int(args.run(args))
    except (UsageError, OSError) as error:
        tell(str(error))
        return 2
    except KeyboardInterrupt:
        return 130


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sra-patch",
        description=__doc__,
        epilog=_epilog(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"sra-patch {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    needed = [chosen] if chosen in COMMANDS else COMMANDS  # importing them all takes time
    for name in needed:
        module = import_module(f"sra_patch.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _epilog() -> str:
    rows = [
        textwrap.fill(
            f"{name:<27}{variable.meaning} [{variable.default_text}]",
            width=100,
            initial_indent="  ",
            subsequent_indent=" " * 29,
        )
        for name, variable in VARIABLES.items()
    ]
    presets = textwrap.indent(textwrap.fill(", ".join(preset_names()), 98), "  ")
    example = "example:\n  SRA_EDGE_FIX=1 SRA_RES_CAP_REL=0.03 python train.py"
    return "\n".join([example, "", "variables [default]:", *rows, "", "presets:", presets])
