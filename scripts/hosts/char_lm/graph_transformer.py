"""A stand-in for GraphLM's transformer, whose projections are all graph layers."""

import math

import torch
from torch import nn
from torch.nn import functional


class HybridGraphLinear(nn.Module):
    """A linear layer seen as a graph between groups of `group_size` channels.

    An edge's effective weight is the product of its own `weight`, its own gate `adj_inner` and
    the gate `adj_outer` of its pair of groups.
    """

    def __init__(self, in_features: int, out_features: int, group_size: int) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        groups = (out_features // group_size, in_features // group_size)
        edges = (*groups, group_size, group_size)
        bound = 1 / math.sqrt(in_features)  # as in nn.Linear
        self.weight = nn.Parameter(torch.empty(edges).uniform_(-bound, bound))
        self.adj_inner = nn.Parameter(torch.empty(edges).uniform_(0.95, 1.05))
        self.adj_outer = nn.Parameter(torch.empty(groups).uniform_(0.95, 1.05))
        self.bias = nn.Parameter(torch.zeros(out_features))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        blocks = self.adj_outer[:, :, None, None] * self.adj_inner * self.weight
        matrix = blocks.transpose(1, 2).reshape(self.out_features, self.in_features)
        return functional.linear(x, matrix, self.bias)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, ffn_width: int, group_size: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = HybridGraphLinear(width, 3 * width, group_size)
        self.out = HybridGraphLinear(width, width, group_size)
        self.ffn_norm = nn.LayerNorm(width)
        self.fc1 = HybridGraphLinear(width, ffn_width, group_size)
        self.fc2 = HybridGraphLinear(ffn_width, width, group_size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.fc2(functional.gelu(self.fc1(self.ffn_norm(x))))


class GraphTransformer(nn.Module):
    def __init__(
        self,
        vocabulary: int,
        context: int,
        width: int,
        heads: int,
        ffn_width: int,
        layers: int,
        group_size: int,
    ) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(vocabulary, width)
        self.position_embedding = nn.Embedding(context, width)
        self.blocks = nn.Sequential(
            *(Block(width, heads, ffn_width, group_size) for _ in range(layers))
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Logits [B, T, vocabulary] for the character after each of `tokens`, [B, T]."""
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        x = self.token_embedding(tokens) + self.position_embedding(positions)
        return self.head(self.norm(self.blocks(x)))
