"""Moving the warm-up on, and stopping a run in which it would be wrong."""

from torch import nn

from sra_patch.console import console
from sra_patch.current import HostCall
from sra_patch.errors import UsageError
from sra_patch.events import Listener, Step
from sra_patch.graph.call import Graph
from sra_patch.graph.find import Graphs
from sra_patch.runtime import Runtime
from sra_patch.training import Origin

_CALLS_THAT_MEAN_TRAINING = 50


class WarmUp(Listener):
    """Comes after the listener that loads counts."""

    def __init__(self, runtime: Runtime) -> None:
        self._trainings, self._graphs = runtime.trainings, runtime.feature(Graphs)
        self._length = runtime.settings.warmup_steps
        self._is_stuck = False
        self._looked_at = 0

    def on_optimizer(self, parameter_ids: frozenset[int]) -> None:
        self._update_scales()

    def on_step(self, step: Step) -> None:
        self._update_scales()

    def on_averaged(self, average: nn.Module, model: nn.Module) -> None:
        self._update_scales()

    def _update_scales(self) -> None:
        for graph in self._graphs.all():
            graph.update_scale()

    def on_graph_entry(self, graph: Graph, call: HostCall) -> None:
        training = graph.training
        is_waiting = training.is_idle and training.steps.at_most < self._length
        if is_waiting and self._looked_at < self._trainings.steps:  # it may just have been averaged
            self._looked_at = self._trainings.steps
            self._trainings.find_averages(may_sync=False)
            self._update_scales()
        if training.count_lags and not training.leader and training.steps.at_most < self._length:
            self._correct_count(graph)
        if not self._trainings.steps:
            is_trained = graph.training_calls >= _CALLS_THAT_MEAN_TRAINING
            is_loaded = training.origin is Origin.LOADED
            self._is_stuck = not training.steps.at_most and (is_trained or is_loaded)

    def _correct_count(self, graph: Graph) -> None:
        """An EMA that was kept as a dict has averaged our count along with the weights."""
        accounts = [each.training for each in self._graphs.all()]
        counts = [each.steps.exact() for each in accounts if not each.count_lags]
        if not any(counts):
            raise UsageError(
                f"SRA_WARMUP_STEPS={self._length} is set, but the checkpoint's count of steps was "
                "averaged, so we cannot tell how far the warm-up had come.\n"
                "If it had ended, set SRA_WARMUP_STEPS=0."
            )
        graph.training.loaded(max(counts))
        graph.update_scale()

    def on_exit(self) -> None:
        if self._is_stuck and not self._trainings.steps and not console.ended_in_error():
            raise UsageError(
                f"SRA_WARMUP_STEPS={self._length} held the scale at 0 for this whole run: no "
                "optimizer stepped, and no checkpoint gave a count of steps.\n"
                "Set SRA_WARMUP_STEPS=0."
            )
