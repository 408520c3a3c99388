"""Saving the work of a run that is about to be stopped."""

import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from sra_patch import atomic, sharding
from sra_patch.console import rank
from sra_patch.identity import iterate_parameters, remove_duplicates
from sra_patch.torch_compat import get_submodules
from sra_patch.training import Trainings
from sra_patch.tree import Tree


def save(
    tree: Tree,
    trainings: Trainings,
    optimizers: Mapping[Optimizer, frozenset[int]],
    folder: str | None,
) -> str:
    """Write the models and optimizers to a new file. Returns the line to add to the message."""
    trained = frozenset().union(*optimizers.values())
    models = [
        root for root in tree.roots() if not trained.isdisjoint(map(id, iterate_parameters(root)))
    ]
    models += [tree.root(each.module) for each in trainings.all()]
    # The plain models come first, so that `model` loads into the host's own class.
    models = remove_duplicates([*map(_without_ema_helper, models), *models])
    if not models:  # the script has ended, and has let go of them
        return ""
    stem = f"sra-patch-rescue-{time.strftime('%Y%m%dT%H%M%S')}-rank{rank()}-{os.urandom(3).hex()}"
    for place in filter(None, (folder, os.curdir, tempfile.gettempdir())):
        path = Path(place, stem + ".pt").absolute()
        try:
            work = _numbered("model", models) | _numbered("optimizer", list(optimizers))
            with atomic.replacing(path) as draft, open(draft, "wb") as file:
                torch.save(work, file)
        except Exception as error:  # the reason for the stop must still be told
            problem = error
        else:
            is_shard = sharding.units(tree.modules())
            what = "This rank's shard of the work" if is_shard else "The work so far"
            return f"\n{what} is saved in {path}, as {', '.join(work)}."
    return f"\nThe work so far could not be saved: {problem!r}."


def _without_ema_helper(root: nn.Module) -> nn.Module:
    """ema_pytorch makes the model a child of its own, which changes the keys."""
    return get_submodules(root).get("online_model", root)


def _numbered(name: str, holders: list[Any]) -> dict[str, Any]:
    return {
        name + (f"_{number}" if number > 1 else ""): holder.state_dict()
        for number, holder in enumerate(holders, start=1)
    }
