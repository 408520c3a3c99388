"""Telling the other ranks of a stop. Not every launcher ends them, and they would wait for us.

The news goes through the process group's key-value store, since a collective needs every rank.
"""

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from sra_patch.console import process_group, rank
from sra_patch.torch_compat import get_default_store

_SECONDS_BETWEEN_LOOKS = 0.5
_NO_NEWS = "none"


class Ranks:
    """This process's line to the others."""

    def __init__(self, on_stop: Callable[[str], None]) -> None:
        self._on_stop = on_stop
        self._listener: threading.Thread | None = None
        self._is_closed = threading.Event()
        # torchrun keeps its store when it starts the ranks again.
        self._key = f"sra_patch/stop/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"

    def listen(self) -> None:
        if self._listener is None and _store() is not None:
            self._listener = threading.Thread(target=self._listen, name="sra-patch", daemon=True)
            self._listener.start()
            atexit.register(self.close)

    def close(self) -> None:
        self._is_closed.set()
        if self._listener is not None:
            self._listener.join()

    def _listen(self) -> None:
        with contextlib.suppress(RuntimeError, ValueError):  # the store has gone with its rank
            while not self._is_closed.wait(_SECONDS_BETWEEN_LOOKS):
                if news := self._news():
                    self._on_stop(news)

    def _news(self) -> str | None:
        """`get` would wait for the key. A comparison that fails reads it without waiting."""
        store = _store()
        found = _NO_NEWS if store is None else store.compare_set(self._key, _NO_NEWS, "").decode()
        return None if found == _NO_NEWS else found

    def tell(self, message: str) -> None:
        """Not once the script has ended: the others may still be saving their results."""
        with contextlib.suppress(RuntimeError, ValueError):
            if not self._is_closed.is_set() and (store := _store()) is not None:
                store.compare_set(self._key, "", f"rank {rank()} has stopped the run: {message}")

    def wait_for_all(self, seconds: float) -> None:
        """A launcher ends every rank as soon as one exits, even one that is saving its work."""
        deadline = time.monotonic() + seconds
        with contextlib.suppress(RuntimeError, ValueError):
            if self._listener and self._news():
                store = _store()
                ready = store.add(self._key + "/ready", 1)
                while ready < process_group().get_world_size() and time.monotonic() < deadline:
                    time.sleep(0.05)
                    ready = store.add(self._key + "/ready", 0)


def _store() -> Any:
    distributed = process_group()
    is_shared = distributed and distributed.get_world_size() > 1
    return get_default_store() if is_shared else None
