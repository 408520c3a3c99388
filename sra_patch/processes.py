"""Ending a command together with everything that it started."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

_GRACE_SECONDS = 5.0
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Stay the ancestor of workers that leave their group and outlive their launcher."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_tree(leader: "subprocess.Popen[bytes]", politely: bool = True) -> None:
    """End `leader`'s group and all our descendants: politely, and then by force."""
    signals = [signal.SIGTERM, signal.SIGKILL] if politely else [signal.SIGKILL]
    for number in signals:
        deadline = time.monotonic() + _GRACE_SECONDS
        told: set[int] = set()
        while time.monotonic() < deadline:
            targets = _descendant_groups() | {leader.pid}
            for group in targets - told:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, number)
            told |= targets
            if leader.poll() is not None and not _descendant_groups():
                break
            time.sleep(0.02)


def _descendant_groups() -> set[int]:
    """The process groups of our living descendants; empty where there is no /proc."""
    if sys.platform != "linux":
        return set()
    children: dict[int, list[tuple[int, int]]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError):  # it has just ended
            after_name = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2]
            state, parent, group = after_name.split()[:3]
            if state != b"Z":  # a zombie has ended
                children.setdefault(int(parent), []).append((int(pid), int(group)))
    found = children.pop(os.getpid(), [])
    for descendant, _ in found:  # the list grows as we walk it
        found += children.pop(descendant, [])
    return {group for _, group in found} - {os.getpgrp()}
