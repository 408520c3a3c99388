"""Two models whose modules override `__eq__` and `__hash__`, trained one after the other.

Usage: equal_modules.py KIND. With `identity` they override nothing, which is the reference.
"""

import dataclasses
import sys

import torchmetrics
from small_host import FutureGraph, Net, nn, torch, train

KIND = sys.argv[1]


def refuse_comparison(self, other):
    raise AssertionError("a module was compared")


METHODS = {
    "equal": {"__eq__": lambda a, b: type(a) is type(b), "__hash__": lambda a: hash(type(a))},
    "raising": {"__eq__": refuse_comparison, "__hash__": object.__hash__},
}.get(KIND, {})
Graph, Model, Head = (type(c.__name__, (c,), METHODS) for c in (FutureGraph, Net, nn.Linear))


@dataclasses.dataclass
class Unhashable(nn.Module):
    def __post_init__(self):
        super().__init__()
        self.activation = nn.Tanh()

    def forward(self, x):
        return self.activation(x)


if KIND == "unhashable":
    (transform := Unhashable())(torch.ones(1))
models = []
for seed in range(2):
    torch.manual_seed(seed)
    models.append(model := Model(Graph))
    model.head = Head(8, 2)
    if KIND == "metric":
        model.error = model.future_graph.error = torchmetrics.MeanSquaredError()
for model in models:
    losses = train(model, 5)
    print([round(loss, 6) for loss in losses], int((model.head.weight == 0).sum()))
