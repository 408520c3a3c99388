"""Putting the layer together from its settings, once torch has been imported."""

import gc
import multiprocessing

from torch import nn

from sra_patch.checkpoints.buffers import Checkpoints
from sra_patch.errors import UsageError
from sra_patch.graph.find import Graphs
from sra_patch.graph.initial_values import InitialValues
from sra_patch.graph.warm_up import WarmUp
from sra_patch.hooks import compiler, libraries, tensors
from sra_patch.hooks.modules import ModuleHooks
from sra_patch.hooks.optimizers import OptimizerHooks
from sra_patch.identity import get_named_children
from sra_patch.monitor.passes import Passes
from sra_patch.monitor.record import Record
from sra_patch.monitor.watchdog import Watchdog
from sra_patch.pruning.masks import Masks
from sra_patch.pruning.schedule import Schedule
from sra_patch.runtime import Runtime
from sra_patch.settings.reading import GRAPH_TOGGLES, START_TOGGLES, Settings
from sra_patch.torch_compat import find_workarounds


def install(settings: Settings, doctor_folder: str | None, models_may_exist: bool) -> None:
    runtime = Runtime.active or Runtime()
    if runtime.has_read_settings:
        if settings.changed() != runtime.settings.changed():
            raise UsageError(
                f"the layer is already on with {runtime.settings.line() or 'its defaults'}.\n"
                f"Call sra_patch.deactivate() first, to use {settings.line() or 'the defaults'}."
            )
        return
    runtime.settings, runtime.has_read_settings = settings, True
    graphs = runtime.feature(Graphs)
    graphs.measures = bool(settings.log_dir or doctor_folder)
    keep_masks(runtime)
    if settings.edge_fix:
        tensors.batch_diagonal_fills(runtime)
    if settings.warmup_steps:
        runtime.feature(WarmUp)
    if settings.prune_at_step or settings.prune_regrow_at:
        runtime.feature(Schedule)
    if settings.changed(GRAPH_TOGGLES) and settings.watchdog_steps and settings.gate_scale:
        runtime.feature(Watchdog)
        graphs.is_watched = True
    if doctor_folder:
        from sra_patch.doctor.examination import Examination

        runtime.listen(Examination(runtime, doctor_folder))
    elif settings.log_dir:
        runtime.feature(Record)
        runtime.feature(Passes)
    _announce(runtime)
    if models_may_exist:
        _adopt_existing(runtime.feature(ModuleHooks))
    if settings.changed(START_TOGGLES):
        runtime.feature(InitialValues)
    if settings.changed(START_TOGGLES) or settings.warmup_steps or settings.prune_at_step:
        tensors.watch_initialisers(runtime)


def keep_masks(runtime: Runtime) -> None:
    """The part of the layer that the pruning API needs too."""
    if not any(isinstance(each, Masks) for each in runtime.listeners):
        for owner, name, replacement in find_workarounds():
            runtime.replace(owner, name, replacement)
        for feature in (Masks, Checkpoints, ModuleHooks, OptimizerHooks):
            runtime.feature(feature)
        compiler.install(runtime)
        libraries.install(runtime)


def _announce(runtime: Runtime) -> None:
    # A spawned worker has this flag while it imports the script, and a parent process later.
    process = multiprocessing.current_process()
    if multiprocessing.parent_process() or getattr(process, "_inheriting", False):
        return
    settings = runtime.settings
    lines = [
        f"{settings.line([name])} (from {settings.sources[name]})" for name in settings.changed()
    ]
    runtime.say("\n".join(["on, with", *lines]) if lines else "on, with every toggle off")


def _adopt_existing(hooks: ModuleHooks) -> None:
    gc.collect()  # a model that the script has dropped is not to be patched
    for found in gc.get_objects():
        if issubclass(type(found), nn.Module):
            for name, child in get_named_children(found):
                hooks.announce_child(found, name, child)
