"""Hosts that differ in how their scenes are laid out, some of them on PyG."""

import itertools

from devices import torch
from hand_edit import edited, fixed, nearest, pairs, union, unpermuted
from optional_libraries import PYG, find_import_error
from torch import nn
from zoo import D, Graph, host

if find_import_error(PYG):
    MessagePassing = nn.Module  # the hosts are still registered, so that their tests are skipped
else:
    from torch_geometric.data import Batch, Data, HeteroData
    from torch_geometric.nn import GATConv, GCNConv, MessagePassing

# By the number of agents: one scene first, then scenes that are equal by chance.
SIZES = {6: [6], 8: [4, 4], 24: [4, 3, 1, 9, 7], 16: [2, 7, 7]}
RAGGED = ((1, 1, 6), (1, 2, 4), (3, 2, 4), (2, 2, 4))
TIMES = 3


def sizes_of(x):
    return SIZES[x.shape[:3].numel()]


def starts_of(sizes):
    return [0, *itertools.accumulate(sizes)]


def batch_of(sizes):
    return torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))


def bounds_of(sizes):
    return torch.tensor(list(itertools.pairwise(starts_of(sizes))))


def within_scenes(build, points, batch):
    members = [(batch == scene).nonzero().flatten() for scene in batch.unique()]
    return torch.cat([rows[build(points[rows])] for rows in members], dim=1)


def within_reach(points):
    return ((points[:, None] - points).norm(dim=-1) < 1.5).nonzero().T


class RaggedGraph(Graph):
    scenes = staticmethod(batch_of)

    def forward(self, x, points, scenes):
        return x + edited(x, self.residual(x, self.connect(points, scenes)))

    @classmethod
    def use(cls, model, x, positions):
        scenes = cls.scenes(sizes_of(x))
        return model.future_graph(x.flatten(0, 2), positions.flatten(0, 2), scenes).view_as(x)


@host(batches=RAGGED)
class ForgetsBatch(RaggedGraph):
    """Ragged scenes by a batch vector, which a radius graph forgets; `num_agents` is unrelated"""

    def __init__(self):
        super().__init__()
        self.num_agents = 2

    def connect(self, points, batch):
        return within_scenes(within_reach, points, batch) if fixed() else within_reach(points)


@host(batches=RAGGED, route="forward")
class WithLanes(RaggedGraph):
    """Lanes with a batch vector of their own, whose edges to the agents forget the scenes"""

    def forward(self, x, batch, lanes, lane_batch):
        is_near = (x[:, None, :2] - lanes[:, :2]).norm(dim=-1) < 2
        if fixed():
            is_near &= batch[:, None] == lane_batch
        agents, heard = is_near.nonzero().T
        edges = (batch[:, None] == batch).nonzero().T
        return x + edited(x, self.residual(x.index_add(0, agents, lanes[heard]), edges))

    @staticmethod
    def use(model, x, positions):
        sizes = sizes_of(x)
        lane_batch = batch_of([size % 3 + 9 for size in sizes])
        lanes = torch.randn(len(lane_batch), D)
        return model.future_graph(x.flatten(0, 2), batch_of(sizes), lanes, lane_batch).view_as(x)


@host(batches=RAGGED, route="as written")
class LooksUpItsScene(RaggedGraph):
    """A right graph that looks up, by the batch vector, a context that was set on the module"""

    def forward(self, x, points, batch):
        edges = (batch[:, None] == batch).nonzero().T
        return x + edited(x, self.residual(x + self.context[batch], edges))

    @classmethod
    def use(cls, model, x, positions):
        model.future_graph.context = torch.randn(len(sizes_of(x)), D)
        return super().use(model, x, positions)


@host(batches=RAGGED, library=PYG)
class Heterogeneous(ForgetsBatch):
    """A batch of PyG's `HeteroData`, with agents and lanes"""

    def forward(self, x, data):
        return super().forward(x, data["agent"].pos, data["agent"].batch)

    @staticmethod
    def use(model, x, positions):
        scenes = [
            HeteroData(agent={"pos": each}, lane={"pos": each.repeat(3, 1)})
            for each in positions.flatten(0, 2).split(sizes_of(x))
        ]
        data = Batch.from_data_list(scenes).to(x.device)
        return model.future_graph(x.flatten(0, 2), data).view_as(x)


@host(batches=RAGGED)
class OutOfOrder(RaggedGraph):
    """A batch vector that is out of order, and nearest neighbours over all scenes"""

    @staticmethod
    def scenes(sizes):
        shuffle = torch.randperm(sum(sizes), generator=torch.Generator().manual_seed(0))
        return batch_of(sizes)[shuffle]

    def connect(self, points, batch):
        if fixed():
            return within_scenes(lambda scene: nearest(scene, 2), points, batch)
        return nearest(points, 2)


