"""The one owner of the layer's state."""

import collections
import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, TypeVar

from torch.optim import Optimizer

from sra_patch import rescue, sharding, torch_compat
from sra_patch.console import console
from sra_patch.errors import UsageError
from sra_patch.events import Listener
from sra_patch.next_forward import NextForward
from sra_patch.ranks import Ranks
from sra_patch.settings import Settings, read_settings
from sra_patch.training import Trainings
from sra_patch.tree import Tree

Feature = TypeVar("Feature", bound=Listener)
# What `Runtime.wrap` has replaced.
Original = Callable[..., Any]
# How long a rank that stops waits for the others.
_SECONDS_TO_HEAR, _SECONDS_TO_SAVE = 5, 300


class Runtime:
    """The settings, the models and the listeners, and a way to undo each thing that we install."""

    active: ClassVar["Runtime | None"] = None

    def __init__(self) -> None:
        # The pruning API starts a runtime without reading the environment.
        self.settings: Settings = read_settings({})
        self.has_read_settings = False
        self.tree = Tree()
        self.trainings = Trainings(self.tree)
        self.listeners: list[Listener] = []
        self._handlers: dict[str, list[Callable[..., Any]]] = collections.defaultdict(list)
        self.listen(self.trainings)
        # With the ids of their parameters.
        self.optimizers: weakref.WeakKeyDictionary[Optimizer, frozenset[int]]
        self.optimizers = weakref.WeakKeyDictionary()
        self.saves_work_at_a_stop, self.is_examined = True, False
        self.undo = contextlib.ExitStack()
        self.ranks = Ranks(functools.partial(self.stop, began_here=False))
        self.undo.callback(self.ranks.close)
        self.next_forward = NextForward(functools.partial(self.emit, "before_forward"))
        self.undo.callback(self.next_forward.close)
        self._stopping = threading.RLock()
        self._said: set[object] = set()
        self.replace(torch_compat, "stop_run", self.stop)
        Runtime.active = self

    def feature(self, kind: type[Feature]) -> Feature:
        """The listener of this kind, which joins the others if it is new."""
        for listener in self.listeners:
            if isinstance(listener, kind):
                return listener
        self.listen(listener := kind(self))  # type: ignore[call-arg]
        return listener

    def listen(self, listener: Listener) -> None:
        self.listeners.append(listener)
        for event in vars(Listener).keys() & vars(type(listener)).keys():
            self._handlers[event].append(getattr(listener, event))

    def emit(self, event: str, *args: Any) -> None:
        try:
            for handler in self._handlers[event]:
                handler(*args)
        except UsageError as error:
            self.stop(str(error))

    def get_trained_ids(self) -> frozenset[int]:
        """Return the ids of the parameters that are in any optimizer."""
        return frozenset().union(*self.optimizers.values())

    def say(self, message: str, about: object = None) -> None:
        """Once for each `about`: copies of a model would otherwise repeat every line."""
        if (about or message) not in self._said:
            self._said.add(about or message)
            console.say(message)

    def stop(self, message: str, began_here: bool = True) -> NoReturn:
        with self._stopping:  # the news of another rank's stop comes on a thread of its own
            console.end_if_stopped()
            self.ranks.tell(message)
            has_shards = bool(sharding.units(self.tree.modules()))
            if self.trainings.steps and self.saves_work_at_a_stop and (began_here or has_shards):
                self.saves_work_at_a_stop = False  # saving may itself meet a reason to stop
                message += rescue.save(
                    self.tree, self.trainings, self.optimizers, self.settings.log_dir
                )
                self.saves_work_at_a_stop = True
            others_save = self.trainings.steps and (has_shards or not began_here)
            patience = _SECONDS_TO_SAVE if others_save else _SECONDS_TO_HEAR
            console.stop(message, functools.partial(self.ranks.wait_for_all, patience))

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Replace `owner.name` by a plain function that calls `wrapper(original, ...)`."""
        original = getattr(owner, name)
        # A flag of its own, because the compiler cannot follow a tensor method that holds us.
        is_installed = [True]
        self.undo.callback(is_installed.clear)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if not is_installed:  # someone has kept it, or wrapped it in turn
                return original(*args, **kwargs)
            return wrapper(original, *args, **kwargs)

        self.replace(owner, name, wrapped)

    def replace(self, owner: Any, name: str, value: Any) -> None:
        before = vars(owner).get(name)

        def put_back() -> None:
            if vars(owner).get(name) is value:
                delattr(owner, name) if before is None else setattr(owner, name, before)

        setattr(owner, name, value)
        self.undo.callback(put_back)

    def replace_imported(self, name: str, original: Any, value: Any) -> None:
        """Replace the global `name` in every module where it is `original`, imported or defined."""
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get(name) is original:
                self.replace(module, name, value)

    def uninstall(self) -> None:
        try:
            for check in console.take_exit_checks():
                check()
        finally:
            for listener in reversed(self.listeners):
                listener.on_uninstall()
            self.undo.close()
            Runtime.active = None
