"""A register of small hosts, and the parts that they share."""

from devices import torch
from torch import nn

D = 8
CASES = {}
USUAL_BATCHES = ((3, 2, 4), (3, 2, 4), (2, 2, 4))


def host(*, stops=None, batches=USUAL_BATCHES, variables=None, route=None, library=None):
    """Register a host. Its docstring is its row in docs/hosts.md.

    `stops` is part of the error. `route` is how its edges come out right, if not by its builder.
    `library` is an optional module that it needs.
    """

    def register(cls):
        cls.stops, cls.batches, cls.variables, cls.route = stops, batches, variables or {}, route
        cls.library = library
        CASES[cls.__name__] = cls
        return cls

    return register


class Graph(nn.Module):
    """`use` is how the model around the graph calls it."""

    def __init__(self):
        super().__init__()
        self.message = nn.Linear(D, D)
        self.gate = nn.Linear(D, 1)
        self.out_proj = nn.Linear(D, D)

    def residual(self, x, edges=None):
        nodes = x.reshape(-1, D)
        inbox = torch.tanh(self.message(nodes))
        if edges is not None:
            sent = torch.tanh(self.message(nodes[edges[0]] - 0.5 * nodes[edges[1]]))
            inbox = inbox.index_add(0, edges[1], sent)
        return (torch.sigmoid(self.gate(nodes)) * self.out_proj(inbox)).view(x.shape)

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x)


class Model(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.encoder = nn.Linear(2, D)
        self.use = kind.use
        if hasattr(kind, "install"):
            kind.install(self)
        else:
            self.future_graph = kind()
        self.head = nn.Linear(D, 2)

    def forward(self, positions):
        return self.head(self.use(self, self.encoder(positions), positions))
