"""Applies SRA_GATE_SCALE itself, read before torch is imported and in every call."""

import os

early = float(os.environ["SRA_GATE_SCALE"])

from small_host import FutureGraph, make, ratio, twin_of  # noqa: E402


class ReadsTheScale(FutureGraph):
    def forward(self, x):
        return x + early * float(os.getenv("SRA_GATE_SCALE")) * self.residual(x)


model = make(ReadsTheScale)
twin = twin_of(model).twin_graph
print({round(ratio(model.future_graph) / ratio(twin), 3) for _ in range(20)})
