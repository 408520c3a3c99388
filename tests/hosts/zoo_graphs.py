"""Hosts that differ in how their graph is called and how it adds its residual."""

import dataclasses
import functools
import os
import random
from typing import NamedTuple

import numpy as np
from devices import torch
from hand_edit import EDIT, edited
from torch import nn
from torch.utils.checkpoint import checkpoint
from zoo import D, Graph, host

CALLS = []
GENERATOR = torch.Generator().manual_seed(1)


@host()
class Plain(Graph):
    """A 4-D embedding as the only argument"""

    def forward(self, x):
        return x + edited(x, self.residual(x))


@host()
class BesideItsTwin(Graph):
    """A keyword argument, after another of its shape that is at first the same tensor"""

    def forward(self, context, *, embedding):
        return edited(embedding, self.residual(context + embedding)) + embedding

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x if len(x) == 3 else x * 2, embedding=x)


@host()
class CalledTwoWays(Plain):
    """Called by position and by keyword, directly through `forward`, 3-D and flat"""

    @staticmethod
    def use(model, x, positions):
        once = model.future_graph.forward(x.flatten(0, 1))
        return model.future_graph(x=once.flatten(0, 1)).view_as(x)


@host()
class Reshaped(Graph):
    """Permuted and flattened inside, and reshaped on the way out"""

    def forward(self, x):
        nodes = x.transpose(1, 2).reshape(-1, D)
        return torch.add(nodes, edited(nodes, self.residual(nodes))).view(len(x), -1)

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x).view_as(x)


class Result(NamedTuple):
    spread: torch.Tensor
    out: torch.Tensor


@host()
class ReturnsTuple(Graph):
    """The result is a tuple, with a second value computed from `out`"""

    def forward(self, x):
        out = x + edited(x, self.residual(x))
        return Result(out.std(-1, keepdim=True), out)

    @staticmethod
    def use(model, x, positions):
        result = model.future_graph(x)
        return result.out * result.spread


@dataclasses.dataclass
class Batch:
    nodes: torch.Tensor


@host()
class ReturnsDict(Graph):
    """The embedding comes in a dataclass, and the result is a dict that also holds `orig`"""

    def forward(self, batch):
        x = batch.nodes
        return {"orig": x, "out": torch.addcmul(x, torch.ones(1), edited(x, self.residual(x)))}

    @staticmethod
    def use(model, x, positions):
        result = model.future_graph(Batch(x))
        return result["out"] - 0.1 * result["orig"]


def on_a_copy(forward):
    @functools.wraps(forward)
    def wrapper(self, x):
        return forward(self, x.clone())

    return wrapper


class Decorated(Graph):
    @on_a_copy
    def forward(self, x):
        return x + edited(x, self.residual(x))


@host()
class Inherited(Decorated):
    """`forward` is decorated and inherited"""


class Halve(nn.Module):
    def forward(self, x):
        return x / 2


@host()
class ThroughSuper(Plain):
    """A list of two graphs, filled after it was named; one calls `super().forward`"""

    def forward(self, x):
        return super().forward(x)

    @staticmethod
    def install(model):
        model.future_graph = nn.ModuleList()
        model.future_graph.append(Plain())
        model.future_graph.insert(1, ThroughSuper())
        model.future_graph.append(Halve())

    @staticmethod
    def use(model, x, positions):
        return functools.reduce(lambda x, layer: layer(x), model.future_graph, x)


@host()
class BesideAnUntargetedTwin(Graph):
    """Another instance of the graph's class, under another name, is left alone"""

    is_target = False

    def forward(self, x):
        res = self.residual(x)
        return x + (edited(x, res) if self.is_target else res)

    @staticmethod
    def install(model):
        model.past_graph, model.future_graph = BesideAnUntargetedTwin(), BesideAnUntargetedTwin()
        model.future_graph.is_target = True

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(model.past_graph(x))


