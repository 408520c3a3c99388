"""How a host numbers its nodes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sra_patch.edges.arguments import Apart
from sra_patch.edges.scenes import Layout, Scenes


class Numbering(NamedTuple):
    """The order in which scenes, agents and the extra axes among the nodes are flattened."""

    order: tuple[str, ...]
    apart: Apart

    @property
    def layout(self) -> Layout:
        return (self.order,)

    def ids(self, scenes: Scenes) -> Tensor:
        return torch.arange(scenes.size_of(self.order), device="cpu")

    def crossing_share(
        self, edge_index: Tensor, scenes: Scenes, apart: Apart | None = None
    ) -> float:
        """The share of the edges that join two graphs, or name a node that there is not."""
        labels = scenes.labels(self.layout, self.apart if apart is None else apart)
        index = edge_index.cpu()
        source, target = labels[index.clamp(0, len(labels) - 1)]
        is_crossing = (source != target) | ((index < 0) | (index >= len(labels))).any(0)
        return int(is_crossing.sum()) / max(len(source), 1)

    def is_piled(self, edge_index: Tensor, scenes: Scenes, apart: Apart) -> bool:
        """Whether some graphs got the edges of others, as they do where an offset is missing."""
        reached = scenes.labels(self.layout, apart)[edge_index[1].cpu()].unique()
        has_repeats = len(distinct_edges(edge_index)) < edge_index.shape[1]
        return has_repeats and len(reached) < scenes.units(apart) and max(scenes.sizes) > 1


def numberings(scenes: Scenes, apart: Apart) -> list[Numbering]:
    """The usual ones, with those first that keep each graph's nodes together."""
    kept: Sequence[str] = ("b", "a", "n", *apart)
    orders = dict.fromkeys(
        tuple(name for name in order if name in kept) for order in scenes.orders()
    )
    return [
        Numbering(order, apart) for order in sorted(orders, key=lambda order: order[-1] not in "an")
    ]


def distinct_edges(edge_index: Tensor) -> Tensor:
    """One number for each distinct edge, in order."""
    return ((edge_index[0] << 32) + edge_index[1]).unique()
