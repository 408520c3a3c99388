"""Repairing scenes of different sizes, beside a loop over them by hand."""

import itertools
from functools import partial

import torch
from timing import DEVICE, QUICK, added, duration, heading, race, row, speedup
from torch import Tensor, nn

NEIGHBOURS = 5
SCENES = (16,) if QUICK else (32, 256, 2048)


def all_pairs(agents: int) -> Tensor:
    return (~torch.eye(agents, dtype=torch.bool, device=DEVICE)).nonzero().T


def nearest(points: Tensor) -> Tensor:
    count = min(NEIGHBOURS, len(points) - 1)
    distance = torch.cdist(points, points).fill_diagonal_(torch.inf)
    receivers = torch.arange(len(points), device=DEVICE).repeat_interleave(count)
    return torch.stack([distance.topk(count, largest=False).indices.flatten(), receivers])


class Buggy(nn.Module):
    """Its builder on sizes has no offsets, and the one on positions knows of no scenes."""

    def __init__(self) -> None:
        super().__init__()
        self.out_proj = nn.Linear(2, 2)

    def connect(self, sizes: list[int], points: Tensor | None) -> Tensor:
        if points is None:
            return torch.cat([all_pairs(size) for size in sizes], dim=1)
        return nearest(points)

    def forward(self, orig: Tensor, sizes: list[int], points: Tensor | None) -> Tensor:
        senders, receivers = self.connect(sizes, points)
        inbox = torch.zeros_like(orig).index_add(0, receivers, orig.index_select(0, senders))
        return orig + self.out_proj(inbox)


class Looped(Buggy):
    """The hand edit."""

    def connect(self, sizes: list[int], points: Tensor | None) -> Tensor:
        scenes = zip(sizes, itertools.accumulate([0, *sizes]), strict=False)
        if points is None:
            return torch.cat([all_pairs(size) + start for size, start in scenes], dim=1)
        return torch.cat([nearest(points[at : at + size]) + at for size, at in scenes], dim=1)


class Given(Buggy):
    """The rest of the call, for its time to be taken off."""

    edges: Tensor

    def connect(self, sizes: list[int], points: Tensor | None) -> Tensor:
        return self.edges


def compare(scenes: int, from_positions: bool) -> None:
    patched, looped, given = Buggy(), Looped(), Given()
    graphs = nn.ModuleDict({"future_graph": patched, "hand": looped, "host": given}).to(DEVICE)
    looped.out_proj.weight, looped.out_proj.bias = patched.out_proj.weight, patched.out_proj.bias
    sizes = torch.randint(2, 31, (scenes,)).tolist()
    orig, points = torch.randn(2, sum(sizes), 2, device=DEVICE)
    inputs = orig, sizes, points if from_positions else None
    given.edges = looped.connect(*inputs[1:])
    # The first call runs the builder as written, whose distances between all nodes are too many.
    few = sum(sizes[:16])
    patched(orig[:few], sizes[:16], points[:few] if from_positions else None)
    torch.testing.assert_close(patched(*inputs), looped(*inputs), rtol=1e-4, atol=1e-4)
    times = race({name: partial(graph, *inputs) for name, graph in graphs.items()})
    ours, hand = added(times, "future_graph"), added(times, "hand")
    source = "positions" if from_positions else "sizes"
    row(f"{scenes:,}", source, duration(hand), duration(ours), speedup(hand, ours))


if __name__ == "__main__":
    torch.manual_seed(0)
    heading("Scenes of 2 to 30 agents", "Scenes", "From", "Loop by hand", "Ours", "Ours is")
    for from_positions, scenes in itertools.product((False, True), SCENES):
        compare(scenes, from_positions)
