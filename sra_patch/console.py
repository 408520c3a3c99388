"""Speaking on stderr, and ending a run in a way that the host cannot swallow."""

import atexit
import contextlib
import gc
import io
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

STOP_STATUS = 1
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")


class Stop(SystemExit):
    """Ends the run. `except Exception` does not catch it."""


class Console:
    """The process's stderr and exit status. They are needed before there is a runtime."""

    def __init__(self) -> None:
        self.has_stopped = False
        self.stop_message: str | None = None
        self._terminal: tuple[int, os.stat_result] | None = None
        self._exit_checks: list[Callable[[], None]] = []

    def remember_terminal(self) -> None:
        """Keep hold of stderr as it is now: pytest, for one, redirects it later."""
        if self._terminal is None:
            with contextlib.suppress(OSError):
                self._terminal = os.dup(2), os.fstat(2)

    def say(self, message: str) -> None:
        if rank() == 0:
            tell(message)

    def stop(self, message: str, wait_for_others: Callable[[], None] = lambda: None) -> NoReturn:
        """Print the cause and the fix, from any rank, and end the run with a non-zero status."""
        self.end_if_stopped()
        tell(message)
        if hasattr(sys, "ps1") or "ipykernel.zmqshell" in sys.modules:
            raise Stop(message)  # an interactive session lives on
        self._repeat_on_terminal(_formatted(message))
        wait_for_others()
        self.has_stopped, self.stop_message = True, message
        self._register_in_worker()
        # SystemExit would end a thread alone, and a `finally` may wait for the other ranks.
        if threading.current_thread() is not threading.main_thread() or process_group():
            exit_now(STOP_STATUS)
        raise Stop(STOP_STATUS)

    def _repeat_on_terminal(self, text: str) -> None:
        """If the host has redirected stderr, print to the original one too."""
        if self._terminal is None:
            return
        descriptor, terminal = self._terminal
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if os.path.samestat(terminal, os.fstat(sys.stderr.fileno())):
                return
        with contextlib.suppress(OSError):
            if os.path.samestat(terminal, os.fstat(descriptor)):  # the host may have closed it
                os.write(descriptor, text.encode(errors="replace"))

    def end_if_stopped(self) -> None:
        """A host that is still running after `stop` has swallowed it with a bare `except:`."""
        if self.has_stopped:
            exit_now(STOP_STATUS)

    def ended_in_error(self) -> bool:
        """Whether the run already has its explanation: a stop of ours, or a traceback."""
        # A forked worker is still unwinding here, and prints its traceback afterwards.
        is_unwinding = isinstance(sys.exc_info()[1], Exception)
        return self.has_stopped or hasattr(sys, "last_value") or is_unwinding

    def at_exit(self, check: Callable[[], None]) -> None:
        """Run `check` when the process ends. If it stops, the exit status becomes non-zero."""
        self._exit_checks.append(check)
        self._register_in_worker()

    def _register_in_worker(self) -> None:
        """A fork or forkserver worker discards inherited atexit handlers, but runs finalizers."""
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, self.run_exit_checks, exitpriority=-100)

    def take_exit_checks(self) -> list[Callable[[], None]]:
        checks, self._exit_checks = self._exit_checks, []
        return checks

    def run_exit_checks(self) -> None:
        for check in self.take_exit_checks():
            with contextlib.suppress(Stop):
                check()
        self.end_if_stopped()


console = Console()
# Registered on import, before the host's own handlers, so that it runs after them.
atexit.register(console.run_exit_checks)


def rank() -> int:
    if distributed := process_group():
        return int(distributed.get_rank())
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdigit()), 0)


def process_group() -> Any:
    """torch.distributed, if it is running."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def exit_now(status: int) -> NoReturn:
    """Exit without unwinding, keeping what the host has written to files that are still open."""
    for candidate in gc.get_objects():
        if issubclass(type(candidate), io.TextIOWrapper | io.BufferedWriter):
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                candidate.flush()
    os._exit(status)


def printable(text: str) -> str:
    """Control characters spelled out: in a name, they could steer a terminal or break a plot."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _formatted(message: str) -> str:
    return "sra-patch: " + "\n  ".join(map(printable, message.split("\n"))) + "\n"


def tell(message: str) -> None:
    """Print on stderr, from any rank."""
    with contextlib.suppress(OSError, ValueError):  # a file on a full disk, or a closed one
        print(_formatted(message), end="", file=sys.stderr, flush=True)
