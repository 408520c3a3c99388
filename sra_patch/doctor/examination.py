"""The doctor's side inside the script: measure some calls, write the findings, and end it."""

import collections
import json
import math
import time
from pathlib import Path
from typing import Any

from sra_patch import atomic, sharding
from sra_patch.console import console, exit_now, rank
from sra_patch.doctor import prunable, write_guard
from sra_patch.doctor.diagnosis import FINDINGS, USUAL_CAPS, WANTS_CHECKPOINT, WANTS_SAMPLING
from sra_patch.doctor.sampling import Sampling
from sra_patch.doctor.saved_checkpoints import SavedCheckpoints
from sra_patch.events import GraphCall, Listener, Step
from sra_patch.graph import description
from sra_patch.graph.call import Graph
from sra_patch.identity import iterate_parameters
from sra_patch.maths.cap import ResidualStats
from sra_patch.monitor import summary
from sra_patch.runtime import Runtime
from sra_patch.training import Origin

_STEPS = 3
# For a script that never steps, or samples before it trains.
_MOST_CALLS = 60
# A validation on single scenes may come before the first batch that shows the edges.
_MOST_CALLS_UNCHECKED = 2000
_CHECKPOINT_TIMEOUT_SECONDS = 30


class Examination(Listener):
    """Measures the script's graphs, and ends the script once it has seen enough."""

    def __init__(self, runtime: Runtime, folder: str) -> None:
        self._runtime, self._settings, self._folder = runtime, runtime.settings, folder
        runtime.saves_work_at_a_stop, runtime.is_examined = False, True
        self._graphs: dict[Graph, dict[str, Any]] = {}
        # Each graph's latest calls.
        self._calls: dict[Graph, collections.deque[list[ResidualStats]]]
        self._calls = collections.defaultdict(lambda: collections.deque(maxlen=_MOST_CALLS))
        self._call_counts: collections.Counter[Graph] = collections.Counter()
        self._in_training: dict[str, list[ResidualStats]] = {}
        self._gradient: dict[Graph, bool] = {}
        self._candidates: dict[str, str] = {}
        self._prunable: list[dict[str, Any]] = []
        self._steps = 0
        self._is_ending = False
        self._in_optimizer: dict[Graph, bool] = {}
        self._checkpoints = runtime.feature(SavedCheckpoints)
        # Until then the script is not ended, unless it has saved. None before the wait begins.
        self._checkpoint_deadline = math.inf if Path(folder, WANTS_CHECKPOINT).exists() else None
        self._sampling = None
        if Path(folder, WANTS_SAMPLING).exists():
            self._sampling = Sampling(runtime, self._end)
            runtime.listen(self._sampling)
        write_guard.BEFORE_ENDING.append(self._write)

    def on_first_run(self) -> None:
        self._candidates = description.candidates(self._runtime.tree)
        self._prunable = prunable.describe(self._runtime)

    def on_graph_analyzed(self, graph: Graph) -> None:
        is_new = graph not in self._graphs
        self._graphs[graph] = graph.description or {}
        weight = graph.training.weight
        if is_new and weight is not None and weight.requires_grad and weight.is_leaf:
            weight.register_hook(lambda gradient: self._note_gradient(graph, gradient))

    def _note_gradient(self, graph: Graph, gradient: Any) -> None:
        self._gradient[graph] = self._gradient.get(graph) or bool(sharding.local(gradient).any())

    def on_graph_call(self, graph: Graph, call: GraphCall) -> None:
        if summary.has_nodes(call.stats):
            self._calls[graph].append(call.stats)
        self._call_counts[graph] += 1
        most = _MOST_CALLS if graph.has_edge_findings else _MOST_CALLS_UNCHECKED
        if self._call_counts[graph] >= most and not self._sampling:
            self._end(f"its graph had been called {self._call_counts[graph]} times")

    def on_graph_step(self, graph: Graph, stats: list[ResidualStats], step: Step) -> None:
        self._gradient.setdefault(graph, False)
        if summary.has_nodes(stats):
            self._in_training[graph.name] = stats

    def on_step(self, step: Step) -> None:
        if step.skipped is not True:
            self._steps += 1
        self._note_optimizers()
        if self._steps == 1:  # lazy layers have their weights by now
            self._prunable = prunable.describe(self._runtime)
        if self._steps >= _STEPS and not (self._sampling and self._graphs):
            self._end(f"it had taken {self._steps} steps")

    def on_exit(self) -> None:
        self._write(None)

    def _note_optimizers(self) -> None:
        """A copy, such as an EMA or a teacher, is not expected to be in one."""
        trained_ids = self._runtime.get_trained_ids()
        for graph in self._graphs:
            training = graph.training
            if graph.module is not None and not (training.leader or training.origin is Origin.COPY):
                weights = [training.weight] if training.weight is not None else []
                is_trained = not trained_ids.isdisjoint(
                    map(id, weights or iterate_parameters(graph.module))
                )
                self._in_optimizer[graph] = self._in_optimizer.get(graph) or is_trained

    def _may_omit_graph(self) -> bool:
        """Whether a checkpoint of a model that is being trained could lack a graph."""
        models = [self._runtime.tree.root(g.module) for g in self._graphs if g.module is not None]
        in_models = {id(parameter) for model in models for parameter in iterate_parameters(model)}
        has_other_model = bool(models) and not self._runtime.get_trained_ids() <= in_models
        return has_other_model or not all(self._in_optimizer.values())

    def _is_waiting_for_checkpoint(self) -> bool:
        if self._checkpoints.count:
            return False
        if self._checkpoint_deadline is None and self._may_omit_graph():
            self._checkpoint_deadline = time.monotonic() + _CHECKPOINT_TIMEOUT_SECONDS
            self._runtime.say(
                f"the doctor is waiting up to {_CHECKPOINT_TIMEOUT_SECONDS} s for a checkpoint, to "
                "see whether the graph is in it."
            )
        return time.monotonic() < (self._checkpoint_deadline or 0)

    def _end(self, reason: str) -> None:
        if self._is_waiting_for_checkpoint():
            return
        self._write(reason)
        if rank():
            time.sleep(60)  # a launcher ends every rank once one is gone, so let rank 0 finish
        exit_now(0)  # without unwinding: a `finally` may well save

    def _write(self, stopped_because: str | None) -> None:
        if rank() or self._is_ending:
            return
        self._is_ending = True
        if stopped_because or not self._prunable:  # at exit, only a part of the model may be left
            self._prunable = prunable.describe(self._runtime) or self._prunable
        findings: dict[str, Any] = {
            "stopped_because": stopped_because,
            "stop_message": console.stop_message,
            "steps": self._steps,
            "checkpoints": self._checkpoints.count,
            "waited_for_checkpoint": self._checkpoint_deadline is not None,
            "settings": self._settings.changed(),
            "graphs": [found | self._measurements(graph) for graph, found in self._graphs.items()],
            "candidates": self._candidates,
            "pruning": self._prunable,
            "loaded_weights": any(g.training.origin is Origin.LOADED for g in self._graphs),
        }
        if self._sampling:
            found = self._sampling.findings()
            # The graph that samples is often an EMA copy, under a name of its own.
            latest = next(reversed(self._in_training.values()), [])
            trained = self._in_training.get(found["graph"], latest)
            findings["sampling"] = found | {"training_ratio": summary.ratio_of(trained)}
        text = json.dumps(summary.without_non_finite(findings))
        atomic.write_text(Path(self._folder, FINDINGS), text)

    def _measurements(self, graph: Graph) -> dict[str, Any]:
        calls = self._calls[graph]
        is_saved = graph in self._checkpoints.saved_graphs
        found = {
            "calls": self._call_counts[graph],
            "gradient_reaches_out_proj": self._gradient.get(graph),
            "in_optimizer": self._in_optimizer.get(graph),
            "in_checkpoint": is_saved if is_saved or self._checkpoints.count else None,
        }
        if not calls:
            return found
        res_norm, orig_norm, _ = summary.gather([each for stats in calls for each in stats])
        ratio = summary.ratios(res_norm, orig_norm)
        measured = {"SRA_RES_CAP_REL": ratio, "SRA_RES_CAP": res_norm}
        return found | {
            "res_norm": summary.spread(res_norm),
            "orig_norm": summary.spread(orig_norm),
            "ratio": summary.spread(ratio),
            "would_clip": {
                f"{name}={cap}": float((measured[name] > cap).float().mean())
                for name, caps in USUAL_CAPS.items()
                for cap in caps
            },
        }
