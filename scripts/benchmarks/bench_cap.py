"""The cap, as a host gets it from SRA_RES_CAP_REL, beside the hand edit."""

import os
from collections.abc import Callable
from functools import partial

import torch
from timing import (
    DEVICE,
    QUICK,
    added,
    duration,
    heading,
    median,
    megabytes,
    peak_memory,
    race,
    row,
    speedup,
)
from torch import Tensor, nn

RATIO = float(os.environ["SRA_RES_CAP_REL"])
WIDTH = 128
SCENES = (1,) if QUICK else (1, 16, 192, 1920)


def hand_edit(orig: Tensor, res: Tensor) -> Tensor:
    size, limit = res.norm(dim=-1, keepdim=True), RATIO * orig.norm(dim=-1, keepdim=True)
    return res * torch.where(size > limit, limit / size.clamp(min=1e-6), 1.0)


class Host(nn.Module):
    """As little as a graph can be, so that the cap's share can be told from noise."""

    def __init__(self) -> None:
        super().__init__()
        self.out_proj = nn.Linear(4, WIDTH, bias=False)

    def forward(self, orig: Tensor, messages: Tensor) -> Tensor:
        return orig + self.out_proj(messages)


class Patched(Host):
    pass


class HandEdited(Host):
    def forward(self, orig: Tensor, messages: Tensor) -> Tensor:
        return orig + hand_edit(orig, self.out_proj(messages))


def entrants(
    scenes: int, dtype: torch.dtype, training: bool, compiled: bool
) -> dict[str, Callable[[], object]]:
    graphs = nn.ModuleDict({"host": Host(), "hand": HandEdited(), "future_graph": Patched()})
    graphs.to(DEVICE, dtype)
    orig, gradient = torch.randn(2, scenes, 20, 11, WIDTH, device=DEVICE, dtype=dtype)
    messages = torch.randn(scenes, 20, 11, 4, device=DEVICE, dtype=dtype) / 16  # half are clipped
    orig.requires_grad_(training)

    def train(graph: Callable[..., Tensor], weights: list[Tensor]) -> object:
        return torch.autograd.grad(graph(orig, messages), [orig, *weights], gradient)

    def sample(graph: Callable[..., Tensor], weights: list[Tensor]) -> object:
        with torch.inference_mode():
            return graph(orig, messages)

    torch._dynamo.reset()
    return {
        name: partial(
            train if training else sample,
            torch.compile(graph, dynamic=False) if compiled else graph,
            list(graph.parameters()),
        )
        for name, graph in graphs.items()
    }


def table(title: str, training: bool, compiled: bool, sizes: tuple[int, ...]) -> None:
    columns = ["Rows", "Type", "Host", "Hand edit adds", "We add", "Ours is"]
    heading(title, *columns, *["Peak memory: hand edit / ours"] * (not compiled))
    for dtype in (torch.float32, torch.bfloat16):
        for scenes in sizes:
            runs = entrants(scenes, dtype, training, compiled)
            times = race(runs)
            hand, ours = added(times, "hand"), added(times, "future_graph")
            peaks = (
                []
                if compiled
                else [megabytes(peak_memory(runs[n])) for n in ("hand", "future_graph")]
            )
            row(
                f"{scenes * 220:,}",
                str(dtype).removeprefix("torch."),
                *map(duration, (median(times, "host"), hand, ours)),
                speedup(hand, ours),
                *[" / ".join(peaks)] * (not compiled),
            )


if __name__ == "__main__":
    table("Cap, forward and backward", training=True, compiled=False, sizes=SCENES)
    table("Cap in sampling", training=False, compiled=False, sizes=SCENES)
    if not QUICK:
        table("Cap, compiled, forward and backward", training=True, compiled=True, sizes=(16, 192))
