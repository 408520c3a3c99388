"""Keeping a Python process from changing any file that exists, where there is no overlay.

A write to such a file goes to a stand-in copy, and its removal is only pretended. The copies, and
notes of which paths were made or removed, lie in the doctor's folder, where all of the script's
processes see them. The guard is installed before the script's first line.
"""

import builtins
import errno
import functools
import hashlib
import io
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from sra_patch.console import exit_now, printable
from sra_patch.doctor import child_guard
from sra_patch.doctor.overlay import MARKER

# A file in the doctor's folder, which says why the guard ended the script.
ENDED = "ended.txt"
# Called with that reason just before the script is ended.
BEFORE_ENDING: list[Callable[[str], None]] = []

Original = Callable[..., Any]
_PATHS = (str, bytes, os.PathLike)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
# Audit events that destroy, with the positions of the paths that they would destroy.
_DESTRUCTIVE = {"os.remove": (0,), "os.rmdir": (0,), "os.rename": (0, 1), "os.truncate": (0,)}
# Libraries that write without Python: the function, and the place and the name of its path.
_NATIVE_WRITERS = {
    "torch": ("save", 1, "f"),
    "torch.jit": ("ScriptModule.save", 1, "f"),
    "safetensors.torch": ("save_file", 1, "filename"),
    "sqlite3": ("connect", 0, "database"),
    "h5py": ("File.__init__", 1, "name"),
    "cv2": ("imwrite", 0, "filename"),
}


def install(folder: str) -> None:
    if os.path.exists(MARKER):
        for name in ("rename", "replace"):
            _wrap(os, name, _rename_in_overlay)
    else:
        WriteGuard(folder).install()


