"""Counts the read-backs of a batch vector that is used twice, then changes it in place."""

from devices import read_backs, torch
from small_host import D, make
from zoo_builders import WithBatchVector

model = make(WithBatchVector)
inputs = torch.randn(12, D), torch.randn(12, 2)
model.future_graph(*inputs, torch.arange(12) // 4)
with read_backs() as waits:
    scenes = torch.arange(12) // 4
    first, second = (model.future_graph(*inputs, scenes) for _ in range(2))
scenes.copy_(torch.arange(12) // 3)
print(len(waits), torch.allclose(first, model.future_graph(*inputs, scenes)))
