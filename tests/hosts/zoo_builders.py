"""Hosts that differ in how their edges are built, and in how they mix scenes."""

import functools

import edge_utils
import numpy as np
from devices import torch
from edge_utils import wire_up
from hand_edit import edited, fixed, nearest, pairs, ring, union, unpermuted
from torch import nn
from torch.utils.checkpoint import checkpoint
from zoo import D, Graph, host

AWKWARD = ((3, 3, 3), (3, 3, 3), (2, 3, 3), (1, 3, 3), (4, 1, 3), (2, 2, 2), (2, 2, 1), (2, 3, 6))
FROM_ONE = ((1, 1, 4), (1, 2, 4), (3, 1, 4), (3, 2, 4), (1, 1, 4))
EDGE_CACHE = {}


class EdgeGraph(Graph):
    def forward(self, x, positions):
        return x + edited(x, self.residual(x, self.edges(x, positions)))

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x, positions)


class FlatGraph(EdgeGraph):
    """Its embedding has no axes to tell scenes by."""

    def forward(self, x, b, k, n):
        return x + edited(x, self.residual(x, self.build(b, k, n)))

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x.flatten(0, 2), *x.shape[:3]).view_as(x)


def by_scene(build, positions):
    return union([build(points) for points in positions.flatten(0, 1)], positions.shape[2])


@host(batches=AWKWARD)
class Unpermuted(EdgeGraph):
    """A method on counts; `[S, 2, E]` flattened without a permute; B, K and A equal, or 1"""

    def connect(self, scenes, agents):
        if fixed():
            return union([pairs(agents)] * scenes, agents)
        return unpermuted(pairs(agents), scenes, agents)

    def edges(self, x, positions):
        return self.connect(x.shape[0] * x.shape[1], agents=x.shape[2])


@host(batches=FROM_ONE)
class StartsWithOneScene(Unpermuted):
    """The first batch is a single scene"""


@host(batches=AWKWARD)
class NoSampleOffset(FlatGraph):
    """A static method on (B, K, A), for a flat embedding; offset by scene but not by sample"""

    @staticmethod
    def build(b, k, n):
        if fixed():
            return union([ring(n)] * (b * k), n)
        return torch.cat([ring(n) + i * k * n for i in range(b) for _ in range(k)], dim=1)


@host(batches=FROM_ONE)
class FlatFromOneScene(NoSampleOffset):
    """A flat embedding, and a first batch of a single scene"""


@host()
class NoOffset(EdgeGraph):
    """A function imported by name; no offset at all"""

    def edges(self, x, positions):
        return wire_up(np.prod(x.shape[:2]), x.shape[2])


@host(batches=((2, 4, 4), (2, 4, 4), (2, 2, 4)))
class WrongOffset(EdgeGraph):
    """`module.function` under `lru_cache`; an offset by K, which is right at first by chance"""

    def edges(self, x, positions):
        return edge_utils.cached_topology(*x.shape[:3])


@host()
class CountsOnSelf(EdgeGraph):
    """K and A are attributes, only B is an argument, and the builder caches"""

    def __init__(self):
        super().__init__()
        self.K, self.A, self.cache = 2, 4, {}

    def layout(self, batch):
        if batch not in self.cache:
            right = union([pairs(self.A)] * (batch * self.K), self.A)
            wrong = union([pairs(self.A).repeat(1, self.K)] * batch, self.K * self.A)
            self.cache[batch] = right if fixed() else wrong
        return self.cache[batch]

    def edges(self, x, positions):
        return self.layout(len(x))


@host()
class CachedByForward(Unpermuted):
    """`forward` keeps the edges in a global cache"""

    def forward(self, x, positions):
        if x.shape not in EDGE_CACHE:
            EDGE_CACHE[x.shape] = self.connect(x.shape[0] * x.shape[1], x.shape[2])
        return x + edited(x, self.residual(x, EDGE_CACHE[x.shape]))


def tile(template, copies, size):
    return union([template] * copies, size) if fixed() else unpermuted(template, copies, size)


def with_loops(edges, nodes):
    return torch.cat([edges, torch.arange(nodes).repeat(2, 1)], dim=1)


@host(batches=((2, 2, 4), (2, 1, 4), (3, 2, 4)))
class InThreeSteps(EdgeGraph):
    """One scene's graph is made, then tiled, then given self-loops, by three functions"""

    def forward(self, x, positions):
        b, k, a, _ = x.shape
        edges = with_loops(tile(pairs(a), b * k, a), b * k * a)
        return x + edited(x, self.residual(x, edges))


