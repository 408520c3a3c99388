"""Seeing whether the checkpoints that a script saves contain its graphs."""

import functools
import os
import pickle
from typing import Any

import torch
import wrapt
from torch import Tensor, nn

from sra_patch.events import Listener
from sra_patch.graph.call import Graph
from sra_patch.graph.find import Graphs
from sra_patch.runtime import Original, Runtime


class SavedCheckpoints(Listener):
    """Watches `torch.save` and safetensors' `save_file`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.count = 0
        self.saved_graphs: set[Graph] = set()
        runtime.wrap(torch, "save", functools.partial(self._save, "obj"))

    def on_first_run(self) -> None:
        # Not earlier: that module may be what imports torch, and be incomplete at that time.
        wrapt.register_post_import_hook(self._watch_safetensors, "safetensors.torch")

    def _watch_safetensors(self, library: Any) -> None:
        save_file = functools.partial(self._save, "tensors", library.save_file)
        self._runtime.replace_imported("save_file", library.save_file, save_file)

    def _save(self, parameter_name: str, original: Original, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        saved = args[0] if args else kwargs[parameter_name]
        if torch.is_storage(saved):  # torch pickles every tensor's storage through torch.save
            return result
        try:
            contents = _collect_contents(saved)
        except (pickle.PicklingError, TypeError):  # only the script's own pickle_module can
            return result
        # A file of predictions, or of an optimizer's state, is no checkpoint of a model.
        self.count += any(map(contents.contains_layer, self._runtime.tree.modules()))
        for graph in self._runtime.feature(Graphs).all():
            if contents.contains_module(graph.module):
                self.saved_graphs.add(graph)
        return result


class _Contents(pickle.Pickler):
    """Visits what `torch.save` pickles, and keeps the modules and the names of the tensors."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self._module_ids: set[int] = set()
        # Each suffix of each key, so that no prefix matters, with the shape of its tensor.
        self._entries: set[tuple[str, torch.Size]] = set()

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, nn.Module):
            self._module_ids.add(id(value))
        for key, item in value.items() if isinstance(value, dict) else ():
            if isinstance(item, Tensor) and not nn.parameter.is_lazy(item):
                parts = str(key).split(".")
                self._entries.update((".".join(parts[i:]), item.shape) for i in range(len(parts)))
        # These have no contents of interest, and some need the script's own `pickle_module`.
        is_function = callable(value) and not isinstance(value, nn.Module)
        return 0 if is_function or isinstance(value, Tensor) or torch.is_storage(value) else None

    def contains_layer(self, module: nn.Module) -> bool:
        return any(entry in self._entries for entry in _get_entries(module, recurse=False))

    def contains_module(self, module: nn.Module) -> bool:
        """An EMA copy's weights count too, since they have the same names and shapes."""
        return id(module) in self._module_ids or self._entries >= _get_entries(module, recurse=True)


def _collect_contents(saved: Any) -> _Contents:
    with open(os.devnull, "wb") as file:
        contents = _Contents(file)
        contents.dump(saved)
    return contents


def _get_entries(module: nn.Module, recurse: bool) -> set[tuple[str, torch.Size]]:
    parameters = module.named_parameters(recurse=recurse)
    return {(name, value.shape) for name, value in parameters if not nn.parameter.is_lazy(value)}
