"""What goes into the run record, and when."""

import os
import platform
import sys
from typing import Any

import torch

from sra_patch import __version__
from sra_patch.console import rank
from sra_patch.events import GraphCall, Listener, Step
from sra_patch.graph.call import Graph
from sra_patch.maths.cap import ResidualStats
from sra_patch.monitor import summary
from sra_patch.monitor.passes import FollowedCall
from sra_patch.monitor.record_files import FORMAT_VERSION
from sra_patch.monitor.record_writer import RecordWriter
from sra_patch.runtime import Runtime
from sra_patch.settings import NAMES

# A row is a sync, so after the first few steps only one step in this many gets one.
_STEPS_PER_ROW = 50
_SAMPLING_CALLS_PER_ROW = 100


class Record(Listener):
    """Turns what the graphs measure into rows."""

    def __init__(self, runtime: Runtime) -> None:
        self._settings, self._say = runtime.settings, runtime.say
        self._writer: RecordWriter | None = None
        self._graphs: dict[str, dict[str, Any]] = {}
        self._watched: dict[str, Graph] = {}
        self._steps_seen: dict[str, int] = {}
        self._unwritten: dict[str, tuple[int, list[ResidualStats]]] = {}
        # By graph, and by the step of the sampling pass where that is known.
        self._sampled: dict[tuple[str, int | None], list[list[ResidualStats]]] = {}
        self._evaluated_at: dict[str, int] = {}

    def _open(self) -> RecordWriter:
        if self._writer is None or self._writer.pid != os.getpid():
            self._writer = RecordWriter(self._settings.log_dir or "", self._say)
            self._writer.write_manifest(self._manifest())
            self._say(f"recording to {self._writer.folder}")
        return self._writer

    def _manifest(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "command": sys.orig_argv,
            "rank": rank(),
            "versions": {
                "sra_patch": __version__,
                "python": platform.python_version(),
                "torch": str(torch.__version__),
            },
            "settings": {name: self._settings.value(name) for name in NAMES},
            "sources": self._settings.sources,
            "graphs": list(self._graphs.values()),
        }

    def on_first_run(self) -> None:
        self._open()

    def on_graph_analyzed(self, graph: Graph) -> None:
        self._graphs[graph.name], self._watched[graph.name] = graph.description or {}, graph
        self._open().write_manifest(self._manifest())

    def on_sampling_pass(self, graph: Graph, calls: list[FollowedCall]) -> None:
        for call in calls:
            self._keep_sampled(graph, call.step, call.stats)

    def on_evaluated(self, graph: Graph, stats: list[ResidualStats]) -> None:
        self._keep_sampled(graph, None, stats)

    def _keep_sampled(self, graph: Graph, step: int | None, stats: list[ResidualStats]) -> None:
        if graph.description and summary.has_nodes(stats):
            calls = self._sampled.setdefault((graph.description["name"], step), [])
            calls.append(stats)
            if len(calls) == _SAMPLING_CALLS_PER_ROW:
                self._write_sampled()

    def on_graph_call(self, graph: Graph, call: GraphCall) -> None:
        if graph.description:
            self._evaluated_at[graph.description["name"]] = graph.training.steps.at_most

    def on_passes_told(self) -> None:
        self._write_sampled()

    def on_step(self, step: Step) -> None:
        self._write_sampled()

    def on_graph_step(self, graph: Graph, stats: list[ResidualStats], step: Step) -> None:
        if step.skipped is True or not (graph.description and summary.has_nodes(stats)):
            return
        name, training = graph.description["name"], graph.training
        seen = self._steps_seen[name] = self._steps_seen.get(name, 0) + 1
        count = training.steps.at_most if training.was_stepped else seen
        self._unwritten[name] = count, stats
        if count % _STEPS_PER_ROW == 0 or (seen < _STEPS_PER_ROW and seen.bit_count() == 1):
            self._unwritten[name] = training.steps.exact() if training.was_stepped else seen, stats
            self._write_trained(name, summary.projection_row(training.weight))

    def on_pruned(self, step: int, sparsity: dict[str, Any]) -> None:
        self._open().write_row({"kind": "prune", "step": step, **sparsity})

    def on_exit(self) -> None:
        for name in list(self._unwritten):
            graph = self._watched[name]
            self._write_trained(
                name, {} if graph.module is None else summary.projection_row(graph.training.weight)
            )
        self._write_sampled()

    def _write_trained(self, name: str, projection: dict[str, Any]) -> None:
        step, stats = self._unwritten.pop(name)
        row = {"kind": "train", "step": step, "graph": name, **summary.residual_row(stats)}
        self._open().write_row(row | projection)

    def _write_sampled(self) -> None:
        sampled, self._sampled = self._sampled, {}
        for (name, sampling_step), calls in sampled.items():
            step = self._evaluated_at.get(name, 0)
            row = {"kind": "sample", "step": step, "graph": name, "sampling_step": sampling_step}
            measured = summary.residual_row([each for stats in calls for each in stats])
            self._open().write_row(row | {"calls": len(calls)} | measured)
