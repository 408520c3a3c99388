"""Which layers a pruning is meant for, and which model each belongs to."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from torch import nn

from sra_patch.identity import get_named_children, iterate_parameters
from sra_patch.pruning.layers import is_graph_layer, weight_names
from sra_patch.runtime import Runtime
from sra_patch.settings.table import is_named
from sra_patch.torch_compat import get_parameters, get_submodules
from sra_patch.tree import Tree

Item = TypeVar("Item")


class Targets:
    """The globs of SRA_PRUNE_TARGET. By default they take the graph's layers, and graph layers."""

    def __init__(self, tree: Tree, globs: Sequence[str], graphs: Sequence[str]) -> None:
        self._tree, self._graphs = tree, graphs
        self._taken = [glob for glob in globs if not glob.startswith("!")]
        self._left_out = [glob[1:].strip() for glob in globs if glob.startswith("!")]
        self._matched: set[str] = set()

    def takes(self, layer: nn.Module) -> bool:
        if not weight_names(layer) or self._leaves_out(layer):
            return False
        if self._taken:
            return self._matches(layer, self._taken, "")
        return is_graph_layer(layer) or is_named(self._names(layer), self._graphs)

    def among(self, modules: Iterable[nn.Module]) -> list[nn.Module]:
        """Leaving out a module also spares the layers that share a weight with it."""
        modules = list(modules)
        spared = {id(p) for m in modules if self._leaves_out(m) for p in get_parameters(m).values()}
        return [
            layer
            for layer in filter(self.takes, modules)
            if spared.isdisjoint(id(getattr(layer, name)) for name in weight_names(layer))
        ]

    def unmatched(self) -> list[str]:
        globs = [*self._taken, *(f"!{glob}" for glob in self._left_out)]
        return [glob for glob in globs if glob not in self._matched]

    def _leaves_out(self, module: nn.Module) -> bool:
        if not (self._left_out and self._matches(module, self._left_out, "!")):
            return False
        self._matches(module, self._taken, "")
        return True

    def _matches(self, module: nn.Module, globs: Sequence[str], sign: str) -> bool:
        names = self._names(module)
        matched = {sign + glob for glob in globs if is_named(names, [glob])}
        self._matched |= matched
        return bool(matched)

    def _names(self, module: nn.Module) -> list[str]:
        """The class names and paths of `module` and of the modules around it.

        A path may start at any depth, so that wrappers such as an EMA helper do not change it.
        """
        around, path = [module, *self._tree.ancestors(module)], self._tree.path(module)
        names = [type(each).__name__ for each in around]
        path = [names[-1], *path]
        spans = itertools.combinations(range(len(path) + 1), 2)
        return names + [".".join(path[start:end]) for start, end in spans]


def group_by_model(
    items: Iterable[Item], get_layer: Callable[[Item], nn.Module], runtime: Runtime
) -> list[tuple[nn.Module, list[Item]]]:
    """Group `items` by the outermost module around each one's layer that is no mere container."""
    holders: dict[int, bool] = {}

    def holds_models(module: nn.Module) -> bool:
        if id(module) not in holders:
            is_container = type(module).forward is nn.Module.forward
            holders[id(module)] = "online_model" in get_submodules(module) or (
                is_container and not _has_shared_optimizer(module, runtime)
            )
        return holders[id(module)]

    groups: dict[int, tuple[nn.Module, list[Item]]] = {}
    for item in items:
        ancestors = list(runtime.tree.ancestors(layer := get_layer(item)))
        model = next(itertools.filterfalse(holds_models, reversed(ancestors)), layer)
        groups.setdefault(id(model), (model, []))[1].append(item)
    return list(groups.values())


def _has_shared_optimizer(container: nn.Module, runtime: Runtime) -> bool:
    children = [
        set(map(id, iterate_parameters(child))) for _, child in get_named_children(container)
    ]
    optimizers = list(runtime.optimizers.values())
    return not optimizers or any(
        sum(not ids.isdisjoint(child) for child in children) > 1 for ids in optimizers
    )
