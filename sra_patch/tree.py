"""Where each module sits in its model. Torch itself keeps no link from child to parent."""

import weakref
from collections.abc import Iterator

from torch import nn

from sra_patch.identity import (
    WeakIdentityDict,
    get_named_children,
    iterate_modules,
    remove_duplicates,
)
from sra_patch.torch_compat import COMPILED_CHILD_NAME


def is_parallel_wrapper(module: nn.Module) -> bool:
    return isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel))


class Tree:
    """The modules that are alive, each with its parent and its name there."""

    def __init__(self) -> None:
        self._parents: WeakIdentityDict[nn.Module, tuple[weakref.ref[nn.Module], str] | None]
        self._parents = WeakIdentityDict()

    def link(self, parent: nn.Module, name: str, child: nn.Module) -> None:
        self._parents.setdefault(child, None)
        if is_parallel_wrapper(parent) or name == COMPILED_CHILD_NAME:
            return
        self._parents.setdefault(parent, None)
        # The first parent stays: slicing a Sequential registers its layers again.
        if self.root(child) is child and child is not self.root(parent):
            self._parents[child] = weakref.ref(parent), name

    def link_all(self, root: nn.Module) -> None:
        for parent in iterate_modules(root):
            for name, child in get_named_children(parent):
                self.link(parent, name, child)
        if not get_named_children(root):
            self._parents.setdefault(root, None)

    def roots(self) -> list[nn.Module]:
        return [module for module in list(self._parents) if self.root(module) is module]

    def modules(self) -> list[nn.Module]:
        """Every module of every model, each model's in its own order."""
        return remove_duplicates(
            module for root in self.roots() for module in iterate_modules(root)
        )

    def ancestors(self, module: nn.Module) -> Iterator[nn.Module]:
        while (link := self._parents.get(module)) and (parent := link[0]()) is not None:
            yield parent
            module = parent

    def root(self, module: nn.Module) -> nn.Module:
        return [module, *self.ancestors(module)][-1]

    def path(self, module: nn.Module) -> list[str]:
        below_root = [module, *self.ancestors(module)][:-1]
        return [link[1] for each in reversed(below_root) if (link := self._parents[each])]

    def name(self, module: nn.Module) -> str:
        path = self.path(module)
        if not path or path[0].isdigit():  # "0" alone would not say of which model
            path.insert(0, type(self.root(module)).__name__)
        return ".".join(path)

    def label(self, module: nn.Module) -> str:
        return f"{self.name(module)} ({type(module).__name__})"
