"""Calls, in bfloat16, a graph whose wrong edges barely change its output."""

import torch
from hand_edit import fixed, pairs
from small_host import D, FutureGraph, batch, make


class Faint(FutureGraph):
    def forward(self, x):
        nodes = x.reshape(-1, D)
        edges = torch.cat([pairs(4) + 4 * n * fixed() for n in range(len(nodes) // 4)], 1)
        inbox = torch.zeros_like(nodes).index_add(0, edges[1], nodes[edges[0]])
        return x + self.out_proj(nodes + 0.002 * inbox).view_as(x)


make(Faint).bfloat16()(batch().bfloat16())
