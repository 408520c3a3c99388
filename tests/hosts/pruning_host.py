"""A model with every kind of prunable layer, and a reference that masks them in forward."""

import torch
from small_host import D, GraphLinear
from torch import nn


class OwnMask(GraphLinear):
    def __init__(self):
        super().__init__()
        self.register_buffer("edge_mask", torch.ones_like(self.weight))

    def effective(self):
        return super().effective() * self.edge_mask


class Mixed(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.encoder = nn.Linear(2, D)
        self.layers = nn.Sequential(GraphLinear(), nn.Tanh(), OwnMask())
        self.attention = nn.MultiheadAttention(D, 2, batch_first=True)
        self.first, self.tied = nn.Linear(D, D), nn.Linear(D, D)
        self.tied.weight = self.first.weight
        self.head = nn.Linear(D, 2)

    def forward(self, positions):
        x = self.layers(self.encoder(positions)).flatten(0, 1)
        x = x + self.attention(x, x, x)[0]
        return self.head(self.tied(torch.tanh(self.first(x)))).view_as(positions)


class Masked(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        weights = [(n, p) for n, p in model.named_parameters() if n.endswith("weight")]
        self.masks = {name: torch.ones_like(weight) for name, weight in weights}

    def prune(self, threshold=None, fraction=None):
        for name, mask in self.masks.items():
            layer = self.model.get_submodule(name.rpartition(".")[0])
            weight = (
                layer.effective()
                if isinstance(layer, GraphLinear)
                else self.model.get_parameter(name)
            )
            sizes = weight.abs().flatten().tolist()
            alive = sorted((size, i) for i, size in enumerate(sizes) if mask.view(-1)[i])
            count = int(len(alive) * fraction) if fraction else sum(s < threshold for s, _ in alive)
            mask.view(-1)[[i for _, i in alive[:count]]] = 0

    def forward(self, positions):
        weights = {name: self.model.get_parameter(name) * mask for name, mask in self.masks.items()}
        return torch.func.functional_call(self.model, weights, positions)