@host()
class Stateful(Graph):
    """Dropout, batch norm, counters, prints and three random generators inside"""

    def __init__(self):
        super().__init__()
        self.norm, self.dropout, self.calls = nn.BatchNorm1d(D), nn.Dropout(0.3), 0
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.seen += 1
        CALLS.append(1)
        print("call", self.calls, len(CALLS))
        noise = random.random() + np.random.rand() + torch.rand((), generator=GENERATOR)
        res = self.dropout(self.residual(self.norm(x.reshape(-1, D)).view_as(x) + noise))
        return x + edited(x, res)


@host()
class NormAfterSum(Graph):
    """A norm and a feed-forward block follow the sum"""

    def __init__(self):
        super().__init__()
        self.norm, self.feed_forward = nn.LayerNorm(D), nn.Linear(D, D)

    def forward(self, x):
        out = self.norm(x + edited(x, self.residual(x)))
        return out + self.feed_forward(out)


@host()
class InPlace(Graph):
    """The sum is `+=`, on a copy"""

    def forward(self, x):
        out = x.clone()
        out += edited(x, self.residual(x))
        return torch.relu(out)


@host()
class WithAlpha(Graph):
    """The sum is `torch.add(orig, res, alpha=0.5)`"""

    def forward(self, x):
        if EDIT:
            return x + edited(x, 0.5 * self.residual(x))
        return torch.add(x, self.residual(x), alpha=0.5)


@host()
class OnSomeRows(Graph):
    """The residual is written into some rows by indexing"""

    def forward(self, x):
        out = x.clone()
        out[:, :, 1:] = torch.addcmul(x, torch.ones(1), edited(x, self.residual(x)))[:, :, 1:]
        return out


@host()
class NoisyInTraining(Graph):
    """Noise joins the residual in training only"""

    def forward(self, x):
        res = self.residual(x)
        if self.training:
            res = res + 0.1 * torch.randn_like(res)
        return torch.tanh(x + edited(x, res))


@host()
class ClosedAtFirst(Graph):
    """A deep `out_proj` beside attention, behind a gain that starts at zero"""

    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(D, 2, batch_first=True)
        self.out_proj = nn.Sequential(nn.Linear(D, 5), nn.GELU(), nn.Linear(5, D))
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        scenes = x.flatten(0, 1)
        mixed = self.attention(scenes, scenes, scenes)[0].view_as(x)
        return x + edited(x, 10 * self.gain * self.out_proj(mixed))


@host(batches=((2, 2, 1), (2, 2, 3), (2, 2, 1)))
class SkipsLoneAgents(Graph):
    """It returns early for a lone agent, on the first call too"""

    def forward(self, x):
        return x if x.shape[2] == 1 else x + edited(x, self.residual(x))


@host()
class Checkpointed(Plain):
    """Under activation checkpointing, reentrant and not"""

    @staticmethod
    def use(model, x, positions):
        x = checkpoint(model.future_graph, x, use_reentrant=False)
        return checkpoint(model.future_graph, x, use_reentrant=True)


@host()
class CheckpointedInside(Graph):
    """The sum itself is inside a checkpointed block, reentrant and not"""

    def block(self, x):
        return x + edited(x, self.residual(x))

    def forward(self, x):
        x = checkpoint(self.block, x, use_reentrant=True)
        return checkpoint(self.block, x, use_reentrant=False)


@host()
class ReadsOurVariables(Graph):
    """It reads our scale and cap from the environment and applies them itself"""

    def forward(self, x):
        res = self.residual(x) * float(os.environ.get("SRA_GATE_SCALE", "1"))
        if "SRA_RES_CAP" in os.environ:
            res = res.renorm(2, 0, float(os.environ["SRA_RES_CAP"]))
        return x + edited(x, res)


