"""What the edge checks cost on the example's graph: at its first call, and as they are repeated."""

import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch
from timing import DEVICE, QUICK, duration, heading, peak_memory, row
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "hosts" / "moflow_nba"))
from future_graph import FutureGraph

STEPS = 12 if QUICK else 5000
CHECKED_CALLS = (10, 30, 90, 270, 810, 2430)


def graph_named(name: str, width: int) -> nn.Module:
    return nn.ModuleDict({name: FutureGraph(width, width, 5)}).to(DEVICE)[name]


def inputs_of(batch: int, width: int) -> list[Tensor]:
    rests = (width,), (20, 2), ()
    orig, future, uncertainty = (torch.rand(batch, 20, 11, *rest, device=DEVICE) for rest in rests)
    return [orig.requires_grad_(), future, uncertainty]


def train(graph: nn.Module, inputs: list[Tensor]) -> None:
    graph(*inputs).square().mean().backward()


def evaluate(graph: nn.Module, inputs: list[Tensor]) -> None:
    with torch.inference_mode():
        graph.eval()(*inputs)


def measure(batch: int, width: int, steps: int) -> None:
    peaks = []
    for action in (train, evaluate):
        graphs = graph_named("future_graph", width), graph_named("other", width)
        ours, host = (peak_memory(partial(action, g, inputs_of(batch, width))) for g in graphs)
        peaks.append(f"{ours / host:.2f}")
    graph, inputs, times = graph_named("future_graph", width), inputs_of(batch, width), []
    for _ in range(steps):
        start = time.perf_counter()
        train(graph, inputs)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    usual = statistics.median(times)
    extra = statistics.fmean(times[call - 1] - usual for call in CHECKED_CALLS if call <= steps)
    share = extra * len(CHECKED_CALLS) / (5000 * usual)
    row(batch, width, duration(usual), duration(times[0]), duration(extra), f"{share:.2%}", *peaks)


if __name__ == "__main__":
    heading(
        "The edge checks",
        *("Batch", "Width", "A step of the graph", "First step", "A later check"),
        *("Six checks in 5,000 steps", "First step's peak memory", "First evaluation's"),
    )
    measure(1 if QUICK else 2, 32, STEPS)
    if not QUICK:
        measure(16, 32, STEPS)
        measure(192, 128, 31)
