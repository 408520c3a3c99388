"""Finding and replacing values inside a host's arguments and results."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from torch import Tensor

Path = tuple[Any, ...]
_DEEPEST = 6  # which also ends the walk through a value that holds itself


def leaves(
    value: Any, is_leaf: Callable[[Any], object] | None = None, path: Path = ()
) -> Iterator[tuple[Path, Any]]:
    """Everything inside tuples, lists, mappings and objects that hold data, with its path."""
    items = None if len(path) > _DEEPEST or (is_leaf and is_leaf(value)) else _items(value)
    if items is None:
        yield path, value
        return
    for key, item in items:
        yield from leaves(item, is_leaf, (*path, key))


def tensors(value: Any) -> list[tuple[Path, Tensor]]:
    return [(path, leaf) for path, leaf in leaves(value) if isinstance(leaf, Tensor)]


def tensors_among(values: tuple[Any, ...]) -> list[Tensor]:
    """Those among an operation's arguments. It looks one level deep, and so is fast."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += [item for item in value if isinstance(item, Tensor)]
    return found


def pick(value: Any, path: Path) -> Any:
    for key in path:
        is_indexed = isinstance(value, (tuple, list, Mapping)) or _is_hetero_data(value)
        value = value[key] if is_indexed else getattr(value, key)
    return value


def replace(value: Any, path: Path, new: Any) -> Any:
    """A copy of `value` with `new` at `path`. Everything off that path is shared."""
    if not path:
        return new
    key = path[0]
    if len(path) > 1:
        new = replace(pick(value, (key,)), path[1:], new)
    if isinstance(value, (tuple, list)):
        items = [*value[:key], new, *value[key + 1 :]]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping):
        return _replace_item(value, key, new)
    value = copy.copy(value)
    if _is_hetero_data(value):
        value[key].update(new)  # the copy has stores of its own
    elif dataclasses.is_dataclass(value):
        object.__setattr__(value, key, new)  # it may be frozen
    else:
        setattr(value, key, new)
    return value


def _replace_item(mapping: Mapping[Any, Any], key: Any, new: Any) -> Mapping[Any, Any]:
    """Return a mapping of the same type with `new` at `key`. `mapping` may be immutable."""
    if isinstance(mapping, dict):
        # An immutable subclass raises one of these, in the copy or in the assignment.
        with contextlib.suppress(TypeError, AttributeError, NotImplementedError):
            duplicate = copy.copy(mapping)
            duplicate[key] = new
            return duplicate
    elif holders := _find_item_attributes(mapping, key):
        # A shallow copy shares its inner dict with `mapping`, so that is replaced too.
        wrapper = object.__new__(type(mapping))
        vars(wrapper).update(vars(mapping))
        for name, inner in holders.items():
            is_wrapped = isinstance(inner, Mapping) and key in inner
            vars(wrapper)[name] = _replace_item(inner, key, new) if is_wrapped else new
        return wrapper
    return type(mapping)({**mapping, key: new})  # type: ignore[call-arg]


def _find_item_attributes(mapping: Mapping[Any, Any], key: Any) -> dict[str, Any]:
    """Return the attributes that store `mapping[key]`: as an inner mapping, or under that name."""
    item = mapping[key]
    return {
        name: value
        for name, value in getattr(mapping, "__dict__", {}).items()
        if (value is item and name == key)
        or (isinstance(value, Mapping) and key in value and value[key] is item)
    }


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    for path, tensor in tensors(value):
        value = replace(value, path, function(tensor))
    return value


def _items(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, (tuple, list)):
        return enumerate(value)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, (Tensor, int, float, str)) or value is None:
        return None
    if _is_hetero_data(value):
        return [*value.node_items(), *value.edge_items()]
    attributes = getattr(value, "__dict__", {})
    if "_store" in attributes and hasattr(value, "to_dict"):  # PyG's Data and Batch
        counts = {"_num_graphs": value._num_graphs} if hasattr(value, "_num_graphs") else {}
        return (value.to_dict() | counts).items()
    holds_data = (
        isinstance(value, SimpleNamespace)
        or dataclasses.is_dataclass(value)
        or any(isinstance(item, Tensor) for item in attributes.values())
    )
    return attributes.items() if holds_data and attributes and not callable(value) else None


def _is_hetero_data(value: Any) -> bool:
    """PyG's graph with several kinds of node."""
    return "_node_store_dict" in getattr(value, "__dict__", ())
