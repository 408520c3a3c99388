"""A graph that takes and returns each kind of mapping. Prints the kinds that came out exact."""

import builtins
import collections
import types
from collections.abc import Mapping, MutableMapping

from hand_edit import nearest
from small_host import FutureGraph, close, make, torch
from torch.fx.immutable_collections import immutable_dict


class ReadOnly(Mapping):
    """Its constructor takes no mapping."""

    def __init__(self, **items):
        self._items = items

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class Writable(ReadOnly, MutableMapping):
    """A shallow copy of it shares its items."""

    def __setitem__(self, key, value):
        self._items[key] = value

    def __delitem__(self, key):
        del self._items[key]


class Fields(ReadOnly):
    def __init__(self, **items):
        vars(self).update(items)

    _items = property(vars)


class Graph(FutureGraph):
    def connect(self, context):
        return nearest(context["points"].flatten(0, 1), 2)

    def forward(self, context):
        assert type(context) is self.mapping_type
        nodes = context["x"].flatten(0, 1)
        source, target = self.connect(context)
        inbox = torch.zeros_like(nodes).index_add(0, target, self.message(nodes[source]))
        return self.create({"out": context["x"] + self.out_proj(inbox).view_as(context["x"])})


FACTORIES = [types.MappingProxyType, immutable_dict, collections.UserDict]
FACTORIES += [lambda items, cls=cls: cls(**items) for cls in (ReadOnly, Writable, Fields)]
FACTORIES += [builtins.frozendict] if hasattr(builtins, "frozendict") else []

for create in FACTORIES:
    x, points = torch.randn(3, 5, 8), torch.randn(3, 5, 2)
    context = create({"x": x, "points": points})
    graph, reference = make(Graph).future_graph, make(Graph, "other").other
    for module in (graph, reference):
        module.create, module.mapping_type = create, type(context)
    scenes = zip(x.split(1), points.split(1), strict=True)
    expected = torch.cat([reference(create({"x": a, "points": b}))["out"] for a, b in scenes])
    close(graph(context)["out"], expected)
    assert context["x"] is x and context["points"] is points
    print(type(context).__name__)
