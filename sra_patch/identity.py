"""Module traversal and lookup by identity.

A module may override `__eq__` and `__hash__`, as torchmetrics' `Metric` does. Dicts, sets, weak
dicts and torch's own `modules()` and `parameters()` all call those methods; nothing here does.
"""

import weakref
from collections.abc import Iterable, Iterator, MutableMapping
from typing import TypeVar

from torch import nn

from sra_patch.torch_compat import PARAMETERS_KEY, SUBMODULES_KEY

Key = TypeVar("Key")
Value = TypeVar("Value")


class WeakIdentityDict(MutableMapping[Key, Value]):
    """A `WeakKeyDictionary` that compares keys by identity.

    Torch's `WeakIdKeyDictionary` probes each key with `hasattr`, which runs the `__getattr__` of a
    module that may still be under construction.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Key], Value]] = {}

    def __getitem__(self, key: Key) -> Value:
        if id(key) not in self._entries:
            raise KeyError(id(key))
        return self._entries[id(key)][1]

    def __setitem__(self, key: Key, value: Value) -> None:
        entries, key_id = self._entries, id(key)
        entries[key_id] = weakref.ref(key, lambda _: entries.pop(key_id, None)), value

    def __delitem__(self, key: Key) -> None:
        del self._entries[id(key)]

    def __iter__(self) -> Iterator[Key]:
        """Iterate over a snapshot, since the garbage collector may remove entries meanwhile."""
        keys = [reference() for reference, _ in self._entries.copy().values()]
        return (key for key in keys if key is not None)

    def __len__(self) -> int:
        return len(self._entries)

    def get_values(self) -> list[Value]:
        """Return the values, faster than `values()` does."""
        return [value for _, value in self._entries.copy().values()]


def remove_duplicates(values: Iterable[Value]) -> list[Value]:
    """Return the first occurrence of each object in `values`, in order."""
    return list({id(value): value for value in values}.values())


def get_named_children(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """Return the direct submodules. A `module` that is still being unpickled has none."""
    children = vars(module).get(SUBMODULES_KEY, {})
    return [(name, child) for name, child in children.items() if child is not None]


def iterate_modules(root: nn.Module) -> Iterator[nn.Module]:
    """Yield `root` and each module below it once, in the order of `root.modules()`."""
    visited, stack = set(), [root]
    while stack:
        if id(module := stack.pop()) not in visited:
            visited.add(id(module))
            yield module
            stack += [child for _, child in reversed(get_named_children(module))]


def iterate_parameters(root: nn.Module) -> Iterator[nn.Parameter]:
    """Yield the parameters of `root` and its submodules. A tied one comes once for each owner."""
    for module in iterate_modules(root):
        for parameter in vars(module).get(PARAMETERS_KEY, {}).values():
            if parameter is not None:
                yield parameter