class WriteGuard:
    """Wraps the functions that change files. What it cannot make harmless ends the script."""

    def __init__(self, folder: str) -> None:
        self._folder = os.path.realpath(folder)

    def install(self) -> None:
        import wrapt

        _wrap(builtins, "open", self._open)
        io.open = builtins.open
        for names, wrapper in (
            ("open", self._os_open),
            ("remove unlink rmdir", self._remove),
            ("rename replace", self._rename),
            ("mkdir", functools.partial(self._create, 0)),
            ("symlink link", functools.partial(self._create, 1)),
            ("chmod chown utime setxattr truncate", self._on_stand_in),
        ):
            for name in filter(vars(os).__contains__, names.split()):
                _wrap(os, name, wrapper)
        _wrap(shutil, "rmtree", self._remove)
        for module, writer in _NATIVE_WRITERS.items():
            wrapt.register_post_import_hook(functools.partial(self._guard_writer, *writer), module)
        child_guard.install(self._folder, _wrap, self._end)
        sys.addaudithook(self._audit)

    def _note(self, path: Any, kind: str, follow: bool = True) -> str:
        """The file whose existence records that `path` was "made" or "removed", or its stand-in."""
        name = os.fsencode(_absolute(path, follow))
        return os.path.join(self._folder, f"{hashlib.sha256(name).hexdigest()}.{kind}")

    def _mark(self, path: Any, kind: str, follow: bool = True) -> None:
        Path(self._note(path, kind, follow)).write_bytes(os.fsencode(_absolute(path, follow)))

    def _is_marked(self, path: Any, kind: str, follow: bool = True) -> bool:
        return os.path.exists(self._note(path, kind, follow))

    def _existed(self, path: Any, follow: bool = True) -> bool:
        """Whether `path` is a file, folder or link from before the script started."""
        if not isinstance(path, _PATHS):
            return False
        name = _absolute(path, follow)
        exists = os.path.isfile(name) or os.path.isdir(name) or os.path.islink(name)
        is_ours = name.startswith((self._folder, "/proc/")) or "__pycache__" in name
        return exists and not is_ours and not self._is_marked(path, "made", follow)

    def _redirected(self, path: Any, writes: bool, keeps_content: bool = True) -> Any:
        if not isinstance(path, _PATHS) or _absolute(path).startswith(self._folder):
            return path
        stand_in = self._note(path, "file" + Path(os.fsdecode(path)).suffix)
        if os.path.exists(stand_in):
            return stand_in
        if writes and not os.path.exists(path):
            self._mark(path, "made")
        elif writes and os.path.isfile(path) and self._existed(path):
            if keeps_content and not self._is_marked(path, "removed"):
                shutil.copyfile(path, stand_in + ".part")
                os.replace(stand_in + ".part", stand_in)
            return stand_in
        return path

    def _open(self, original: Original, file: Any, mode: str = "r", *args: Any, **kw: Any) -> Any:
        must_fail = "x" in mode and self._existed(file) and not self._is_marked(file, "removed")
        if not must_fail:
            writes = any(letter in mode for letter in "wax+")
            file = self._redirected(file, writes, keeps_content=set(mode).isdisjoint("wx"))
        return original(file, mode, *args, **kw)

    def _os_open(self, original: Original, path: Any, flags: int, *a: Any, **kw: Any) -> int:
        if not (flags & os.O_EXCL and self._existed(path)) and kw.get("dir_fd") is None:
            path = self._redirected(path, bool(flags & (_WRITING | os.O_CREAT)))
        return original(path, flags, *a, **kw)

    def _on_stand_in(self, original: Original, path: Any, *args: Any, **kwargs: Any) -> None:
        if not self._existed(path := self._redirected(path, writes=True)):
            original(path, *args, **kwargs)

    def _remove(self, original: Original, path: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("dir_fd") is not None or not self._existed(path, follow=False):
            return original(path, *args, **kwargs)
        self._mark(path, "removed", follow=False)
        if not os.path.islink(path):
            for top, folders, files in os.walk(path):
                for name in folders + files:
                    self._mark(os.path.join(top, name), "removed", follow=False)

    def _create(self, place: int, original: Original, *args: Any, **kwargs: Any) -> None:
        path: Any = args[place] if place < len(args) else kwargs.get("dst", kwargs.get("path"))
        if not (os.path.lexists(path) and self._is_marked(path, "removed", follow=False)):
            original(*args, **kwargs)
            if original.__name__ != "link":  # writing to a hard link would reach the old file
                self._mark(path, "made", follow=False)

    def _rename(self, original: Original, src: Any, dst: Any, **kwargs: Any) -> None:
        is_old, replaces_old = (self._existed(path, follow=False) for path in (src, dst))
        if not (is_old or replaces_old):
            is_made = self._is_marked(src, "made", follow=False)
            original(src, dst, **kwargs)
            if is_made:
                self._mark(dst, "made", follow=False)
            return
        if os.path.isfile(src) and not os.path.islink(src):
            shutil.copyfile(src, dst)
        elif is_old and not os.path.islink(src):
            self._end(f"it was about to move {os.fsdecode(src)}")
        remove = shutil.rmtree if os.path.isdir(src) and not os.path.islink(src) else os.remove
        remove(src)

    def _guard_writer(self, function: str, place: int, keyword: str, module: Any) -> None:
        import wrapt

        def write(original: Original, instance: Any, args: Any, kwargs: Any) -> Any:
            at = place if instance is None else place - 1  # wrapt leaves `self` out of args
            mode = args[at + 1] if len(args) > at + 1 else kwargs.get("mode", "r")
            writes = module.__name__ != "h5py" or mode != "r"
            if keyword in kwargs:
                kwargs = kwargs | {keyword: self._redirected(kwargs[keyword], writes)}
            elif args[at] != ":memory:":
                args = (*args[:at], self._redirected(args[at], writes), *args[at + 1 :])
            return original(*args, **kwargs)

        wrapt.wrap_function_wrapper(module, function, write)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        """For whatever has got round the functions above."""
        paths = [(args[place], False) for place in _DESTRUCTIVE.get(event, ())]
        if event in ("os.remove", "os.rmdir") and args[1] >= 0:
            paths = [(os.path.join(f"/proc/self/fd/{args[1]}", os.fsdecode(args[0])), False)]
        elif event == "open" and args[2] & _WRITING and not args[2] & os.O_EXCL:
            paths = [] if os.path.isdir(args[0]) else [(args[0], True)]
        elif event == "sqlite3.connect" and "mode=ro" not in (name := os.fsdecode(args[0])):
            paths = [(name.removeprefix("file:").partition("?")[0] or self._folder, True)]
        for path, follow in paths:
            if self._existed(path, follow):
                self._end(f"it was about to change {os.fsdecode(path)}")

    def _end(self, reason: str) -> NoReturn:
        for listener in BEFORE_ENDING:
            listener(reason)
        Path(self._folder, ENDED).write_text(printable(reason), encoding="utf-8")
        exit_now(0)


def _wrap(owner: Any, name: str, wrapper: Original) -> None:
    """With a partial, since a function would become a method where a class holds it."""
    original = getattr(owner, name)
    wrapped = functools.update_wrapper(functools.partial(wrapper, original), original)
    # Python 3.10's pathlib keeps these functions as they were when it was imported.
    for holder in (owner, getattr(sys.modules["pathlib"], "_NormalAccessor", None)):
        if getattr(holder, name, None) is original:
            setattr(holder, name, wrapped)


def _absolute(path: Any, follow: bool = True) -> str:
    name = os.fsdecode(path).rstrip("/") or "/"
    folder, last = os.path.split(name)
    if follow or last in (".", ".."):
        return os.path.realpath(name)
    return os.path.join(os.path.realpath(folder), last)


def _rename_in_overlay(original: Original, src: Any, dst: Any, **kwargs: Any) -> None:
    """An overlay cannot rename a folder that lies beneath it."""
    try:
        original(src, dst, **kwargs)
    except OSError as error:
        if error.errno != errno.EXDEV or not os.path.isdir(src):
            raise
        shutil.copytree(src, dst, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(src)
