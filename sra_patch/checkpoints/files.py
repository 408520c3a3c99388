"""Reading and writing checkpoint files, on the CPU and without running their code."""

import pickle
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from sra_patch import atomic
from sra_patch.checkpoints import inert, pickled_modules
from sra_patch.errors import UsageError
from sra_patch.torch_compat import MEMORY_MAP_OPTIONS

_WEIGHT_FILES = ("*model*.safetensors", "*pytorch_model*.bin")
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+")
_LONGEST_LIST = 1000  # a longer one is data, not a list of models


def is_safetensors(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(9)[8:] == b"{"  # an 8-byte length, then a JSON header


def models_in(folder: Path) -> dict[str, list[Path]]:
    """The files of each model in a folder. accelerate, for one, saves several side by side."""
    models: dict[str, list[Path]] = {}
    for pattern in _WEIGHT_FILES:
        for path in sorted(folder.glob(pattern)):
            models.setdefault(_SHARD_NUMBER.sub("", path.name), []).append(path)
    if not models:
        raise UsageError(f"{folder} is a folder, and holds no {' or '.join(_WEIGHT_FILES)}.")
    return models


def joined(shards: Iterable[dict[str, Any]]) -> dict[str, Any]:
    return {key: value for shard in shards for key, value in shard.items()}


def load(path: Path) -> Any:
    """Tensors are mapped from the file where torch can, so only those looked at use memory."""
    if path.is_dir():
        models = {name: joined(map(load_shard, paths)) for name, paths in models_in(path).items()}
        return models if len(models) > 1 else next(iter(models.values()))
    try:
        return _safetensors().load_file(path) if is_safetensors(path) else _unpickle(path)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}.") from None
    except inert.NeedsCode as error:
        raise UsageError(
            f"{path} holds a pickled object ({error}), and unpickling it could run code.\n"
            "Load it where you trust it, and save its state_dict."
        ) from None
    except Exception as error:  # a damaged file can fail in any part of the reader
        raise UsageError(
            f"{path} is not a checkpoint, or is damaged ({type(error).__name__})."
        ) from None


def load_shard(path: Path) -> dict[str, Any]:
    if not isinstance(shard := load(path), dict):
        raise UsageError(f"{path} holds no state_dict.")
    return shard


def _unpickle(path: Path) -> Any:
    options: dict[str, Any] = {"map_location": "cpu"}
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise inert.NeedsCode("a TorchScript module")
        options |= MEMORY_MAP_OPTIONS
    try:
        return torch.load(str(path), weights_only=True, **options)
    except pickle.UnpicklingError:
        return torch.load(str(path), weights_only=False, pickle_module=inert, **options)


def save_new(checkpoint: Any, path: Path, source: Path) -> None:
    """Write `path` whole or not at all, in the format of `source`."""
    with atomic.replacing(path) as draft:
        if is_safetensors(source):
            with _safetensors().safe_open(source, "pt") as original:
                _safetensors().save_file(checkpoint, draft, original.metadata())
        else:
            with open(draft, "wb") as file:
                torch.save(checkpoint, file, pickle_module=inert)


def state_dicts(checkpoint: Any) -> Iterator[tuple[tuple[Any, ...], dict[Any, Any]]]:
    """Every dict that holds tensors, with its path. Each comes once, even if it holds itself.

    A pickled module comes as one `ModuleState`.
    """
    seen: set[int] = set()
    stack: list[tuple[tuple[Any, ...], Any]] = [((), checkpoint)]
    while stack:
        path, value = stack.pop()
        if id(value) in seen or not isinstance(value, (dict, list, tuple)):
            continue
        seen.add(id(value))
        if pickled_modules.is_module(value):
            state = pickled_modules.ModuleState(value)  # type: ignore[arg-type]
            seen.update(state.attributes)
            yield path, state
            stack += [((*path, name), item) for name, item in reversed(state.get_other_values())]
            continue
        if isinstance(value, dict):
            items = list(dict.items(value))
            if any(isinstance(key, str) and torch.is_tensor(item) for key, item in items):
                yield path, value
        else:
            is_data = len(value) > _LONGEST_LIST or not any(isinstance(x, dict) for x in value)
            items = [] if is_data else list(enumerate(value))
        if isinstance(value, inert.Inert):
            stack.append((path, value.state))
        stack += [((*path, key), item) for key, item in reversed(items)]


def _safetensors() -> Any:
    try:
        import safetensors.torch
    except ImportError:
        raise UsageError("this is a safetensors file.\nInstall safetensors to read it.") from None
    return safetensors.torch
