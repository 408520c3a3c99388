"""A whole training step of the example host, in processes that take turns step by step."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from timing import QUICK, duration, heading, race, row

HOST = Path(__file__).resolve().parents[1] / "hosts" / "moflow_nba"
PATCHES = {"SRA_EDGE_FIX": "1", "SRA_RES_CAP_REL": "0.03"}
EVERYTHING = PATCHES | {
    "SRA_RES_CAP": "3",
    "SRA_SOFT_START": "1",
    "SRA_GATE_SCALE": "0.9",
    "SRA_WARMUP_STEPS": "2",
    "SRA_GATE_INIT": "0.3",
    "SRA_PRUNE_AT_STEP": "2",
    "SRA_PRUNE_FRACTION": "0.3",
}
# A waiting process's idle threads would spin, and each process's luck with page faults differs.
STEADY = {
    "OMP_NUM_THREADS": "1",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 34),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
}
CASES = [("cor_fm_cpu.yml", 16, 40.0)] + ([] if QUICK else [("cor_fm.yml", 4, 70.0)])


def serve() -> None:
    """Run the host unchanged, except that it waits for a line before each step."""
    sys.path.insert(0, str(HOST))
    import fm_nba_graph_v6
    import nba_trainer

    def train_on_request(trainer: nba_trainer.Trainer) -> None:
        for _ in sys.stdin:
            trainer.train_step()
            print("stepped", flush=True)

    nba_trainer.Trainer.train = train_on_request  # type: ignore[method-assign,assignment]
    fm_nba_graph_v6.main()


def start(
    stack: contextlib.ExitStack, variables: dict[str, str], flags: list[str]
) -> Callable[[], None]:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    worker = stack.enter_context(
        subprocess.Popen(
            [sys.executable, __file__, *flags],
            cwd=folder,
            env=os.environ | variables | STEADY,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
    )

    def step() -> None:
        assert worker.stdin and worker.stdout
        print(file=worker.stdin, flush=True)
        next(line for line in worker.stdout if line == "stepped\n")

    return step


def compare(config: str, batch: int, seconds: float) -> None:
    flags = f"--cfg cfg/nba/{config} --batch_size {batch} --n_train 256 --n_test 4".split()
    arms = {
        "host": {},
        "twin": {},
        "bare": PATCHES | {"SRA_WATCHDOG_STEPS": "0"},
        "watched": PATCHES | {"SRA_LOG_DIR": "record"},
        "everything": EVERYTHING | {"SRA_LOG_DIR": "record"},
    }
    with contextlib.ExitStack() as stack:
        times = race({name: start(stack, arm, flags) for name, arm in arms.items()}, seconds)
    # Means, since the watchdog and the record do their work on a few steps only.
    mean = {name: statistics.fmean(each) for name, each in times.items()}
    step = mean["host"]
    pairs = (("twin", "host"), ("bare", "host"), ("watched", "bare"), ("everything", "host"))
    differences = (mean[name] - mean[baseline] for name, baseline in pairs)
    row(config, batch, duration(step), *(f"{extra / step:+.1%}" for extra in differences))


if __name__ == "__main__" and sys.argv[1:]:
    serve()
elif __name__ == "__main__":
    heading(
        "A step of the example host",
        *("Config", "Batch", "Unpatched", "Unpatched again (noise)", "Edge fix and cap"),
        *("Watchdog and record, on top", "Everything on"),
    )
    for case in CASES:
        compare(*case)
