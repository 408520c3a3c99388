"""Every rule and regrowth, written plainly on Python lists, with the masks applied in forward."""

import torch
from optional_libraries import PYG, find_import_error
from pruning_host import OwnMask
from torch import nn
from transformers.pytorch_utils import Conv1D

# The rules are still tested on the other kinds of layer where PyG is unavailable.
PygLinear = nn.Linear
if not find_import_error(PYG):
    from torch_geometric.nn import Linear as PygLinear


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_up_proj = nn.Parameter(torch.randn(2, 8, 8) / 3)
        self.down_proj = nn.Parameter(torch.randn(2, 8, 4) / 3)

    def forward(self, x):
        gate, up = torch.einsum("ni,eoi->eno", x, self.gate_up_proj).chunk(2, -1)
        return torch.einsum("eni,eoi->no", gate.sigmoid() * up, self.down_proj)


class EveryKind(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.encoder, self.head = nn.Linear(2, 8), nn.Linear(8, 2)
        self.conv, self.experts = nn.Conv1d(8, 8, 3, padding=1), Experts()
        self.gpt, self.pyg, self.graph = Conv1D(8, 8), PygLinear(8, 8), OwnMask()
        nn.init.normal_(self.gpt.weight, std=0.3)

    def forward(self, positions):
        x = self.conv(self.encoder(positions).flatten(0, 1).transpose(1, 2)).transpose(1, 2)
        x = x.flatten(0, 1)
        for layer in (self.experts, self.gpt, self.pyg, self.graph):
            x = x + layer(x).tanh()
        return self.head(x).view_as(positions)


# For each weight but the encoder's, the axis that runs over its inputs.
INPUT_AXES = {"head.weight": 1, "conv.weight": 1, "gpt.weight": 0, "pyg.weight": 1}
INPUT_AXES |= {"experts.gate_up_proj": 2, "experts.down_proj": 2, "graph.weight": 3}


class MaskedInForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = EveryKind()
        self.masks = {name: torch.ones_like(self.weight(name)) for name in INPUT_AXES}

    def weight(self, name):
        return self.model.get_parameter(name)

    def forward(self, positions):
        self.used = {name: self.weight(name) * mask for name, mask in self.masks.items()}
        for each in self.used.values():
            each.retain_grad()
        return torch.func.functional_call(self.model, self.used, positions)

    def sizes(self, name):
        return (self.model.graph.effective() if "graph" in name else self.weight(name)).abs()

    def edges(self, names, alive=True, score=None):
        """As (score, name, place), the lowest first."""
        return sorted(
            (value, name, place)
            for name in names
            for place, value in enumerate((score or self.sizes)(name).flatten().tolist())
            if self.masks[name].flatten()[place] == alive
        )

    def set(self, edges, alive):
        for _, name, place in edges:
            self.masks[name].view(-1)[place] = alive
            self.weight(name).data.view(-1)[place] = 0

    def prune(self, sparsity, together):
        for names in [list(self.masks)] if together else [[name] for name in self.masks]:
            total, alive = sum(self.masks[name].numel() for name in names), self.edges(names)
            self.set(alive[: len(alive) - (total - round(total * sparsity))], False)

    def keep_two_of_four(self):
        for name, axis in INPUT_AXES.items():
            places = torch.arange(self.masks[name].numel()).view_as(self.masks[name])
            sizes = self.sizes(name).flatten().tolist()
            for group in places.transpose(axis, -1).reshape(-1, 4).tolist():
                self.set([(0, name, n) for n in sorted(group, key=sizes.__getitem__)[:2]], False)

    def regrow(self, fraction):
        for name in self.masks:
            weakest = self.edges([name])
            wanted = self.edges([name], False, lambda each: -self.used[each].grad.abs())
            count = min(int(len(weakest) * fraction), len(wanted))
            self.set(weakest[:count], False), self.set(wanted[:count], True)