@host()
class LikeLed(Plain):
    """As LED: a frozen denoiser, run several times, behind a trained initialiser"""

    @staticmethod
    def install(model):
        model.denoiser = nn.ModuleDict({"future_graph": LikeLed()}).requires_grad_(False)

    @staticmethod
    def use(model, x, positions):
        for _ in range(3):
            x = model.denoiser.eval()["future_graph"](x + 0.1 * torch.randn_like(x))
        return x


@host(stops="cannot find orig + res")
class ConvexGate(Graph):
    """`(1 - g) * orig + g * update`, which has no residual"""

    def forward(self, x):
        gate = torch.sigmoid(self.gate(x))
        return (1 - gate) * x + gate * self.out_proj(x)


@host()
class NormAfterFusedSum(Graph):
    """A norm follows a sum that is written as `addcmul`"""

    def forward(self, x):
        gate, update = torch.sigmoid(self.gate(x)), self.out_proj(x)
        out = x + edited(x, gate * update) if EDIT else torch.addcmul(x, gate, update)
        return nn.functional.layer_norm(out, (D,))


@host(stops="without calling out_proj")
class Functional(Graph):
    """`out_proj`'s weight is used, but `out_proj` is never called"""

    def forward(self, x):
        return x + nn.functional.linear(x, self.out_proj.weight)


@host(stops="not through forward()")
class SideDoor(Plain):
    """In evaluation, the model calls another method than `forward`"""

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x) if model.training else x + model.future_graph.residual(x)


@host()
class ChangesItsMind(Graph):
    """A later call adds something more to the residual, and swaps the operands"""

    def forward(self, x):
        res = self.residual(x)
        if len(x) == 3:
            return x + edited(x, res)
        return edited(x, res + torch.ones_like(res)) + x


@host()
class TwoRounds(Graph):
    """Two rounds of messages, with a norm before each"""

    def forward(self, x):
        for _ in range(2):
            x = nn.functional.layer_norm(x, (D,))
            x = x + edited(x, self.residual(x))
        return x


@host()
class Broadcast(Graph):
    """One residual for all the samples of an agent"""

    def forward(self, x):
        res = self.residual(x.mean(1, keepdim=True))
        return x + edited(x, res.expand_as(x) if EDIT else res)


@host()
class ConditionInTheResidual(Graph):
    """Another input joins the residual before the embedding does"""

    def forward(self, condition, x):
        return x + edited(x, self.residual(x) + condition)

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(x.flip(-1), x)


@host()
class Scattered(Graph):
    """`out_proj` runs on messages, which `index_add` puts onto the embedding"""

    def forward(self, x):
        nodes = x.reshape(-1, D)
        receivers, messages = torch.arange(2 * len(nodes)) // 2, self.out_proj(nodes.repeat(2, 1))
        if EDIT:
            res = torch.zeros_like(nodes).index_add(0, receivers, messages)
            return (nodes + edited(nodes, res)).view_as(x)
        return nodes.index_add(0, receivers, messages).view_as(x)


@host()
class CachedResidual(Graph):
    """In sampling it adds the residual of an earlier call again, by Python's `sum`"""

    cached = None

    def forward(self, x):
        if self.training or self.cached is None:
            res = self.residual(x)
            self.cached = None if self.training else res
        return sum([x, edited(x, res if self.training else self.cached)])

    @staticmethod
    def use(model, x, positions):
        return model.future_graph(model.future_graph(x))


@host(stops="cannot find orig + res")
class CallerAdds(Graph):
    """It returns the residual, and its caller adds that"""

    def forward(self, x):
        return self.residual(x)

    @staticmethod
    def use(model, x, positions):
        return x + model.future_graph(x)


@host(stops="either could be the embedding")
class TwoEmbeddings(Graph):
    """The residual is added to the messages and then to a norm of the input"""

    def forward(self, x):
        nodes = nn.functional.layer_norm(x, (D,))
        messages = self.message(nodes)
        return nodes + (self.out_proj(messages) + messages)
