"""Running a command in a copy-on-write view of every file system. Linux only.

Usage: overlay.py SHARED_FOLDER [COMMAND ...]. It runs as a file, since it needs only the stdlib.
Without a command, its exit status tells whether the kernel allows the view.
"""

import contextlib
import ctypes
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

# A file that exists only in the view.
MARKER = "/.sra-patch-view"
# Devices and sockets do not work through an overlay, so these folders are the real ones.
_KEPT = ("/proc", "/sys", "/dev", "/run")
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE, _DETACH = 1, 32, 4096, 16384, 1 << 18, 2
_LARGEST_COPY = 1 << 20


class View:
    """A new root in which each folder is an overlay. What is written lands in `shared`."""

    def __init__(self, shared: str) -> None:
        self._shared, self._here = shared, os.getcwd()
        self._layers = tempfile.mkdtemp(dir=shared)
        self._root = tempfile.mkdtemp(dir=self._layers)
        lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
        mounts = (line.split()[4] for line in lines)
        self._mount_points = {
            os.fsdecode(re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), at)) for at in mounts
        }

    def enter(self) -> None:
        _unshare()
        _mount("none", "/", None, _RECURSIVE | _PRIVATE)
        _mount(self._root, self._root, None, _BIND)
        self._mirror("/")
        if os.path.isdir("/dev/shm"):
            self._overlay("/dev/shm")
        _mount(self._shared, self._root + self._shared, None, _BIND)
        Path(self._root + MARKER).touch()
        is_writable = os.access(self._here, os.W_OK)
        os.chdir(self._root)
        _call("pivot_root", b".", b".")
        _call("umount2", b".", _DETACH)
        os.chdir(self._here)
        if is_writable:  # it is not if its file system takes no overlay
            os.rmdir(tempfile.mkdtemp(dir=self._here))

    def _mirror(self, folder: str) -> None:
        """An overlay hides the mounts beneath it, so a folder that has some is built anew."""
        for entry in os.scandir(folder):
            path, copy = entry.path, self._root + entry.path
            # What cannot be read is left out, which changes nothing outside.
            with contextlib.suppress(PermissionError, FileNotFoundError):
                if entry.is_symlink():
                    os.symlink(os.readlink(path), copy)
                elif not entry.is_dir():
                    self._mirror_file(entry, copy)
                else:
                    os.mkdir(copy)
                    if path in _KEPT:
                        _mount(path, copy, None, _BIND | _RECURSIVE)
                    elif any(at.startswith(path + "/") for at in self._mount_points):
                        self._mirror(path)
                    else:
                        self._overlay(path)

    def _mirror_file(self, entry: os.DirEntry[str], copy: str) -> None:
        is_at_hand = entry.path.startswith(self._here + "/") and entry.is_file()
        if is_at_hand and entry.stat().st_size <= _LARGEST_COPY:
            shutil.copy2(entry.path, copy)
        else:
            Path(copy).touch()
            _bind_read_only(entry.path, copy)

    def _overlay(self, folder: str) -> None:
        upper, work = (tempfile.mkdtemp(dir=self._layers) for _ in range(2))
        os.chmod(upper, os.stat(folder).st_mode | 0o700)
        paths = (re.sub(r"([\\,:])", r"\\\1", path) for path in (folder, upper, work))
        options = "lowerdir={},upperdir={},workdir={},userxattr".format(*paths)
        try:
            _mount("overlay", self._root + folder, "overlay", 0, options)
        except OSError:
            _bind_read_only(folder, self._root + folder)


def _unshare() -> None:
    user, group = os.getuid(), os.getgid()
    try:
        _call("unshare", _NEW_MOUNTS)
    except PermissionError:
        _call("unshare", _NEW_MOUNTS | _NEW_USER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _bind_read_only(source: str, target: str) -> None:
    _mount(source, target, None, _BIND)
    # The kernel refuses a remount that would lift nosuid, nodev or noexec.
    locked = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    try:
        _mount(source, target, None, _BIND | _REMOUNT | _READ_ONLY | locked)
    except OSError:
        _call("umount2", os.fsencode(target), _DETACH)  # it must not stay writable
        raise


def _mount(source: str, target: str, kind: str | None, flags: int, options: str = "") -> None:
    words = (os.fsencode(word or "") for word in (source, target, kind))
    _call("mount", *words, ctypes.c_ulong(flags), os.fsencode(options))


def _call(function: str, *args: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*args):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), function)


if __name__ == "__main__":
    View(os.path.realpath(sys.argv[1])).enter()
    if sys.argv[2:]:
        os.execvp(sys.argv[2], sys.argv[2:])
