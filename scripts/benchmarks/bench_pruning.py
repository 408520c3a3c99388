"""Layers pruned by SRA_PRUNE_FRACTION, beside torch.nn.utils.prune."""

import warnings
from functools import partial

import torch
from timing import DEVICE, QUICK, added, duration, heading, median, race, row, speedup
from torch import Tensor, nn
from torch.nn.utils import prune

LAYERS, BATCH = 16, 8
WIDTHS = (16,) if QUICK else (128, 512, 1024, 2048)


def train(model: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor) -> None:
    optimizer.zero_grad()
    model(inputs).float().square().mean().backward()
    optimizer.step()


@torch.inference_mode()
def infer(model: nn.Module, inputs: Tensor) -> None:
    model(inputs)


def stack(width: int, dtype: torch.dtype) -> nn.Sequential:
    layers = [nn.Linear(width, width, bias=False) for _ in range(LAYERS)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return nn.Sequential(*layers).to(DEVICE, dtype)


def bytes_per_weight(model: nn.Module) -> float:
    held = [
        tensor
        for layer in model.modules()
        for tensor in (*vars(layer).values(), *layer.buffers(recurse=False))
        if isinstance(tensor, Tensor)
    ]
    return sum(x.nbytes for x in held) / sum(p.numel() for p in model.parameters())


def compare(width: int, dtype: torch.dtype) -> None:
    models = nn.ModuleDict({name: stack(width, dtype) for name in ("host", "torch", "ours")})
    for layer in models["torch"].children():
        prune.l1_unstructured(layer, "weight", 0.5)
    inputs = torch.randn(BATCH, width, device=DEVICE, dtype=dtype)
    # SGD, since AdamW's own time would drown the differences.
    steps = {
        name: partial(train, model, torch.optim.SGD(model.parameters(), 1e-6), inputs)
        for name, model in models.items()
    }
    training = race(steps, 3.0)
    assert all(weight.eq(0).float().mean() >= 0.5 for weight in models["ours"].parameters())
    inference = race({name: partial(infer, model, inputs) for name, model in models.items()}, 1.0)
    theirs, ours = added(training, "torch"), added(training, "ours")
    row(
        f"{LAYERS} of {width}²",
        str(dtype).removeprefix("torch."),
        duration(median(training, "host")),
        f"{duration(theirs)} / {duration(ours)}",
        speedup(theirs, ours),
        " / ".join(duration(added(inference, name)) for name in ("torch", "ours")),
        " / ".join(f"{bytes_per_weight(models[name]):g}" for name in ("torch", "ours")),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    heading(
        "Pruning: torch's / ours",
        *("Layers", "Type", "Dense step", "Added to a step", "Ours is"),
        *("Added to inference", "Extra bytes a weight"),
    )
    for dtype in (torch.float32, torch.bfloat16):
        for width in WIDTHS[: None if dtype == torch.float32 else 3]:
            compare(width, dtype)
