"""Repaired edge builders, called as the host calls them, beside the alternatives."""

from functools import partial

import torch
from timing import DEVICE, HAS_PYG, QUICK, duration, heading, median, race, row, speedup
from torch import Tensor, nn

AGENTS, NEIGHBOURS = 11, 5
GRAPHS = (20,) if QUICK else (20, 320, 3840, 38400)


def all_pairs() -> Tensor:
    return (~torch.eye(AGENTS, dtype=torch.bool, device=DEVICE)).nonzero().T


def offsets(graphs: int) -> Tensor:
    return torch.arange(graphs, device=DEVICE)[:, None, None] * AGENTS


def as_written_from_counts(graphs: int) -> Tensor:
    return (all_pairs() + offsets(graphs)).reshape(2, -1)


def as_written_from_positions(positions: Tensor) -> Tensor:
    points = positions.flatten(0, -2)
    distance = torch.cdist(points, points).fill_diagonal_(torch.inf)
    senders = distance.topk(NEIGHBOURS, largest=False).indices
    receivers = torch.arange(len(points), device=DEVICE).repeat_interleave(NEIGHBOURS)
    return torch.stack([senders.flatten(), receivers])


def batched_knn(positions: Tensor) -> Tensor:
    distance = torch.cdist(positions, positions)
    distance.diagonal(dim1=1, dim2=2).fill_(torch.inf)
    senders = distance.topk(NEIGHBOURS, largest=False).indices + offsets(len(positions))
    receivers = torch.arange(len(positions) * AGENTS, device=DEVICE).repeat_interleave(NEIGHBOURS)
    return torch.stack([senders.flatten(), receivers])


def pyg_batch(graphs: int) -> Tensor:
    from torch_geometric.data import Batch, Data

    scene = Data(edge_index=all_pairs(), num_nodes=AGENTS)
    return Batch.from_data_list([scene] * graphs).edge_index


class Graph(nn.Module):
    """Its builder is `from_counts` or `from_positions`, by the type of its argument."""

    def __init__(self) -> None:
        super().__init__()
        self.out_proj = nn.Linear(4, 4)

    def from_counts(self, graphs: int) -> Tensor:
        return as_written_from_counts(graphs)

    def from_positions(self, positions: Tensor) -> Tensor:
        return as_written_from_positions(positions)

    def forward(self, orig: Tensor, given: Tensor | int) -> Tensor:
        edges = self.from_counts(given) if isinstance(given, int) else self.from_positions(given)
        nodes = orig.flatten(0, -2)
        inbox = torch.zeros_like(nodes).index_add(0, edges[1], nodes[edges[0]])
        return orig + self.out_proj(inbox).view_as(orig)


def repaired_graph(given: Tensor | int) -> Graph:
    graph = Graph().to(DEVICE)
    nn.ModuleDict({"future_graph": graph})
    graph(torch.randn(6, AGENTS, 4, device=DEVICE), given)
    return graph


def counts_table() -> None:
    from_counts = repaired_graph(6).from_counts
    heading("Edges from counts", "Graphs", "Ours", "Host's own", "Ours is", "PyG", "Ours is")
    for graphs in GRAPHS:
        ours, own = partial(from_counts, graphs), partial(as_written_from_counts, graphs)
        times = race({"ours": ours, "own": own}, 0.5)
        cells = [duration(median(times, "ours"))]
        if HAS_PYG and not QUICK:
            assert ours().equal(pyg_batch(graphs))
            times |= race({"pyg": partial(pyg_batch, graphs)}, 0.5, 3)
        for name in list(times)[1:]:
            cells += [
                duration(median(times, name)),
                speedup(median(times, name), median(times, "ours")),
            ]
        row(f"{graphs:,}", *cells)


def positions_table() -> None:
    from_positions = repaired_graph(torch.randn(6, AGENTS, 2, device=DEVICE)).from_positions
    heading("Edges from positions", "Graphs", "Ours", "Batched kNN by hand", "Ours is")
    for graphs in GRAPHS:
        positions = torch.randn(graphs, AGENTS, 2, device=DEVICE)
        runs = {"ours": partial(from_positions, positions), "hand": partial(batched_knn, positions)}
        assert runs["ours"]().equal(runs["hand"]())
        times = race(runs, 0.5)
        ours, hand = median(times, "ours"), median(times, "hand")
        row(f"{graphs:,}", duration(ours), duration(hand), speedup(hand, ours))


if __name__ == "__main__":
    counts_table()
    positions_table()
