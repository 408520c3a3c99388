"""Where each of a graph's arguments comes from, in training and in sampling."""

from typing import Any

from torch import Tensor

from sra_patch import nested
from sra_patch.current import HostCall
from sra_patch.edges.readings import named_leaves
from sra_patch.monitor.passes import CallSite, FollowedCall, Passes
from sra_patch.monitor.provenance import DATASET, MODEL

DATA, NOISED, OUTPUT = "data", "noised data", "model output"
_LOSSES = ("sub", "rsub", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "dist")


class GraphInputs:
    """Watches one training step, to see whether each argument is data, noised or model output.

    Data may be random too: shuffled, augmented or simulated. So an argument counts as noised only
    if it holds more random draws than the target of the loss does, or if that target is pure noise
    and the argument adds values from a dataset to it.
    """

    def __init__(self, passes: Passes) -> None:
        self._passes, self._provenance = passes, passes.provenance
        self.names: dict[nested.Path, str] = {}
        self._marks: dict[tuple[CallSite, str], int] = {}
        self._target = 0
        self.in_training: dict[str, str] = {}

    def watch_step(self) -> None:
        self._marks, self._target = {}, 0
        self._provenance.watcher = self._note_target
        self._provenance.start()

    def _note_target(self, name: str, operands: list[Tensor]) -> None:
        """The target of a loss is the operand that does not come from the model."""
        if name in _LOSSES and self._marks and len(operands) == 2:
            marks = [self._provenance.of([each]) for each in operands]
            free = [n for n in (0, 1) if not marks[n] & MODEL and operands[n].numel() > 1]
            if len(free) == 1 and operands[1 - free[0]].requires_grad:
                self._target = marks[free[0]] & (self._provenance.draws | DATASET)

    def note_call(self, call: HostCall) -> None:
        site = self._passes.site
        for path, name, leaf in named_leaves(call):
            self.names[path] = name
            if (
                site
                and site.has_gradients
                and isinstance(leaf, Tensor)
                and self._provenance.watcher
            ):
                mark = self._provenance.of([leaf]) & (self._provenance.draws | MODEL | DATASET)
                self._marks[site, name] = self._marks.get((site, name), 0) | mark

    def end_step(self) -> None:
        self._provenance.watcher = None
        marks: dict[str, int] = {}
        for (site, name), mark in self._marks.items():
            if site in self._passes.training_sites:  # a sampler may run with gradients too
                marks[name] = marks.get(name, 0) | mark
        self.in_training = {name: self._kind(mark) for name, mark in marks.items()}

    def _kind(self, mark: int) -> str:
        if mark & MODEL:
            return OUTPUT
        draws, target_draws = mark & ~DATASET, self._target & ~DATASET
        if draws == target_draws:
            return NOISED if draws and mark & ~self._target else DATA
        return NOISED if draws & target_draws == target_draws else DATA

    def findings(self, calls: list[FollowedCall]) -> dict[str, Any]:
        marks: dict[str, int] = {}
        for path, mark in (each for call in calls for each in call.inputs.items()):
            marks[self.names[path]] = marks.get(self.names[path], 0) | mark
        inputs = {
            name: {
                "training": self.in_training.get(name),
                "sampling": OUTPUT if mark & MODEL else DATA,
            }
            for name, mark in marks.items()
        }
        mismatched = [
            name
            for name, each in inputs.items()
            if each["training"] == DATA and each["sampling"] == OUTPUT
        ]
        return {
            "inputs": inputs,
            "mismatched_inputs": mismatched,
            "saw_training": bool(self.in_training),
        }
