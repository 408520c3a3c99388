"""Hosts that are put together from drawn parts, each with a reference that needs no layer."""

import itertools
from typing import NamedTuple

import torch
from hand_edit import nearest, pairs, ring
from torch import nn

D = 6
EQUAL_LAYOUTS = ("b k a", "b a k", "(b a) k", "(b a) k t", "(b k) a", "(b k a)", "padded")
HOLDERS = ("batch", "shuffled", "ptr", "seq_start_end", "sizes")
SINGLE_GRAPHS = {
    "pairs": lambda points: pairs(len(points)),
    "ring": lambda points: ring(len(points)),
    "nearest": lambda points: nearest(points, 2),
    "radius": lambda points: ((points[:, None] - points).norm(dim=-1) < 1.5).nonzero().T,
}
BUGS = (None, "no offset", "index offset", "previous size", "unpermuted", "one big graph")


class Drawn(NamedTuple):
    layout: str
    graph: str
    bug: str | None
    is_inline: bool
    # For each call: the scenes' sizes, and K.
    calls: list[tuple[list[int], int]]


def join(kind, bug, scenes):
    """The edges of scenes whose points follow one another, as a researcher might get them."""
    if bug == "one big graph":
        return SINGLE_GRAPHS[kind](torch.cat(scenes))
    sizes = [len(points) for points in scenes]
    offsets = {
        "no offset": [0] * len(sizes),
        "index offset": range(len(sizes)),
        "previous size": [0, *sizes],
    }.get(bug, [0, *itertools.accumulate(sizes)])
    graphs = [SINGLE_GRAPHS[kind](p) + offset for p, offset in zip(scenes, offsets, strict=False)]
    if bug == "unpermuted":
        return torch.cat([graph.flatten() for graph in graphs]).view(2, -1)
    return torch.cat(graphs, 1)


class DrawnGraph(nn.Module):
    def __init__(self, drawn):
        super().__init__()
        self.drawn = drawn
        self.message, self.out_proj = nn.Linear(2 * D, D), nn.Linear(D, D)

    def residual(self, nodes, edges):
        sent = torch.tanh(self.message(torch.cat([nodes[edges[0]], nodes[edges[1]]], -1)))
        return self.out_proj(torch.zeros_like(nodes).index_add(0, edges[1], sent))


class EqualGraph(DrawnGraph):
    def build(self, points):
        return join(self.drawn.graph, self.drawn.bug, list(points))

    def forward(self, x, points, num_agents, valid=None):
        layout = self.drawn.layout
        nodes = x.mean(2) if layout.endswith("t") else x
        nodes, points = (to_scenes(each, layout, num_agents) for each in (nodes, points))
        edges = self.build(points)
        if self.drawn.is_inline:  # a second look, which no repair of the builder reaches
            edges = torch.tensor(inline(self.drawn, list(points)), dtype=torch.long).view(2, -1)
        if valid is not None:
            present = valid.repeat_interleave(x.shape[1], 0).flatten()
            edges = edges[:, present[edges[0]]]
        res = self.residual(nodes.reshape(-1, D), edges).view_as(nodes)
        return x + from_scenes(res, layout, x.shape)


class RaggedGraph(DrawnGraph):
    def build(self, points, scenes):
        members = members_of(scenes, self.drawn.layout)
        edges = join(self.drawn.graph, self.drawn.bug, [points[rows] for rows in members])
        return torch.cat(members)[edges]

    def forward(self, x, points, scenes):
        edges = self.build(points, scenes)
        if self.drawn.is_inline:
            members = members_of(scenes, self.drawn.layout)
            listed = inline(self.drawn, [points[rows] for rows in members])
            edges = torch.cat(members)[torch.tensor(listed, dtype=torch.long).view(2, -1)]
        return x + self.residual(x, edges)


def inline(drawn, scenes):
    return join(drawn.graph, drawn.bug, scenes).tolist()


def to_scenes(tensor, layout, agents):
    """As `[B·K, A, features]`."""
    if layout.startswith(("b a", "(b a)")):
        tensor = tensor.reshape(-1, agents, *tensor.shape[-2:]).transpose(1, 2)
    return tensor.reshape(-1, agents, tensor.shape[-1])


def from_scenes(tensor, layout, shape):
    if not layout.startswith(("b a", "(b a)")):
        return tensor.reshape(shape)
    samples = shape[2] if layout == "b a k" else shape[1]
    tensor = tensor.reshape(-1, samples, *tensor.shape[1:]).transpose(1, 2)
    return tensor.reshape(*shape[:2], 1, D) if layout.endswith("t") else tensor.reshape(shape)


def members_of(scenes, form):
    if form in ("batch", "shuffled"):
        return [(scenes == scene).nonzero().flatten() for scene in scenes.unique()]
    ptr = [0, *itertools.accumulate(scenes)] if form == "sizes" else scenes.tolist()
    return [
        torch.arange(*ends)
        for ends in (ptr if form == "seq_start_end" else itertools.pairwise(ptr))
    ]


def make_call(drawn, sizes, samples):
    """The graph's arguments."""
    layout = drawn.layout
    if layout in HOLDERS:
        ptr = [0, *itertools.accumulate(sizes)]
        batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        scenes = {
            "batch": batch,
            "shuffled": batch[torch.randperm(len(batch))],
            "ptr": torch.tensor(ptr),
            "seq_start_end": torch.tensor(list(itertools.pairwise(ptr))),
            "sizes": sizes,
        }[layout]
        return torch.randn(len(batch), D, requires_grad=True), torch.randn(len(batch), 2), scenes
    b, k, a = len(sizes), samples, sizes[0]
    rows = {"b a k": (b, a, k), "(b k) a": (b * k, a), "(b k a)": (b * k * a,)}.get(
        layout, (b * a, k) if layout.startswith("(b a)") else (b, k, a)
    )
    x = torch.randn(*rows, *[5] * layout.endswith("t"), D, requires_grad=True)
    return x, torch.randn(*rows, 2), a, *[torch.rand(b, a) < 0.8] * (layout == "padded")


def scene_by_scene(graph, x, points, scenes, valid=None):
    """What each scene gets alone. It calls out_proj on no graph of the layer's."""
    layout, single = graph.drawn.layout, SINGLE_GRAPHS[graph.drawn.graph]
    if layout in HOLDERS:
        res = torch.zeros_like(x)
        for rows in members_of(scenes, layout):
            res = res.index_add(0, rows, graph.residual(x[rows], single(points[rows])))
        return x + res
    nodes = to_scenes(x.mean(2) if layout.endswith("t") else x, layout, scenes)
    edges = [single(each) for each in to_scenes(points, layout, scenes)]
    if valid is not None:
        edges = [
            e[:, v[e[0]]]
            for e, v in zip(edges, valid.repeat_interleave(x.shape[1], 0), strict=True)
        ]
    res = torch.stack([graph.residual(*each) for each in zip(nodes, edges, strict=True)])
    return x + from_scenes(res, layout, x.shape)
