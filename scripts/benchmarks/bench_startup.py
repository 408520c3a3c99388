"""What the layer adds to starting Python, and what `inspect` needs in memory."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from timing import QUICK, added, duration, heading, median, race, row

# Times the entry point in a new interpreter, and then what Python needs to resolve a .start file.
TIME_START = """
import os, sys, time
sys.path.insert(0, sys.argv[1])
start = time.perf_counter()
import sra_patch.entry_point
sra_patch.entry_point.start_layer()
middle = time.perf_counter()
import pkgutil
pkgutil.resolve_name("sra_patch.entry_point:start_layer")
print(middle - start, time.perf_counter() - middle)
"""
TOGGLES = {"SRA_EDGE_FIX": "1", "SRA_RES_CAP_REL": "0.03"}
# A child's peak starts at its parent's, so a small process stands between us and the command.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def python(code: str, variables: dict[str, str]) -> None:
    command = [sys.executable, "-c", code]
    subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)


def startup_table() -> None:
    heading("Start-up", "Process", "Without", "We add")
    bare = median(race({"host": partial(python, "pass", {})}, 0.5), "host")
    command = [sys.executable, "-S", "-c", TIME_START, str(Path(__file__).resolve().parents[2])]
    samples = [map(float, subprocess.check_output(command).split()) for _ in range(25)]
    entry_point, resolver = map(statistics.median, zip(*samples, strict=True))
    row("`python -c pass`, nothing set: our entry point", duration(bare), duration(entry_point))
    if sys.version_info >= (3, 15):
        row("The same: Python's own cost for any `.start` file", "", duration(resolver))
    for code in ("pass", "import torch"):
        runs = {"host": partial(python, code, {}), "on": partial(python, code, TOGGLES)}
        times = race(runs, 1.0, 25)
        without, extra = median(times, "host"), added(times, "on")
        row(
            f"`{code}`, toggles set",
            duration(without),
            f"{duration(extra)} ({extra / without:.1%})",
        )


def peak_megabytes(*arguments: str) -> float:
    command = [sys.executable, "-c", MEASURE, sys.executable, *arguments]
    return int(subprocess.check_output(command).split()[-1]) / 1024


def inspect_table() -> None:
    state = {f"layers.{i}.weight": torch.ones(5_000_000) for i in range(1 if QUICK else 100)}
    state["future_graph.out_proj.weight"] = torch.ones(128, 128)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "big.pt")
        torch.save({"model": state}, path)
        size = os.path.getsize(path)
        loaded = peak_megabytes("-c", f"import torch; torch.load({path!r})")
        inspected = peak_megabytes("-m", "sra_patch", "inspect", path)
    imported = peak_megabytes("-c", "import torch")
    heading("Peak memory of `inspect`", "File", "`torch.load`", "`inspect`", "`import torch` alone")
    row(f"{size / 1e9:.1f} GB", *(f"{peak:,.0f} MiB" for peak in (loaded, inspected, imported)))


if __name__ == "__main__":
    startup_table()
    inspect_table()
