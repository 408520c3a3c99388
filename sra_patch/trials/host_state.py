"""Saving the Python state that a host's code can reach, so that it can be put back."""

import builtins
import collections
import functools
import os
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sra_patch import nested

_STDLIB = sysconfig.get_path("stdlib")
_NOT_HOST = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen",
)
# What lies in a longer container, or further away, is data rather than a forward pass's state.
_MOST_ITEMS, _DEEPEST = 10_000, 6
_MOST_ARRAY_BYTES = 1 << 28
_MISSING = object()
_CONSTANTS = {type(None), bool, int, float, str}

# The value of a `lazy import` until its first use, from Python 3.15.
_LAZY_IMPORT = getattr(types, "LazyImportType", ())
_MAPPINGS = dict, types.MappingProxyType, getattr(builtins, "frozendict", dict)

Undo = Callable[[], Any]


@functools.cache
def is_host_file(filename: str) -> bool:
    in_stdlib = filename.startswith(_STDLIB) and "-packages" not in filename
    return not in_stdlib and not filename.startswith(_NOT_HOST)


def save_random_streams(roots: tuple[Any, ...]) -> list[Undo]:
    undo: list[Undo] = [
        functools.partial(torch.set_rng_state, torch.get_rng_state()),
        functools.partial(random.setstate, random.getstate()),
    ]
    if numpy_random := sys.modules.get("numpy.random"):
        undo.append(functools.partial(numpy_random.set_state, numpy_random.get_state()))
    # The host's GPU need not be the current one.
    for device in {tensor.device for _, tensor in nested.tensors(roots) if not tensor.is_cpu}:
        backend: Any = getattr(torch, device.type, None)
        if hasattr(backend, "get_rng_state"):
            undo.append(
                functools.partial(backend.set_rng_state, backend.get_rng_state(device), device)
            )
    return undo


def save_reachable(roots: tuple[Any, ...]) -> Iterator[Undo]:
    seen: set[int] = set()
    queue = collections.deque((root, 0) for root in roots)
    while queue:
        value, depth = queue.popleft()
        if type(value) in _CONSTANTS or id(value) in seen or depth > _DEEPEST:
            continue
        seen.add(id(value))
        if undo := _save(value):
            yield undo
        depth = 0 if isinstance(value, nn.Module) else depth + 1
        queue.extend((child, depth) for child in _children(value))


def save_module(module: types.ModuleType) -> list[Undo]:
    """Save the globals of `module` and what they reach, if it is one of the host's own files."""
    if not _is_hosts(module.__name__):
        return []
    names = [name for name in vars(module) if not name.startswith("__")]
    return [
        _save_globals(vars(module), names),
        *save_reachable(tuple(map(vars(module).get, names))),
    ]


def _save_globals(namespace: dict[str, Any], names: Iterable[str]) -> Undo:
    """A lazy import that the trial resolves stays resolved."""
    values = {name: namespace[name] for name in namespace.keys() & set(names)}
    kept = {name: value for name, value in values.items() if not isinstance(value, _LAZY_IMPORT)}
    return functools.partial(namespace.update, kept)


def _get_namespaces(function: types.FunctionType) -> list[dict[str, Any]]:
    """Return the globals of `function`, and those of the host modules that its code names."""
    values = map(function.__globals__.get, function.__code__.co_names)
    modules = [value for value in values if isinstance(value, types.ModuleType)]
    return [function.__globals__, *(vars(m) for m in modules if _is_hosts(m.__name__))]


def _children(value: Any) -> list[Any]:
    if isinstance(value, (*_MAPPINGS, list, tuple, collections.deque)):
        items = value.values() if isinstance(value, Mapping) else value
        return list(items) if len(value) <= _MOST_ITEMS else []
    if isinstance(value, (types.MethodType, staticmethod, classmethod)):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, types.FunctionType):
        found: list[Any] = [vars(value)]
        if is_host_file(value.__code__.co_filename):
            names = value.__code__.co_names
            found += [namespace.get(name) for namespace in _get_namespaces(value) for name in names]
            found += [*(value.__closure__ or ()), value.__defaults__]
        return found
    if isinstance(value, types.CellType):
        return [_cell_value(value)]
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__] if _is_host_class(value) else []
    if isinstance(value, (nn.Module, types.SimpleNamespace)) or _is_host_class(type(value)):
        return [getattr(value, "__dict__", None), type(value)]
    return []


def _is_host_class(cls: type) -> bool:
    return _is_hosts(cls.__module__, even_if_installed=issubclass(cls, nn.Module))


def _is_hosts(module_name: str, even_if_installed: bool = False) -> bool:
    if module_name == "__main__" or module_name not in sys.modules:
        return True
    filename = getattr(sys.modules[module_name], "__file__", None) or "<frozen"
    return is_host_file(filename) and (even_if_installed or "-packages" not in filename)


def _cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _save(value: Any) -> Undo | None:
    """How to put `value` itself back as it is now, if it can change."""
    if isinstance(value, Tensor):
        return _save_tensor(value)
    if isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return _save_array(value)
    if isinstance(value, (dict, list, set, collections.deque)):
        return functools.partial(_refill, value, _items(value)) if value else value.clear
    if isinstance(value, torch.Generator):
        return functools.partial(value.set_state, value.get_state())
    if isinstance(value, random.Random):
        return functools.partial(value.setstate, value.getstate())
    if type(value).__module__.startswith("numpy.random") and hasattr(value, "bit_generator"):
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if isinstance(value, types.CellType):
        return functools.partial(setattr, value, "cell_contents", _cell_value(value))
    if isinstance(value, types.FunctionType) and is_host_file(value.__code__.co_filename):
        names = value.__code__.co_names
        undos = [_save_globals(namespace, names) for namespace in _get_namespaces(value)]
        return lambda: [undo() for undo in undos]
    if isinstance(value, type) and _is_host_class(value):
        return functools.partial(_reset_class, value, dict(vars(value)))
    return None


def _save_tensor(tensor: Tensor) -> Undo | None:
    """Assigning to `.data` is no operation, so the trial does not see it."""
    if type(tensor) not in (Tensor, nn.Parameter) or tensor.layout != torch.strided:
        return None
    data = tensor.data

    def restore() -> None:
        if (tensor.data_ptr(), tensor.shape) != (data.data_ptr(), data.shape):
            tensor.data = data

    return restore


def _save_array(array: Any) -> Undo | None:
    if not array.flags.writeable:
        return None
    if array.nbytes > _MOST_ARRAY_BYTES:  # too large to copy, so a write fails the trial
        array.flags.writeable = False
        return functools.partial(array.setflags, write=True)
    saved = array.copy()
    return lambda: array.tobytes() == saved.tobytes() or array.__setitem__(..., saved)


def _items(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [part for pair in container.items() for part in pair]
    return list(container)


def _refill(container: Any, saved: list[Any]) -> None:
    if list(map(id, _items(container))) == list(map(id, saved)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, item in zip(saved[::2], saved[1::2], strict=True):
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(saved)


def _reset_class(cls: type, saved: dict[str, Any]) -> None:
    for name, value in list(vars(cls).items()):
        if name not in saved:
            delattr(cls, name)
        elif value is not saved[name]:
            setattr(cls, name, saved[name])
