"""Giving the targets their masks as the script builds them."""

import weakref

from torch import nn

from sra_patch.errors import UsageError
from sra_patch.events import Listener
from sra_patch.identity import iterate_modules
from sra_patch.pruning.layers import weight_names
from sra_patch.pruning.mask import Mask, masks_of
from sra_patch.pruning.masks import Masks
from sra_patch.pruning.sparsity import some
from sra_patch.pruning.targets import Targets
from sra_patch.runtime import Runtime
from sra_patch.torch_compat import SUBMODULES_KEY
from sra_patch.training import Living


class Selection(Listener):
    """The targets. They have masks from the start, since some loaders fill only what is there."""

    def __init__(self, runtime: Runtime) -> None:
        self._tree, self._masks = runtime.tree, runtime.feature(Masks)
        self._targets = Targets(self._tree, runtime.settings.prune_target, runtime.settings.target)
        self._selected: weakref.WeakKeyDictionary[Mask, None] = weakref.WeakKeyDictionary()
        self._has_matched = False

    def masks(self) -> list[Mask]:
        return Living(self._selected)

    def on_child(self, parent: nn.Module, name: str, child: nn.Module) -> None:
        self._choose(
            [module for module in iterate_modules(child) if SUBMODULES_KEY in vars(module)]
        )

    def on_first_run(self) -> None:
        self.settle()

    def settle(self) -> None:
        self._choose(self._tree.modules())
        self._has_matched |= bool(self._selected)

    def _choose(self, modules: list[nn.Module]) -> None:
        taken = set(map(id, self._targets.among(modules)))
        for module in modules:
            if id(module) in taken:
                self._selected.update(dict.fromkeys(self._masks.attach(module)))
            elif (masks := masks_of(module)) and masks[0] in self._selected:
                # Its whole path is known only now, and leaves it out.
                for mask in masks:
                    del self._selected[mask]
                if not any(mask.is_pruned for mask in masks):
                    self._masks.detach(module)

    def require_matches(self, when: str) -> None:
        unmatched = self._targets.unmatched()
        if (self._has_matched or self._selected) and not unmatched:
            return
        layers = dict.fromkeys(map(self._tree.label, filter(weight_names, self._tree.modules())))
        cause = f"{when} and no layer matched {' or '.join(unmatched)}".rstrip()
        raise UsageError(
            f"{cause}.\n"
            f"Layers that can be pruned: {some(list(layers)) or 'none'}.\n"
            "Set SRA_PRUNE_TARGET to globs on these, to '*' for all, or to '*,!name'."
        )
