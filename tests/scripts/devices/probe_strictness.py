"""Prints how the device treats mixed tensors, read-backs, unordered sums and backward."""

import threading

import pytest
from devices import read_backs, torch

from sra_patch.monitor.summary import spread

x, on_cpu = torch.randn(50, 30, 2), torch.ones(2, device="cpu")
for mixed in (lambda: x + on_cpu, lambda: torch.cat([x[0, 0], on_cpu])):
    with pytest.raises(RuntimeError):
        mixed()
x * on_cpu[0]
with read_backs() as waits:
    x.sum().item()
    spread(x.flatten())
print(len(waits))
index, values = torch.zeros(10**5, dtype=torch.long), torch.randn(10**5)
print(len({torch.zeros(1).index_add(0, index, values).item() for _ in range(9)}) > 1)
x.requires_grad_().register_hook(lambda _: print(threading.current_thread().name[:4]))
x.sum().backward()
print(torch.cdist(x[:, :9], x[:, :9])[0].equal(torch.cdist(x[0, :9], x[0, :9])))
