"""Edges among the graph's arguments, cut down to some scenes."""

from typing import Any, NamedTuple

import torch

from sra_patch import nested
from sra_patch.edges.arguments import Apart
from sra_patch.edges.edge_format import EdgeFormat
from sra_patch.edges.nodes import Numbering
from sra_patch.edges.scenes import Scenes, Selection


class Subgraph(NamedTuple):
    """Keeps the edges within each chosen graph, and their attributes."""

    # Its paths lead into the graph's inputs.
    edges: EdgeFormat
    numbering: Numbering
    # The extra axes that none of the edges cross.
    apart: Apart

    def take(self, values: Any, scenes: Scenes, selection: Selection) -> Any:
        tensors, numbering = self.edges.tensors(values), self.numbering
        chosen = scenes.select(selection)
        index, ids = self.edges.edge_index(tensors).cpu(), numbering.ids(scenes)
        old_ids = scenes.take(ids, numbering.layout, selection)
        labels = chosen.labels(numbering.layout, self.apart)
        pieces = []
        for unit in range(chosen.units(self.apart)):
            new_ids = torch.full_like(ids, -1)
            new_ids[old_ids[labels == unit]] = (labels == unit).nonzero().flatten()
            kept = (new_ids[index] >= 0).all(0).nonzero().flatten()
            parts = [
                x.index_select(p.axis, kept.to(x.device))
                for x, p in zip(tensors, self.edges.parts, strict=True)
            ]
            pieces.append(
                [
                    new_ids[x.cpu().long()].to(x) if part.holds_node_ids else x
                    for x, part in zip(parts, self.edges.parts, strict=True)
                ]
            )
        for part, column in zip(self.edges.parts, zip(*pieces, strict=True), strict=True):
            values = nested.replace(values, part.path, torch.cat(column, part.axis))
        return values
