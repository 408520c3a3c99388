"""The one path by which settings and counts are saved, and the one by which they are loaded."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn

from sra_patch.checkpoints import keys
from sra_patch.checkpoints.keys import Saved, SavedPruning, SavedSettings
from sra_patch.checkpoints.read_files import ReadFiles
from sra_patch.current import HostCall
from sra_patch.errors import UsageError
from sra_patch.events import Listener, Step
from sra_patch.graph.call import Graph, graph_of
from sra_patch.pruning import loading
from sra_patch.pruning.edge_mask import as_edge_mask
from sra_patch.pruning.layers import mask_name, weight_names
from sra_patch.pruning.mask import NOT_YET, Mask, masks_of
from sra_patch.pruning.masks import Masks
from sra_patch.runtime import Runtime
from sra_patch.settings.reading import START_TOGGLES, shell_line
from sra_patch.torch_compat import get_buffers, get_version
from sra_patch.training import Living

Holder = Graph | Mask


class Checkpoints(Listener):
    """Keeps a buffer on each graph and pruned layer, which any loader may fill.

    `load_state_dict` hands it to us. What another loader puts there is noticed before the module
    is next used, and a loader that drops our keys is caught through the files that it read.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._masks = runtime.feature(Masks)
        self._rewinds = runtime.feature(loading.Rewinds)
        self._files = ReadFiles()
        # What each buffer holds, and its identity and version as we last saw it.
        self._written: weakref.WeakKeyDictionary[Holder, tuple[Saved, tuple[int, int] | None]]
        self._written = weakref.WeakKeyDictionary()
        self._to_recognise: weakref.WeakSet[Graph] = weakref.WeakSet()

    def on_attached(self, holder: Holder) -> None:
        if isinstance(holder, Graph):
            self._to_recognise.add(holder)
            if line := holder.pickled_settings:
                self._check(SavedSettings(holder.training.steps.at_most, keys.parse_line(line)))
            _remove_buffers(holder)  # a pickle's may spell other settings
        self._save(holder)
        self._expose(holder)

    def on_save(self, module: nn.Module) -> None:
        for holder in _holders(module):
            self._notice_load(holder)
            self._save(holder)
            self._expose(holder)

    def on_detached(self, mask: Mask) -> None:
        _remove_buffers(mask)
        del self._written[mask]

    def on_uninstall(self) -> None:
        for holder in self._living():
            _remove_buffers(holder)

    def _living(self) -> list[Holder]:
        return Living(self._written)

    def _save(self, holder: Holder) -> None:
        module, steps = holder.module, holder.training.steps.exact()
        saved: Saved
        if isinstance(holder, Graph):
            saved = SavedSettings(steps, keys.variables_to_save(self._runtime.settings))
            extra = {keys.label(saved.variables): torch.ones(1, device="cpu")}
            if not saved.variables:
                self._written[holder] = saved, None
                return
        else:
            last_pruning = NOT_YET if holder.last_pruning is None else holder.last_pruning
            saved, extra = SavedPruning(steps, last_pruning, holder.is_saved_by_host), {}
        name = _buffer_name(holder)
        if name in get_buffers(module) and self._written.get(holder, [None])[0] == saved:
            if holder.training.was_stepped:  # an average's may have been copied over it since
                get_buffers(module)[name].data.copy_(keys.encode(saved), non_blocking=True)
            return
        # On the weights' device, so that a loop over the whole state_dict can take it.
        weight = next(module.parameters(), None)
        device = "cpu" if weight is None or weight.is_meta else weight.device
        with torch.inference_mode(False):
            for key, value in ({name: keys.encode(saved)} | extra).items():
                get_buffers(module)[key] = value.to(device, non_blocking=True, copy=True)
        self._written[holder] = saved, _identity(get_buffers(module)[name])

    def _expose(self, holder: Holder) -> None:
        """A write through `.data` leaves no mark, so before training we go by the values."""
        if not holder.training.was_stepped:
            self._written[holder] = self._written[holder][0], None

    def on_load(self, module: nn.Module, state_dict: dict[str, Any], prefix: str) -> None:
        own = [
            key
            for key in keys.marked(state_dict)
            if key.startswith(prefix) and "." not in keys.prefix_of(key)[len(prefix) :]
        ]
        found = keys.read(state_dict, own)
        for key in own:
            del state_dict[key]
        if graph := graph_of(module):
            if any(str(key).startswith(prefix) for key in state_dict):
                self._load(graph, found.get(prefix))
                self._to_recognise.add(graph)
        elif isinstance(saved := found.get(prefix), SavedSettings):
            name = (self._runtime.tree.path(module) or [type(module).__name__])[-1]
            raise UsageError(
                f"the checkpoint's {self._runtime.tree.name(module)} was trained with "
                f"{shell_line(saved.variables)}, but this run does not patch it.\n"
                f"Add those variables, with {name} in SRA_TARGET."
            )
        for name in map(mask_name, weight_names(module)):
            if prefix + name in found or (
                prefix + name in state_dict and not hasattr(module, name)
            ):
                self._masks.attach(module)
        if masks := masks_of(module):
            progress = found.get(prefix + masks[0].name)
            keeps_its_masks = self._rewinds.keeps_its_masks(masks, progress and progress.steps)
        for mask in masks:
            self._load(mask, None if keeps_its_masks else found.get(prefix + mask.name))
            loading.load(mask, state_dict, prefix, keeps_its_masks)
        # Ours stay as they now are, and are not missed in a checkpoint that lacks them.
        state_dict.update(
            {prefix + key: get_buffers(module)[key] for key in keys.marked(get_buffers(module))}
        )

    def _load(self, holder: Holder, saved: Saved | None) -> None:
        if isinstance(saved, SavedSettings):
            self._check(saved)
        holder.training.loaded(saved and saved.steps)
        if isinstance(holder, Graph):
            holder.update_scale()
        elif isinstance(saved, SavedPruning) and holder.training.steps.at_most == round(
            saved.steps
        ):
            holder.last_pruning, holder.is_pruned_at_start = saved.last_pruning, False
        self._written.pop(holder, None)
        self._save(holder)

    def _check(self, saved: SavedSettings) -> None:
        if note := keys.compare(saved, self._runtime.settings):
            self._runtime.say(note)

    def _notice_load(self, holder: Holder) -> None:
        buffer = get_buffers(holder.module).get(name := _buffer_name(holder))
        written, identity = self._written[holder]
        if (
            type(buffer) is not Tensor
            or identity == _identity(buffer)
            or holder.training.is_average
        ):
            return
        if isinstance(holder, Mask):
            holder.notice_change(by_value=True)
        saved = keys.decode(name, buffer)
        if saved is None:
            del self._written[holder]
            self._save(holder)
        elif saved != written:
            self._load(holder, saved)
        else:
            self._written[holder] = written, _identity(buffer)

    def on_partial_read(self, wanted: dict[str, Any], stored: list[str]) -> None:
        for key in keys.ours_in(wanted):
            if key not in stored:
                del wanted[key]
        for key in keys.marked(stored):
            prefix, _, line = key.partition(keys.SETTINGS + " ")
            is_unasked = prefix + keys.SETTINGS not in wanted
            if line and is_unasked and any(each.startswith(prefix) for each in wanted):
                self._check(SavedSettings(0, keys.parse_line(line)))

    def on_read(self, state_dict: dict[str, Any]) -> None:
        settings = self._runtime.settings
        for key in keys.ours_in(state_dict):  # it may be an average that the script goes on with
            if isinstance(state_dict[key], Tensor):
                state_dict[key] = as_edge_mask(state_dict[key])
        # These two must know that weights were loaded, even from a run without the layer.
        every_graph = bool(settings.changed(START_TOGGLES) or settings.warmup_steps)
        if self._files.note(state_dict, every_graph):
            for graph in (each for each in self._living() if isinstance(each, Graph)):
                self._to_recognise.add(graph)
                graph.announces_entry |= self._files.could_stop(settings)

    def on_graph_entry(self, graph: Graph, call: HostCall) -> None:
        self._notice_load(graph)
        if graph in self._to_recognise:
            is_known, saved = self._files.source_of(graph.training.weight)
            if is_known and not (graph.training.was_stepped or graph.training.is_average):
                self._load(graph, saved)
            elif saved:
                self._check(saved)
            if not self._files.could_stop(self._runtime.settings):
                self._to_recognise.discard(graph)

    def on_first_run(self) -> None:
        self.before_step()

    def before_forward(self, module: object) -> None:
        self.before_step()

    def on_optimizer(self, parameter_ids: frozenset[int]) -> None:
        self.before_step()

    def before_step(self) -> None:
        for holder in self._living():
            self._notice_load(holder)
        for module in self._runtime.tree.modules() if self._files.has_masks else ():
            if not any(mask.is_pruned or mask.training.was_stepped for mask in masks_of(module)):
                self._restore_masks(module)

    def _restore_masks(self, module: nn.Module) -> None:
        for name in weight_names(module):
            if saved := self._files.pruning_of(getattr(module, name)):
                [mask] = [each for each in self._masks.attach(module) if each.weight_name == name]
                self._load(mask, saved)
                mask.set_alive(mask.weight.detach() != 0)

    def on_step(self, step: Step) -> None:
        self._files.forget_masks()
        for graph in [each for each in self._to_recognise if each.description]:
            self._to_recognise.discard(graph)


def _holders(module: nn.Module) -> list[Holder]:
    return [holder for holder in (graph_of(module), *masks_of(module)) if holder is not None]


def _buffer_name(holder: Holder) -> str:
    return keys.SETTINGS if isinstance(holder, Graph) else keys.progress_name(holder.name)


def _identity(buffer: Any) -> tuple[int, int]:
    return id(buffer), get_version(buffer)


def _remove_buffers(holder: Holder) -> None:
    for key in keys.marked(get_buffers(holder.module)):
        if key.endswith("_pruning") == isinstance(holder, Mask):
            del get_buffers(holder.module)[key]
