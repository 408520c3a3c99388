"""Timing alternatives against each other in one run, and printing the result as Markdown."""

import os
import random
import statistics
import time
from collections.abc import Callable, Mapping
from importlib.util import find_spec

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Set by `run.py --quick`: the smallest sizes and a few rounds, to see that the benchmark runs.
QUICK = "BENCHMARK_QUICK" in os.environ
# Without PyG, the rows and columns that need it are omitted.
HAS_PYG = find_spec("torch_geometric") is not None

Times = dict[str, list[float]]


def race(
    entrants: Mapping[str, Callable[[], object]],
    seconds: float = 2.0,
    least_rounds: int = 9,
    warm_ups: int = 3,
) -> Times:
    """Each entrant's times. They take turns, so that a change in load hits them all alike."""
    names = list(entrants)
    for name in names * (1 if QUICK else warm_ups):
        entrants[name]()
    times: Times = {name: [] for name in names}
    deadline = time.perf_counter() + (0 if QUICK else seconds)
    rounds, order = 0, random.Random(0)
    while rounds < (2 if QUICK else least_rounds) or time.perf_counter() < deadline:
        rounds += 1
        for name in order.sample(names, len(names)):
            start = time.perf_counter()
            entrants[name]()
            if DEVICE == "cuda":
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - start)
    return times


def median(times: Times, name: str) -> float:
    return statistics.median(times[name])


def added(times: Times, name: str, baseline: str = "host") -> float:
    """The median difference within a round."""
    return statistics.median(a - b for a, b in zip(times[name], times[baseline], strict=True))


def peak_memory(action: Callable[[], object]) -> float:
    """In bytes."""
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        action()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        action()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    sizes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())])
    return int(sizes.cumsum(0).max())


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.3g} MB" if size < 1e9 else f"{size / 1e6:,.0f} MB"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if abs(seconds) >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def speedup(theirs: float, ours: float) -> str:
    if ours <= 0 or theirs <= 0:
        return "within noise"
    times = f"{max(theirs / ours, ours / theirs):.1f}\N{MULTIPLICATION SIGN}"
    return f"{times} {'faster' if ours <= theirs else 'slower'}"


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
