"""The stand-in's network: from the past and a noisy future to K clean futures."""

from typing import NamedTuple

import torch
from future_graph import FutureGraph
from nba_data import AGENTS, COURT, FRAMES_PER_SECOND, FUTURE, PAST, TEAM
from nba_options import ModelConfig
from torch import nn
from torch.nn import functional

TIME_FREQUENCIES = 4


class Prediction(NamedTuple):
    future: torch.Tensor  # [B, K, A, FUTURE, 2], metres from the last seen position
    draft: torch.Tensor  # the same, before the graph
    uncertainty: torch.Tensor  # [B, K, A], the draft's expected error in metres
    score: torch.Tensor  # [B, K, A], logits that rank the samples


class AttentionLayer(nn.Module):
    """A pre-norm transformer layer across one axis of its input."""

    def __init__(self, config: ModelConfig, axis: int) -> None:
        super().__init__()
        self.axis = axis
        self.heads = config.heads
        self.norm = nn.LayerNorm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.out = nn.Linear(config.width, config.width)
        self.ffn = nn.Sequential(
            nn.LayerNorm(config.width),
            nn.Linear(config.width, config.ffn_width),
            nn.ReLU(),
            nn.Linear(config.ffn_width, config.width),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.transpose(self.axis, -2)
        qkv = self.qkv(self.norm(x)).flatten(0, -3).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        mixed = functional.scaled_dot_product_attention(query, key, value)
        x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
        return (x + self.ffn(x)).transpose(self.axis, -2)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def integrate(velocity: torch.Tensor) -> torch.Tensor:
    """Heads give velocities, so that even an untrained one draws a smooth path."""
    return velocity.unflatten(-1, (FUTURE, 2)).cumsum(-2) / FRAMES_PER_SECOND


class Forecaster(nn.Module):
    def __init__(self, config: ModelConfig, with_graph: bool) -> None:
        super().__init__()
        width = config.width
        self.samples = config.samples
        self.past_embedding = mlp(4 * PAST - 2, config.ffn_width, width)
        self.role_embedding = nn.Embedding(3, width)
        self.encoder = nn.Sequential(
            *(AttentionLayer(config, axis=1) for _ in range(config.encoder_layers)),
            nn.LayerNorm(width),
        )
        self.sample_embedding = nn.Parameter(torch.randn(config.samples, 1, width))
        self.time_embedding = mlp(TIME_FREQUENCIES, width, width)
        self.noisy_embedding = nn.Linear(2 * FUTURE, width, bias=False)
        self.decoder = nn.Sequential(
            *(
                AttentionLayer(config, axis=1 if over == "samples" else 2)
                for over in config.decoder
            ),
            nn.LayerNorm(width),
        )
        self.draft_head = nn.Linear(width, 2 * FUTURE + 1)
        self.head = mlp(width, config.ffn_width, 2 * FUTURE + 1)
        # Built last, so that a seed gives the other layers the same weights with or without it.
        self.future_graph = (
            FutureGraph(width, config.message_width, config.top_n_neighbors) if with_graph else None
        )

    def encode(self, past: torch.Tensor) -> torch.Tensor:
        """The context [B, A, D], which sampling computes once for all of its steps."""
        place = 4 * past / past.new_tensor(COURT) - 2
        velocity = past.diff(dim=2) * FRAMES_PER_SECOND / 2
        role = torch.arange(AGENTS, device=past.device) // TEAM
        tracks = self.past_embedding(torch.cat([place, velocity], dim=2).flatten(2))
        return self.encoder(tracks + 0.1 * self.role_embedding(role))

    def forward(
        self,
        past: torch.Tensor,
        context: torch.Tensor,
        noisy: torch.Tensor,
        time: torch.Tensor,
        graph_input: torch.Tensor | None = None,
    ) -> Prediction:
        """`time` is [B]. `noisy` and `graph_input`, which replaces the draft, are futures."""
        frequencies = torch.pi * torch.arange(1, TIME_FREQUENCIES + 1, device=time.device)
        context = context + self.time_embedding(torch.cos(time[:, None] * frequencies))[:, None]
        x = context[:, None] + self.noisy_embedding(noisy.flatten(3)) + self.sample_embedding
        x = self.decoder(x)

        velocity, spread = self.draft_head(x).float().split(2 * FUTURE, dim=-1)
        draft = integrate(velocity)
        uncertainty = functional.softplus(spread.squeeze(-1)) + 0.01
        if self.future_graph is not None:
            future = draft if graph_input is None else graph_input.expand_as(draft)
            on_court = future.detach() + past[:, None, :, -1:]
            x = self.future_graph(x, on_court, uncertainty.detach())

        velocity, score = self.head(x).float().split(2 * FUTURE, dim=-1)
        return Prediction(integrate(velocity), draft, uncertainty, score.squeeze(-1))