@host(batches=RAGGED)
class PreviousSize(RaggedGraph):
    """A list of sizes; the offset is the previous size, not the running sum"""

    scenes = staticmethod(list)

    def connect(self, points, sizes):
        offsets = starts_of(sizes) if fixed() else [0, *sizes]
        return torch.cat([pairs(n) + offset for n, offset in zip(sizes, offsets, strict=False)], 1)


@host(batches=RAGGED)
class SceneIndex(RaggedGraph):
    """`seq_start_end`; the offset is the scene's index"""

    scenes = staticmethod(bounds_of)

    def connect(self, points, seq_start_end):
        scenes = enumerate(seq_start_end.tolist())
        return torch.cat([pairs(b - a) + (a if fixed() else i) for i, (a, b) in scenes], dim=1)


@host(batches=RAGGED)
class RaggedNoOffset(RaggedGraph):
    """A `ptr`; there is no offset at all"""

    @staticmethod
    def scenes(sizes):
        return torch.tensor(starts_of(sizes))

    def connect(self, points, ptr):
        scenes = itertools.pairwise(ptr.tolist())
        return torch.cat([nearest(points[a:b], 2) + a * fixed() for a, b in scenes], dim=1)


@host(batches=RAGGED, route="forward")
class RaggedInline(RaggedGraph):
    """Ragged scenes, and a radius graph inside `forward`"""

    def forward(self, x, points, batch):
        adjacent = (points[:, None] - points).norm(dim=-1) < 1.5
        if fixed():
            adjacent &= batch[:, None] == batch
        return x + edited(x, self.residual(x, adjacent.nonzero().T))


@host(batches=RAGGED, route="as written")
class RaggedRight(RaggedGraph):
    """Ragged scenes, and a right builder"""

    def connect(self, points, batch):
        return within_scenes(within_reach, points, batch)


@host()
class AgentsBeforeSamples(Graph):
    """`[B, A, K, D]`, with a padding mask"""

    def connect(self, points, valid):
        if fixed():
            scenes = zip(points, valid, strict=True)
            return union([(v & v[:, None]).nonzero().T for _, v in scenes], points.shape[1])
        return (valid.flatten() & valid.flatten()[:, None]).nonzero().T

    def forward(self, x, points, valid):
        _, A, K, _ = x.shape
        valid = valid.repeat_interleave(K, 0)
        edges = self.connect(points.transpose(1, 2).reshape(-1, A, 2), valid)
        return x + edited(x, self.residual(x.transpose(1, 2), edges).transpose(1, 2))

    @staticmethod
    def use(model, x, positions):
        valid = positions[:, 0, :, 0] > -1
        return model.future_graph(x.transpose(1, 2), positions.transpose(1, 2), valid).transpose(
            1, 2
        )


@host(stops="Set SRA_SCENES='(b a=2) k d' or SRA_SCENES=", batches=((2, 2, 4),))
class TwoReadings(Graph):
    """`[S, A, D]` and a `num_agents` that divides S, with neighbours over all of it"""

    def forward(self, x, points, num_agents):
        return x + self.residual(x, nearest(points.reshape(-1, 2), 2))

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x.flatten(0, 1), positions.flatten(0, 1), 2).view_as(x)


class Messages(MessagePassing):
    def __init__(self):
        super().__init__(aggr="mean", node_dim=0)
        self.mix = nn.Linear(2 * D, D)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return torch.tanh(self.mix(torch.cat([x_i, x_j], dim=-1)))


