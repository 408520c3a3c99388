"""A copy of a checkpoint that the unpatched host loads strictly."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from torch import Tensor

from sra_patch.checkpoints import files, keys
from sra_patch.checkpoints.pickled_modules import ModuleState
from sra_patch.errors import UsageError
from sra_patch.settings.reading import shell_line

_SAFETENSORS = ".safetensors"


def export(source: Path, destination: Path, overwrite: bool) -> list[str]:
    """Write the copy, and return the settings that the weights were trained with."""
    if destination.exists() and source.exists() and source.samefile(destination):
        raise UsageError(f"{destination} is the input itself.\nChoose another name for the copy.")
    if destination.exists() and not overwrite:
        raise UsageError(f"{destination} exists.\nChoose another name, or pass --force.")
    if not destination.parent.is_dir():
        raise UsageError(f"the folder {destination.parent} does not exist.")
    write_copy = _export_folder if source.is_dir() else _export_file
    return list(dict.fromkeys(write_copy(source, destination)))


def _export_file(source: Path, destination: Path) -> list[str]:
    checkpoint = files.load(source)
    suffixes = source.suffix.lower(), destination.suffix.lower()
    if _SAFETENSORS in suffixes and files.is_safetensors(source) != (suffixes[1] == _SAFETENSORS):
        raise UsageError(f"the copy has the format of {source}.\nEnd its name in {source.suffix}.")
    trained_with = [line for _, state in files.state_dicts(checkpoint) for line in _strip(state)]
    files.save_new(checkpoint, destination, source)
    return trained_with


def _export_folder(source: Path, destination: Path) -> list[str]:
    if source.resolve() in destination.resolve().parents:
        raise UsageError(
            f"{destination} lies inside the input.\nChoose another place for the copy."
        )
    models = files.models_in(source)
    rewritten = {path.name for paths in models.values() for path in paths}
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        draft = Path(scratch, "draft")
        shutil.copytree(source, draft, ignore=lambda at, _: rewritten if Path(at) == source else ())
        trained_with = [
            line for name, paths in models.items() for line in _export_model(name, paths, draft)
        ]
        if destination.exists():  # with --force, only the files of the same names are replaced
            shutil.copytree(draft, destination, dirs_exist_ok=True)
        else:
            draft.rename(destination)
    return trained_with


def _export_model(name: str, paths: list[Path], folder: Path) -> list[str]:
    """A mask may lie in another shard than its weight, so the shards are stripped together."""
    shards = {path: files.load_shard(path) for path in paths}
    state = files.joined(shards.values())
    trained_with = _strip(state)
    for path, shard in shards.items():
        kept = {key: value for key, value in shard.items() if key in state}
        files.save_new(kept, folder / path.name, path)
    if (index := paths[0].with_name(f"{name}.index.json")).exists():
        _export_index(index, state, folder)
    return trained_with


def _export_index(path: Path, state: dict[str, Any], folder: Path) -> None:
    """An index says which shard holds each key."""
    try:
        index = json.loads(path.read_text(encoding="utf-8-sig"))
        index["weight_map"] = {key: at for key, at in index["weight_map"].items() if key in state}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is damaged: {error!r}.") from None
    (folder / path.name).write_text(json.dumps(index, indent=2))


def _strip(state: Any) -> list[str]:
    """Take our keys out of `state`. Returns the settings of each of its graphs."""
    found = keys.read(state)
    for mask_key, weight_key in keys.masks_in(state):
        if weight_key and mask_key in found:  # otherwise the host prunes that layer by itself
            _zero_pruned(state[weight_key].detach(), state[mask_key])
    for key in keys.ours_in(state):
        saved = found.get(key)
        if not (isinstance(saved, keys.SavedPruning) and saved.mask_is_hosts):
            del state[key]
    if isinstance(state, ModuleState):
        state.remove_layer_attributes()
    settings = [each for each in found.values() if isinstance(each, keys.SavedSettings)]
    return [shell_line(each.variables) for each in settings]


def _zero_pruned(weight: Tensor, mask: Tensor) -> None:
    """In place, so that tied weights stay tied. The file on disk does not change."""
    is_pruned = mask.logical_not()
    # They are usually zero already, and a write would copy the mapped weight into memory.
    if weight.bool().logical_and(is_pruned).count_nonzero():
        weight.masked_fill_(is_pruned, 0)
