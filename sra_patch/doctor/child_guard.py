"""Without an overlay, a script may start only Python, which guards itself, or what only reads."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sra_patch.console import printable

# A file in the doctor's folder, with a line for each command that was not run.
SKIPPED = "skipped.txt"
_READERS = re.compile(
    r"(cat|echo|file|hostname|id|ls|lscpu|nproc|pwd|true|uname|which|whoami|ldconfig -p"
    r"|git (rev-parse|describe|log|show|ls-files|remote -v|--version|version))( (?!.*--output).*)?"
    r"|nvidia-smi( (-L|--query|--format|--id|-i)\S*| \d+)*"
)
_PYTHON = re.compile(r"python[\d.]*")
# Flags can be bundled, and may end in one option that takes a value: -uB, -Xdev, -um.
_PYTHON_OPTION = re.compile(r"-(?P<flags>[^cmWX-]*)(?P<option>[cmWX]?)(?P<value>.*)", re.DOTALL)


def is_harmless(words: Sequence[str]) -> bool:
    if not words:
        return False
    program, *rest = words
    name = os.path.basename(program)
    if name == "env":
        return is_harmless(_after_assignments(rest))
    if name in ("sh", "bash") and len(rest) == 2 and rest[0] == "-c":
        return is_harmless(_simple_command(rest[1]))
    if _PYTHON.fullmatch(name):
        return not _skips_the_guard(rest)
    if _READERS.fullmatch(" ".join([name, *rest])):
        return True
    try:
        with open(shutil.which(program) or program, "rb") as file:
            first_line = file.readline(300).decode(errors="replace")
    except OSError:
        return True  # it will fail to start, as it would without us
    return first_line.startswith("#!") and "python" in first_line


def _simple_command(line: str) -> list[str]:
    """The words of a shell line, or none if it does more than run one program."""
    try:
        return [] if re.search(r"[<>|;&`$()\n]", line) else shlex.split(line)
    except ValueError:  # an open quote
        return []


def _skips_the_guard(arguments: list[str]) -> bool:
    """Python's -I, -S and -E keep the guard from loading. The script's own flags do not."""
    words = iter(arguments)
    while match := _PYTHON_OPTION.fullmatch(next(words, "")):
        if set(match["flags"]) & set("ISE"):
            return True
        if match["option"] in ("c", "m"):
            break
        if match["option"] and not match["value"]:
            next(words, "")
    return False


def _after_assignments(words: list[str]) -> list[str]:
    while words and re.match(r"\w+=", words[0]) and not words[0].startswith("PYTHONPATH"):
        words = words[1:]
    return words if words and not words[0].startswith(("-", "PYTHONPATH")) else []


def install(folder: str, wrap: Callable[..., None], end: Callable[[str], Any]) -> None:
    ours = {name: value for name, value in os.environ.items() if name.startswith("SRA_")}
    site = os.environ.get("PYTHONPATH", "").split(os.pathsep)[0]

    def skip(words: Sequence[str]) -> None:
        with open(os.path.join(folder, SKIPPED), "a", encoding="utf-8") as file:
            print(printable(words[2] if words[1:2] == ["-c"] else shlex.join(words)), file=file)

    def guarded(environment: Mapping[str, str]) -> dict[str, str]:
        search_path = os.pathsep.join(filter(None, (site, environment.get("PYTHONPATH"))))
        return {**ours, **environment, "PYTHONPATH": search_path}

    def system(original: Callable[[Any], int], command: Any) -> int:
        if is_harmless(words := ["sh", "-c", os.fsdecode(command)]):
            return original(command)
        skip(words)
        return 0

    start: Any = subprocess.Popen.__init__

    def popen(process: Any, args: Any, *rest: Any, **options: Any) -> None:
        words = list(map(os.fsdecode, args if isinstance(args, (list, tuple)) else [args]))
        words = ["sh", "-c", *words] if options.get("shell") else words
        if not is_harmless([os.fsdecode(options.get("executable") or words[0]), *words[1:]]):
            skip(words)
            args, options = ["true"], options | {"shell": False, "executable": None}
        environment = os.environ if options.get("env") is None else options["env"]
        start(process, args, *rest, **options | {"env": guarded(environment)})

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in ("os.exec", "os.posix_spawn"):
            words = list(map(os.fsdecode, [args[0], *args[1][1:]]))
            if not is_harmless(words):
                end(f"it was about to run {shlex.join(words)}")

    wrap(os, "system", system)
    subprocess.Popen.__init__ = popen  # type: ignore[method-assign,assignment]
    sys.addaudithook(audit)
