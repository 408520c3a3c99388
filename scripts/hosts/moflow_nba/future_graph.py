"""The stand-in's future graph: agents hear from those whom they are predicted to be near."""

import torch
from torch import nn

KEY_FRAMES = 4  # moments of the predicted future that describe an edge
NEAR = 5.0  # metres; brings offsets between neighbours to about unit size


class FutureGraph(nn.Module):
    def __init__(self, width: int, message_width: int, top_n: int) -> None:
        super().__init__()
        self.top_n = top_n
        self.norm = nn.LayerNorm(width)
        self.sender = nn.Linear(width, message_width)
        self.receiver = nn.Linear(width, message_width)
        self.geometry = nn.Linear(2 * KEY_FRAMES, message_width, bias=False)
        self.gate = nn.Sequential(nn.Linear(width, width), nn.Sigmoid())
        self.out_proj = nn.Linear(message_width, width)

    def build_edge_index(self, future: torch.Tensor) -> torch.Tensor:
        """(sender, receiver) pairs [2, E] among the B*K*A nodes: each agent hears its nearest."""
        paths = future.flatten(0, 1).flatten(2)
        graphs, agents = paths.shape[:2]
        agent = torch.arange(agents, device=future.device)
        distance = torch.cdist(paths, paths).masked_fill(agent[:, None] == agent, torch.inf)
        senders = distance.topk(min(self.top_n, agents - 1), largest=False).indices
        receivers = agent[:, None].expand_as(senders)
        edges = torch.stack([senders.flatten(1), receivers.flatten(1)], dim=1)
        edges = edges + agents * torch.arange(graphs, device=future.device)[:, None, None]
        # The deliberate bug: [S, 2, E] needs its first two axes swapped before it is flattened.
        return edges.reshape(2, -1)

    def forward(
        self, orig: torch.Tensor, future: torch.Tensor, uncertainty: torch.Tensor
    ) -> torch.Tensor:
        """Add the neighbours' messages to the embedding `orig`, [B, K, A, D].

        `future` is [B, K, A, T, 2], on the court, and `uncertainty` is [B, K, A], both in metres.
        """
        senders, receivers = self.build_edge_index(future)
        nodes = self.norm(orig)
        stride = future.shape[3] // KEY_FRAMES
        place = self.geometry(future[:, :, :, stride - 1 :: stride].flatten(3) / NEAR)

        # `geometry` is linear, so applying it per node gives each edge its offset at less cost.
        # index_select, unlike indexing, has a backward pass that is repeatable on several threads.
        sent = (self.sender(nodes) + place).flatten(0, 2).index_select(0, senders)
        heard = (self.receiver(nodes) - place).flatten(0, 2).index_select(0, receivers)
        trust = 1 / (1 + uncertainty.reshape(-1, 1).index_select(0, senders))
        messages = torch.relu(sent + heard) * trust
        inbox = messages.new_zeros(uncertainty.numel(), messages.shape[1])
        inbox = inbox.index_add(0, receivers, messages).view_as(place) / self.top_n

        gate = self.gate(nodes)
        res = gate * self.out_proj(inbox)
        return orig + res
