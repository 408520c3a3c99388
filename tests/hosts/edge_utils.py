"""Builders that live in a module of their own, as helpers do."""

import functools

from devices import torch
from hand_edit import fixed, pairs, union


def wire_up(n_graphs, n):
    if fixed():
        return union([pairs(n)] * n_graphs, n)
    return pairs(n).repeat(1, n_graphs)


@functools.lru_cache
def cached_topology(b, k, n):
    if fixed():
        return union([pairs(n)] * (b * k), n)
    return torch.cat([pairs(n) + i * k for i in range(b * k)], dim=1) % (b * k * n)
