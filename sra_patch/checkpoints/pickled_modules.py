"""Reading a pickled `nn.Module` as a state_dict, from the placeholders that `inert` builds."""

from typing import Any

import torch

from sra_patch.checkpoints import keys
from sra_patch.checkpoints.inert import Inert
from sra_patch.graph.call import STATE as GRAPH_STATE
from sra_patch.pruning.layers import MASK
from sra_patch.pruning.mask import STATE as PRUNING_STATE
from sra_patch.torch_compat import BUFFERS_KEY, PARAMETERS_KEY, SUBMODULES_KEY


def is_module(value: Any) -> bool:
    state = value.state if isinstance(value, Inert) else None
    return isinstance(state, dict) and PARAMETERS_KEY in state and SUBMODULES_KEY in state


class ModuleState(dict[str, Any]):
    """The tensors of a pickled module and its submodules. Deleting a key changes the module."""

    def __init__(self, root: Inert) -> None:
        super().__init__()
        # The `__dict__` of each module, by the id of its placeholder.
        self.attributes: dict[int, dict[str, Any]] = {}
        self._locations: dict[str, tuple[dict[str, Any], str]] = {}
        self._add_module(root, "")

    def _add_module(self, module: Any, prefix: str) -> None:
        if not is_module(module) or id(module) in self.attributes:
            return
        attributes = self.attributes[id(module)] = module.state
        for tensors in (attributes[PARAMETERS_KEY], attributes.get(BUFFERS_KEY, {})):
            for name in tensors:
                self._add_tensor(prefix, tensors, name)
        self._add_format_1_keys(prefix, attributes)
        for name, child in attributes[SUBMODULES_KEY].items():
            self._add_module(child, f"{prefix}{name}.")

    def _add_tensor(self, prefix: str, owner: dict[str, Any], name: str) -> None:
        if torch.is_tensor(owner.get(name)):
            self[prefix + name], self._locations[prefix + name] = owner[name], (owner, name)

    def _add_format_1_keys(self, prefix: str, attributes: dict[str, Any]) -> None:
        """A pickle of format 1 has attributes where later ones have buffers."""
        graph, pruning = attributes.get(GRAPH_STATE, {}), attributes.get(PRUNING_STATE, {})
        if graph.get("stamp"):
            self[prefix + graph["stamp"]] = torch.tensor([graph["steps"]])
        if "is_pruned" in (saved := pruning.get("weight", pruning)):
            numbers = [saved["steps"], saved["last_pruning"] or 0, saved["mask_is_hosts"]]
            self[f"{prefix}{keys.MARK}1_pruning"] = torch.tensor(numbers)
            self._add_tensor(prefix, attributes, MASK)

    def __delitem__(self, key: str) -> None:
        super().__delitem__(key)
        if location := self._locations.pop(key, None):
            del location[0][location[1]]

    def remove_layer_attributes(self) -> None:
        """Delete the step counts and settings that the layer stores outside the buffers."""
        for attributes in self.attributes.values():
            attributes.pop(GRAPH_STATE, None)
            attributes.pop(PRUNING_STATE, None)

    def get_other_values(self) -> list[tuple[str, Any]]:
        """Return the attributes that are no registered tensors or submodules, with their names."""
        registered = PARAMETERS_KEY, BUFFERS_KEY, SUBMODULES_KEY, GRAPH_STATE, PRUNING_STATE
        items = (item for attributes in self.attributes.values() for item in attributes.items())
        return [(name, value) for name, value in items if name not in registered]
