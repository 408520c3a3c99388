"""A trial call in which each node hears only itself, so that all other mixing shows."""

import collections
from typing import Any

import torch
from torch import Tensor

from sra_patch.edges.observation import EdgeUse, Line, Observation, host_line
from sra_patch.memory import address_of
from sra_patch.torch_compat import get_schema

# The operand and its axis over which each of these sums.
_CONTRACTIONS = {"mm": (0, -1), "bmm": (0, -1), "addmm": (1, -1), "baddbmm": (1, -1)}
_FROM_INPUT, _FROM_EMBEDDING = 1, 2


class SelfLoops(Observation):
    """Also measures, line by line, what is made from `followed` and what is summed over."""

    def __init__(self, embedding: Tensor, followed: list[Tensor]) -> None:
        super().__init__(steady=True)
        self._origins = dict.fromkeys(map(address_of, followed), _FROM_INPUT)
        self._origins[address_of(embedding)] = _FROM_EMBEDDING
        self.sizes: collections.Counter[tuple[Line, str]] = collections.Counter()
        self.contractions: dict[Line, set[int]] = collections.defaultdict(set)
        # For each number of nodes: a value for each node, from the features that it has sent.
        self._sent: dict[int, Tensor] = {}

    def run_along_edges(self, use: EdgeUse, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        nodes, count = use.nodes, use.size
        if use.is_sparse:
            self._note_sent(nodes, 0)
            return nodes.clone()
        if len(use.indices) != 1:
            return func(*args, **kwargs)
        [(axis, index)] = use.indices.items()
        if use.gathers:
            self._note_sent(nodes, axis)
            # Where no scatter follows, each node's neighbours are listed in its own order.
            rows = use.rows()
            own = torch.arange(rows.numel(), device=rows.device) * count // max(rows.numel(), 1)
            own = own.view(rows.shape).expand(index.shape).to(index.dtype)
            if isinstance(args[1], (list, tuple)):
                return func(nodes, [own if each is index else each for each in args[1]], **kwargs)
            return func(nodes, args[1], own, *args[3:], **kwargs)
        heard = torch.empty_like(nodes, memory_format=torch.contiguous_format)
        by_node = heard.movedim(axis, 0)
        sent = self._sent.get(count, torch.zeros(count)).to(nodes)
        features = torch.linspace(0.5, 1.5, by_node.shape[1:].numel()).to(nodes)
        by_node.copy_(((sent[:, None] + 2) * features).view(by_node.shape))
        return nodes.copy_(heard) if get_schema(func).is_mutable else heard

    def _note_sent(self, nodes: Tensor, axis: int) -> None:
        if self._origins.get(address_of(nodes)) == _FROM_EMBEDDING and nodes.numel():
            rows = nodes.movedim(axis, 0).reshape(nodes.shape[axis], -1).float().nan_to_num(0, 0, 0)
            weights = torch.linspace(-1, 2, rows.shape[1], device=rows.device)
            self._sent[len(rows)] = (rows @ weights / rows.shape[1] ** 0.5).tanh()

    def note(self, name: str, args: Any, made: list[Tensor]) -> None:
        operands = [x for arg in args for x in (arg if isinstance(arg, (list, tuple)) else [arg])]
        addresses = [address_of(x) for x in operands if isinstance(x, Tensor)]
        origin = max([self._origins.get(address, 0) for address in addresses], default=0)
        for tensor in made:
            self._origins[address_of(tensor)] = origin
            if origin and tensor.is_floating_point():
                self.sizes[host_line(), name] += tensor.numel()
        is_attention = "scaled_dot_product" in name
        operand, axis = (1, -2) if is_attention else _CONTRACTIONS.get(name, (None, 0))
        if operand is not None and args[operand].layout == torch.strided:
            self.contractions[host_line()].add(args[operand].shape[axis])