class PygGraph(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.gate, self.out_proj = Messages(), nn.Linear(D, 1), nn.Linear(D, D)

    def add(self, x, messages):
        return x + edited(x, torch.sigmoid(self.gate(x)) * self.out_proj(messages))


def over_time(x):
    return torch.stack([x.roll(step, -1) for step in range(TIMES)], dim=-2)


@host(batches=((3, 2, 4), (2, 2, 4), (1, 2, 4)), library=PYG)
class LedLayout(PygGraph):
    """As LED: `[B·A, K, T, D]`, a PyG layer, and edges that are tiled without a permute"""

    def __init__(self):
        super().__init__()
        self.num_agents = 4

    def connect(self, graphs):
        single = pairs(self.num_agents)
        if fixed():
            return union([single] * graphs, self.num_agents)
        return unpermuted(single, graphs, self.num_agents)

    def forward(self, x):
        samples = x.shape[1]
        nodes = x.mean(2).view(-1, self.num_agents, samples, D).transpose(1, 2)
        messages = self.layer(nodes.reshape(-1, D), self.connect(len(nodes) * samples))
        messages = messages.view_as(nodes).transpose(1, 2).reshape(-1, samples, 1, D)
        return self.add(x, messages)

    @staticmethod
    def use(model, x, positions):
        out = model.future_graph(over_time(x.transpose(1, 2).flatten(0, 1))).mean(2)
        return out.view(len(x), x.shape[2], x.shape[1], D).transpose(1, 2)


@host(batches=RAGGED, library=PYG)
class MidLayout(PygGraph):
    """As MID on ETH/UCY: `[N, T, D]`, `seq_start_end`, a diffusion step and a GRU over time"""

    def __init__(self):
        super().__init__()
        self.history = nn.GRU(D, D, batch_first=True)

    def connect(self, points, seq_start_end):
        if fixed():
            return torch.cat([nearest(points[a:b], 2) + a for a, b in seq_start_end.tolist()], 1)
        return nearest(points, 2)

    def forward(self, x, step, points, seq_start_end):
        nodes = self.history(x * (1 + step[:, None, None] / 10))[0]
        return self.add(x, self.layer(nodes, self.connect(points, seq_start_end)))

    @staticmethod
    def use(model, x, positions):
        flat, points = over_time(x.flatten(0, 2)), positions.flatten(0, 2)
        step = torch.randint(3, (len(flat),))
        return model.future_graph(flat, step, points, bounds_of(sizes_of(x))).mean(1).view_as(x)


@host(batches=RAGGED, library=PYG)
class PygBatch(PygGraph):
    """A PyG `Batch` as the only argument, graph attention, and neighbours over all scenes"""

    def __init__(self):
        super().__init__()
        self.layer = GATConv(D, D // 2, heads=2)

    def connect(self, pos, batch):
        return within_scenes(lambda p: nearest(p, 2), pos, batch) if fixed() else nearest(pos, 2)

    def forward(self, data):
        return self.add(data.x, self.layer(data.x, self.connect(data.pos, data.batch)))

    @staticmethod
    def use(model, x, positions):
        parts = (each.flatten(0, 2).split(sizes_of(x)) for each in (x, positions))
        scenes = [Data(x=a, pos=b, edge_index=pairs(len(a))) for a, b in zip(*parts, strict=True)]
        return model.future_graph(Batch.from_data_list(scenes).to(x.device)).view_as(x)


@host(batches=RAGGED, route="as written", library=PYG)
class PygCollated(PygBatch):
    """A PyG `Batch` that brings its own, right edges"""

    def forward(self, data):
        return self.add(data.x, self.layer(data.x, data.edge_index))


@host(library=PYG)
class AttentionAfterConvolution(PygGraph):
    """A PyG convolution without a root term, then attention over K"""

    def __init__(self):
        super().__init__()
        self.layer, self.attention = GCNConv(D, D), nn.MultiheadAttention(D, 2)

    def connect(self, graphs, agents):
        return (
            union([pairs(agents)] * graphs, agents) if fixed() else pairs(agents).repeat(1, graphs)
        )

    def forward(self, x):
        messages = self.layer(x.reshape(-1, D), self.connect(x.shape[0] * x.shape[1], x.shape[2]))
        samples = messages.view_as(x).transpose(0, 1).flatten(1, 2)
        mixed = self.attention(samples, samples, samples)[0]
        return self.add(x, mixed.unflatten(1, (len(x), -1)).transpose(0, 1))

    use = staticmethod(Graph.use)


@host(batches=((1, 1, 4), (3, 2, 4), (1, 1, 4)), library=PYG)
class EdgesAtEachTime(LedLayout):
    """LED's layout with a graph for each time, then a running sum over time; one scene first"""

    def forward(self, x):
        nodes = x.view(-1, self.num_agents, *x.shape[1:]).movedim(1, 3)
        messages = self.layer(nodes.reshape(-1, D), self.connect(nodes.shape[:3].numel()))
        return self.add(x, messages.view_as(nodes).cumsum(2).movedim(3, 1).reshape(x.shape))


@host(route="forward", library=PYG)
class SparseAdjacency(PygGraph):
    """A sparse adjacency matrix that `forward` tiles without a permute"""

    def forward(self, x):
        nodes, agents = x.reshape(-1, D), x.shape[2]
        edges = pairs(agents) + torch.arange(0, len(nodes), agents)[:, None, None]
        edges = (edges.transpose(0, 1) if fixed() else edges).reshape(2, -1)
        adjacency = torch.sparse_coo_tensor(edges, torch.ones(edges.shape[1]), (len(nodes),) * 2)
        return self.add(x, torch.sparse.mm(adjacency, nodes).view_as(x))

    use = staticmethod(Graph.use)
