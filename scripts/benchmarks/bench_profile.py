"""Where the time goes, for the targets that are missed or lie within the noise of a whole step."""

import cProfile
import os
import pstats
import tempfile
from collections.abc import Callable
from typing import Any

import bench_cap
import bench_hand_edit
import torch
from timing import DEVICE, QUICK, added, duration, heading, median, race, row

import sra_patch
from sra_patch.maths.cap import norms
from sra_patch.maths.kernels import rescale_backward

SCENES, STEPS = (1, 2) if QUICK else (192, 500)
MONITOR = os.path.join("sra_patch", "monitor")


def passes_of_the_cap() -> None:
    """Each kernel alone, on tensors of the same size, in one race with the whole calls."""
    orig, res, gradient = torch.randn(3, SCENES * 220, bench_cap.WIDTH, device=DEVICE)
    norm = norms(res)
    kernels: dict[str, Callable[[], object]] = {
        "Both norms": lambda: (norms(orig), norms(res)),
        "The residual's gradient": lambda: rescale_backward(gradient, res, norm, norm),
        "The embedding's gradient": lambda: torch.addcmul(gradient, orig, norm),
    }
    times = race(bench_cap.entrants(SCENES, torch.float32, True, False) | kernels, 6.0)
    heading(
        "The cap's passes over memory, in float32", *kernels, "We add", "The hand edit's, over 8"
    )
    totals = added(times, "future_graph"), added(times, "hand") / 8
    row(*map(duration, (*(median(times, name) for name in kernels), *totals)))


def parts_of_a_sampling_call() -> None:
    graph = bench_hand_edit.EXAMPLE
    by_hand = bench_hand_edit.hand_edited(graph)
    builder, future = by_hand(4, 4, 5).build_edge_index, torch.rand(1, 20, 11, 20, 2, device=DEVICE)
    scenes = future.transpose(0, 1)[:, None]
    times = race(
        {
            "hand": bench_hand_edit.entrant(by_hand, 1, False),
            "ours": bench_hand_edit.entrant(graph, 1, False),
            "batched": lambda: builder(future),
            "vmap": lambda: torch.vmap(builder)(scenes),
        }
    )
    columns = "By hand", "We add", "The builder, batched by hand", "The builder under torch.vmap"
    heading("A sampling call on one scene", *columns)
    cells = median(times, "hand"), added(times, "ours", "hand")
    row(*map(duration, (*cells, median(times, "batched"), median(times, "vmap"))))


def share_of_the_monitor() -> None:
    """By cProfile, which makes Python look slower than it is, so this is an upper bound."""
    step = bench_hand_edit.entrant(bench_hand_edit.EXAMPLE, 16, True)
    plain = median(race({"step": step}, 1.0), "step")
    with cProfile.Profile() as profile:
        for _ in range(STEPS):
            step()
    functions: Any = pstats.Stats(profile).stats  # type: ignore[attr-defined]
    inside = sum(
        seconds
        for (file, *_), (*_, callers) in functions.items()
        for (callers_file, *_), (*_, seconds) in callers.items()
        if MONITOR in file and MONITOR not in callers_file and "sra_patch" in callers_file
    )
    heading("Inside the watchdog and the record", "A step", "Theirs", "Share")
    row(duration(plain), duration(inside / STEPS), f"{inside / STEPS / plain:.2%}")


def switch_on(**variables: str) -> None:
    sra_patch.deactivate()
    os.environ.update(variables)
    sra_patch.activate()


if __name__ == "__main__":
    passes_of_the_cap()
    switch_on(SRA_EDGE_FIX="1", SRA_TARGET="FutureGraph")
    parts_of_a_sampling_call()
    with tempfile.TemporaryDirectory() as folder:
        switch_on(SRA_LOG_DIR=folder)
        share_of_the_monitor()
        sra_patch.deactivate()
