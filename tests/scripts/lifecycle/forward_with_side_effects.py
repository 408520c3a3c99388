"""Calls once a graph that counts its calls in many places, and prints the counts."""

import threading

import numpy as np
from devices import torch
from small_host import FutureGraph, batch, make

TOTALS = {"far": [[[[[[[[torch.zeros(())]]]]]]]]}


class Counts(FutureGraph):
    def __init__(self):
        super().__init__()
        self.array, self.history = np.zeros(1), list(range(20_000))
        self.register_buffer("bank", torch.zeros(5_000_000))
        self.register_buffer("swapped", torch.zeros(1))

    def forward(self, x):
        self.array += 1
        self.bank += 1
        self.swapped.data = self.swapped + 1
        self.history.append(0)
        TOTALS["far"][0][0][0][0][0][0][0][0].add_(1)
        thread = threading.Thread(target=print, args=["thread"])
        thread.start()
        thread.join()
        print("call")
        return super().forward(x)


model = make(Counts)
model(batch())
graph, far = model.future_graph, TOTALS["far"][0][0][0][0][0][0][0][0]
print(*map(int, (graph.array[0], graph.bank[-1], graph.swapped, far, len(graph.history))))