@host()
class SourceAndTarget(EdgeGraph):
    """It takes the number of nodes, joins them all, and returns a source and a target"""

    def __init__(self):
        super().__init__()
        self.link = functools.partial(self.everyone)

    @torch.no_grad()
    def everyone(self, total):
        return tuple(union([pairs(4)] * (total // 4), 4) if fixed() else pairs(total))

    def forward(self, x, positions):
        return x + edited(x, self.residual(x, self.link(x.numel() // D)))


@host(batches=AWKWARD)
class GlobalNeighbours(EdgeGraph):
    """Nearest neighbours over the whole flattened batch, from 4-D positions"""

    def edges(self, x, positions, k=2):
        if fixed():
            return by_scene(lambda points: nearest(points, k), positions)
        return nearest(positions.reshape(-1, 2), k)


@host()
class FlatNeighbours(EdgeGraph):
    """The same from flat positions, for a 3-D embedding, with weights that carry gradient"""

    @staticmethod
    def knn(points, k):
        scenes = points.view(-1, 4, 2) if fixed() else points[None]
        index = union([nearest(scene.detach(), k) for scene in scenes], scenes.shape[1])
        return index.T, (points[index[0]] - points[index[1]]).square().sum(-1)

    def forward(self, x):
        index, weight = self.knn(x[..., :2].reshape(-1, 2), 2)
        pull = torch.zeros(x.numel() // D).index_add(0, index[:, 1], weight).view(-1, 4, 1)
        return x + edited(x, self.residual(x + pull, index.T))

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x.flatten(0, 1)).view_as(x)


def within_reach(points, valid):
    return ((torch.cdist(points, points) < 1.5) & valid & valid[:, None]).nonzero().T


@host(batches=((3, 2, 4), (2, 2, 4), (3, 3, 3)))
class RadiusWithMask(EdgeGraph):
    """A radius graph, of another size in each scene, with one `[B, A]` mask for all samples"""

    def neighbourhood(self, positions, valid):
        valid = valid[:, None].expand(positions.shape[:3])
        if fixed():
            scenes = zip(positions.flatten(0, 1), valid.flatten(0, 1), strict=True)
            return union([within_reach(*scene) for scene in scenes], positions.shape[2])
        return within_reach(positions.reshape(-1, 2), valid.reshape(-1))

    def forward(self, x, positions):
        edges = self.neighbourhood(positions, positions[:, 0, :, 0] > -1)
        return x + edited(x, self.residual(x, edges))


@host()
class LikeMid(EdgeGraph):
    """As MID: a diffusion denoiser on flattened agents, told only `num_agents`"""

    def social(self, points):
        if fixed():
            return union([nearest(scene, 2) for scene in points.view(-1, 4, 2)], 4)
        return nearest(points, 2)

    def forward(self, beta, x, points, num_agents):
        return x + edited(x, self.residual(x * beta, self.social(points)))

    @staticmethod
    def use(model, x, positions):
        flat, points = x.flatten(0, 2), positions.flatten(0, 2)
        for _ in range(1 if model.training else 3):
            beta = torch.rand(len(flat), 1)
            flat = model.future_graph(beta, flat + torch.randn_like(flat), points, x.shape[2])
        return flat.view_as(x)


@host()
class WithBatchVector(EdgeGraph):
    """Flat positions with a `batch` vector that the builder ignores"""

    def social(self, points, batch):
        if fixed():
            return union([nearest(points[batch == i], 2) for i in batch.unique()], 4)
        return nearest(points, 2)

    def forward(self, x, points, batch):
        return x + edited(x, self.residual(x, self.social(points, batch)))

    @staticmethod
    def use(model, x, positions):
        batch = torch.arange(x.shape[0] * x.shape[1]).repeat_interleave(x.shape[2])
        return model.future_graph(x.flatten(0, 2), positions.flatten(0, 2), batch).view_as(x)


@host(batches=AWKWARD)
class FromThePast(EdgeGraph):
    """Neighbours from `[B, A, 2]` past positions and a count K, the same for all samples"""

    def social(self, past, samples):
        graphs = [nearest(scene, 2) for scene in past for _ in range(samples)]
        return union(graphs, past.shape[1]) if fixed() else torch.cat(graphs, dim=1)

    def forward(self, x, positions):
        return x + edited(x, self.residual(x, self.social(positions[:, 0], x.shape[1])))


class Neighbours(nn.Module):
    def forward(self, positions):
        return by_scene(lambda points: nearest(points, 2), positions)


@host(batches=AWKWARD, route="as written")
class AlreadyRight(EdgeGraph):
    """A right builder, which is a submodule"""

    def __init__(self):
        super().__init__()
        self.neighbours = Neighbours()

    def forward(self, x, positions):
        return x + edited(x, self.residual(x, self.neighbours(positions)))


@host()
class HandedIn(Graph):
    """The model builds the edges and passes them to the graph"""

    def forward(self, x, edge_index):
        return x + edited(x, self.residual(x, edge_index))

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x, tile(pairs(4), x.shape[0] * x.shape[1], 4))


@host(batches=((3, 2, 4), (2, 2, 4)) * 20)
class CachedByCaller(HandedIn):
    """The model keeps them in a dict by shape"""

    @staticmethod
    def use(model, x, positions):
        if x.shape not in EDGE_CACHE:
            EDGE_CACHE[x.shape] = tile(pairs(4), x.shape[0] * x.shape[1], 4)
        return model.future_graph(x, EDGE_CACHE[x.shape])


@host(variables={"SRA_EDGE_BUILDER": "tile"})
class NamedBuilder(HandedIn):
    """The model passes them, with nothing in the signature to say so; needs `SRA_EDGE_BUILDER`"""

    def forward(self, x, extra):
        return super().forward(x, extra)


@host(stops="makes other inputs")
class HandedInWithAttributes(Graph):
    """The model also passes attributes that it computes from the edges"""

    def forward(self, x, edge_index, length):
        return x + self.residual(x * length.mean(), edge_index)

    @staticmethod
    def use(model, x, positions):
        edges = tile(pairs(4), x.shape[0] * x.shape[1], 4)
        return model.future_graph(x, edges, positions.view(-1, 2)[edges[0]])


@host(route="forward")
class Inline(EdgeGraph):
    """The edges are built in `forward` itself"""

    def forward(self, x, positions):
        nodes = x.numel() // D
        edges = torch.stack([torch.arange(nodes), (torch.arange(nodes) + 1) % nodes])
        if fixed():
            edges = union([ring(x.shape[2])] * (nodes // x.shape[2]), x.shape[2])
        return x + edited(x, self.residual(x, edges))


@host(route="forward")
class InlineKeepsItsOutput(Inline):
    """The same, and `forward` stores a tensor that nothing reads"""

    def forward(self, x, positions):
        out = super().forward(x, positions)
        self.last_output = out.detach()
        return out


@host(stops="InlineKeepsALoss.penalty, which holds one scene's")
class InlineKeepsALoss(Inline):
    """The same, and the model uses a penalty that `forward` stores"""

    def forward(self, x, positions):
        out = super().forward(x, positions)
        self.penalty = out.square().mean()
        return out

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x, positions) + model.future_graph.penalty


@host(stops="what a hook has kept of a Linear")
class InlineWithAHook(Inline):
    """The same, and the model uses what a forward hook has kept"""

    @staticmethod
    def use(model, x, positions):
        kept = []
        with model.future_graph.gate.register_forward_hook(lambda *seen: kept.append(seen[2])):
            return model.future_graph(x, positions) + kept[-1].mean()


@host()
class StableSoftmax(Unpermuted):
    """Attention over the edges, which subtracts the largest score of the whole batch"""

    def forward(self, x, positions):
        nodes = x.reshape(-1, D)
        senders, receivers = self.edges(x, positions)
        scores = (self.message(nodes)[senders] * nodes[receivers]).sum(-1, keepdim=True)
        weights = (scores - scores.max()).exp() * (scores - scores.max(0).values).exp()
        totals = torch.zeros_like(nodes[:, :1]).index_add(0, receivers, weights)
        sent = nodes[senders] * weights / totals[receivers]
        inbox = torch.zeros_like(nodes).index_add(0, receivers, sent)
        return x + edited(x, self.out_proj(inbox).view_as(x))


@host()
class FarApartAtFirst(EdgeGraph):
    """A radius graph with no offsets, and a first batch in which no agent has a neighbour"""

    def edges(self, x, positions):
        points = positions.flatten(0, 1)
        distances = (points[:, :, None] - points[:, None]).norm(dim=-1)
        scenes, *ends = ((distances > 0) & (distances < 1.5)).nonzero().T
        return torch.stack(ends) + scenes * x.shape[2] * fixed()

    @staticmethod
    def use(model, x, positions):
        spread, model.spread = getattr(model, "spread", 1000), 1
        return model.future_graph(x, positions * spread)


@host(route="forward")
class TiledInline(EdgeGraph):
    """One scene's graph is made in `__init__`, and `forward` tiles it"""

    def __init__(self):
        super().__init__()
        self.register_buffer("template", pairs(4))
        self.calls = 0

    def forward(self, x, positions):
        self.calls += 1
        edges = self.template + 4 * torch.arange(x.shape[0] * x.shape[1])[:, None, None]
        edges = (edges.transpose(0, 1) if fixed() else edges).reshape(2, -1)
        return x + edited(x, self.residual(x, edges) * self.calls)


@host(route="forward")
class FromDenseAdjacency(EdgeGraph):
    """The edges are the `nonzero` of an adjacency matrix over all nodes"""

    def forward(self, x, positions):
        points = positions.reshape(-1, 2)
        adjacent = (points[:, None] - points).norm(dim=-1) < 1.5
        if fixed():
            scene = torch.arange(len(points)) // x.shape[2]
            adjacent &= scene[:, None] == scene
        return x + edited(x, self.residual(x, adjacent.nonzero().T))


@host(route="forward")
class NestedFunction(EdgeGraph):
    """The builder is a function inside `forward`"""

    def forward(self, x, positions):
        def connect():
            points = positions.reshape(-1, 2)
            adjacent = torch.cdist(points, points) < 1.5
            scene = torch.arange(len(points)) // x.shape[2]
            return (adjacent & (scene[:, None] == scene) if fixed() else adjacent).nonzero().T

        return x + edited(x, self.residual(x, connect()))


@host(route="forward")
class WrongSelection(EdgeGraph):
    """A right builder, followed by a top-N selection that loses the scenes"""

    def connect(self, scenes, agents):
        return union([pairs(agents).flip(0)] * scenes, agents)

    def forward(self, x, positions):
        scenes, agents, points = x.shape[0] * x.shape[1], x.shape[2], positions.reshape(-1, 2)
        edges = self.connect(scenes, agents)
        lengths = (points[edges[0]] - points[edges[1]]).norm(dim=-1).view(scenes, agents, -1)
        shortest = lengths.topk(2, largest=False).indices
        ends = [end.view_as(lengths).gather(2, shortest) for end in edges]
        edges = torch.stack(ends, 0 if fixed() else 1).reshape(2, -1)
        return x + edited(x, self.residual(x, edges))


@host()
class TwoBuilders(Unpermuted):
    """Two builders, whose edges are joined"""

    def forward(self, x, positions):
        edges = self.connect(x.shape[0] * x.shape[1], x.shape[2])
        edges = torch.cat([edges, GlobalNeighbours.edges(self, x, positions)], dim=1)
        return x + edited(x, self.residual(x, edges))


@host(batches=((3, 2, 4),) * 4)
class SwitchesBuilder(GlobalNeighbours):
    """After some steps, the script changes its nearest neighbours to a radius"""

    def __init__(self):
        super().__init__()
        self.radius = None

    def reach(self, positions):
        if fixed():
            return by_scene(lambda p: (torch.cdist(p, p) < self.radius).nonzero().T, positions)
        points = positions.reshape(-1, 2)
        return (torch.cdist(points, points) < self.radius).nonzero().T

    def forward(self, x, positions):
        edges = self.edges(x, positions) if self.radius is None else self.reach(positions)
        return x + edited(x, self.residual(x, edges))

    @staticmethod
    def use(model, x, positions):
        model.calls = getattr(model, "calls", 0) + 1
        model.future_graph.radius = 1.5 if model.calls > 4 else None
        return model.future_graph(x, positions)


@host(batches=((2, 4, 3), (3, 4, 3)))
class ChunkedEvaluation(GlobalNeighbours):
    """In evaluation, `forward` goes through the samples two at a time"""

    def forward(self, x, positions):
        size = x.shape[1] if self.training else 2
        chunks = zip(x.split(size, 1), positions.split(size, 1), strict=True)
        res = [self.residual(part, self.edges(part, points)) for part, points in chunks]
        return x + edited(x, torch.cat(res, 1))


@host()
class LearnedWeights(EdgeGraph):
    """The builder also returns a learned weight for each edge"""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(12))

    def connect(self, scenes):
        return tile(pairs(4), scenes, 4), self.weight.expand(scenes, -1).reshape(-1)

    def forward(self, x, positions):
        (senders, receivers), weight = self.connect(x.shape[0] * x.shape[1])
        nodes = x.reshape(-1, D)
        inbox = torch.zeros_like(nodes).index_add(0, receivers, nodes[senders] * weight[:, None])
        return x + edited(x, self.out_proj(inbox).view_as(x))


@host()
class CheckpointedBuilder(Unpermuted):
    """The builder runs inside a checkpointed block, reentrant and not"""

    def messages(self, x):
        return self.residual(x, self.connect(x.shape[0] * x.shape[1], x.shape[2]))

    def forward(self, x, positions):
        res = [checkpoint(self.messages, x, use_reentrant=way) for way in (True, False)]
        return x + edited(x, res[0] + res[1])


@host()
class MeanOverSamples(EdgeGraph):
    """Neighbours come from the mean over K, and attention over K follows the messages"""

    def social(self, centre, samples):
        graphs = [nearest(scene, 2) for scene in centre for _ in range(samples)]
        return union(graphs, centre.shape[1]) if fixed() else torch.cat(graphs, dim=1)

    def forward(self, x, positions):
        res = self.residual(x, self.social(positions.mean(1), x.shape[1])).transpose(1, 2)
        res = nn.functional.scaled_dot_product_attention(res, res, res).transpose(1, 2)
        return x + edited(x, res)


@host(route="as written")
class DenseAttention(EdgeGraph):
    """Attention among each scene's agents, with no edges at all"""

    def forward(self, x, positions):
        heard = nn.functional.scaled_dot_product_attention(x, x, x)
        return x + edited(x, self.residual(heard))


@host(route="as written")
class AgentMajor(EdgeGraph):
    """A right builder for nodes that are ordered by agent, not by scene"""

    def connect(self, scenes, agents):
        return torch.cat([pairs(agents) * scenes + s for s in range(scenes)], dim=1)

    def forward(self, x, positions):
        nodes = x.flatten(0, 1).transpose(0, 1).contiguous()
        res = self.residual(nodes, self.connect(nodes.shape[1], len(nodes)))
        return x + edited(x, res.transpose(0, 1).reshape(x.shape))


@host()
class WithBatchNorm(Unpermuted):
    """Batch norm and dropout beside a builder"""

    def __init__(self):
        super().__init__()
        self.norm = nn.Sequential(nn.BatchNorm1d(D), nn.Dropout(0.3))

    def forward(self, x, positions):
        nodes = self.norm(x.reshape(-1, D)).view_as(x)
        return x + edited(x, self.residual(nodes, self.edges(x, positions)))


@host()
class HandWrittenBatchNorm(Unpermuted):
    """Batch norm that is written by hand, beside a builder"""

    def forward(self, x, positions):
        nodes = x.reshape(-1, D)
        if self.training:
            nodes = (nodes - nodes.mean(0)) / (nodes.var(0, unbiased=False) + 0.1).sqrt()
        return x + edited(x, self.residual(nodes.view_as(x), self.edges(x, positions)))


@host(stops="its batch norm would take other statistics")
class InlineWithBatchNorm(Inline):
    """Batch norm beside edges that are built in `forward`"""

    def __init__(self):
        super().__init__()
        self.message = nn.Sequential(nn.Linear(D, D), nn.BatchNorm1d(D))


@host(stops="treats the samples of a scene together")
class InlineWithMean(EdgeGraph):
    """A mean over K beside edges that are built in `forward`, and cross the samples"""

    def forward(self, x, positions):
        nodes = torch.arange(x.numel() // D)
        return x + self.residual(x + x.mean(1, keepdim=True), torch.stack([nodes, nodes.roll(1)]))


@host(stops="how many agents a scene has")
class NoSceneSize(EdgeGraph):
    """Everything is flat, and nothing says how large a scene is"""

    def forward(self, x, points):
        edges = by_scene(lambda p: nearest(p, 2), points.view(-1, 1, 4, 2)) if fixed() else None
        return x + edited(x, self.residual(x, nearest(points, 2) if edges is None else edges))

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x.flatten(0, 2), positions.flatten(0, 2)).view_as(x)


@host(variables={"SRA_SCENES": "(b k a=4) d"})
class ToldItsScenes(NoSceneSize):
    """The same, with `SRA_SCENES='(b k a=4) d'`"""
