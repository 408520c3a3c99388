"""Global ranking beside torch's own, and how pruning scales with the number of layers."""

import copy
import resource
import subprocess
import sys
import time

import torch
from timing import DEVICE, QUICK, duration, heading, megabytes, row
from torch import nn
from torch.nn.utils import prune

import sra_patch

LAYERS, WIDTH = (4, 16) if QUICK else (24, 2048)


def peak_bytes() -> int:
    if DEVICE == "cuda":
        return torch.cuda.max_memory_allocated()
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def rank(tool: str) -> None:
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, device=DEVICE) for _ in range(LAYERS)))
    before, start = peak_bytes(), time.perf_counter()
    if tool == "ours":
        sra_patch.prune_by_fraction(model, 0.7, scope="global")
    else:
        prune.global_unstructured([(x, "weight") for x in model], prune.L1Unstructured, amount=0.7)
    float(next(model.parameters()).detach().sum())  # a GPU must have finished
    row(tool, duration(time.perf_counter() - start), megabytes(peak_bytes() - before))


def train_many_layers(count: str) -> None:
    torch.optim.SGD(nn.Linear(1, 1).parameters(), 0)  # it imports much
    start = time.perf_counter()
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(int(count))))
    average, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(5):
        torch.stack([layer(torch.ones(8)) for layer in model]).sum().backward()
        optimizer.step()
        for ours, theirs in zip(average.parameters(), model.parameters(), strict=True):
            ours.data.lerp_(theirs.data, 0.1)
    print(duration(time.perf_counter() - start))


def in_new_process(*words: object, **variables: str) -> str:
    command = ["env", *(f"{k}={v}" for k, v in variables.items()), sys.executable, __file__]
    result = subprocess.run(
        [*command, *map(str, words)], capture_output=True, text=True, check=True
    )
    return result.stdout.strip()


if __name__ == "__main__" and sys.argv[1:]:
    (train_many_layers if sys.argv[1].isdigit() else rank)(sys.argv[1])
elif __name__ == "__main__":
    heading(f"Global ranking of {LAYERS * WIDTH**2:,} weights", "By", "Time", "Added peak memory")
    print(*map(in_new_process, ("torch", "ours")), sep="\n")
    heading("Five steps and one pruning, with an EMA copy", "Layers", "Unpatched", "Pruned")
    pruning = {"SRA_PRUNE_AT_STEP": "3", "SRA_PRUNE_FRACTION": "0.5", "SRA_PRUNE_TARGET": "*"}
    for count in (4,) if QUICK else (500, 2000):
        row(f"{count:,}", in_new_process(count), in_new_process(count, **pruning))
