"""FSDP2 and DDP on two ranks, resumed through torch.distributed.checkpoint."""

import gc
import math
import os

import torch
import torch.distributed.checkpoint as dcp
from small_host import D, FutureGraph, Net, batch, close, loss_of, nn
from stack_reference import STEPS, by_hand, optimizer_for
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from two_ranks import on_two_ranks

LAYOUTS = {
    "root": lambda model: [model],
    "graph": lambda model: [model.future_graph, model],
    "layers": lambda model: [*model.future_graph.children(), model.encoder, model],
}


class Unnamed(FutureGraph):
    """Its gate is found only at the first call, and has no row on the second rank."""

    def __init__(self):
        super().__init__()
        del self.gate
        self.mix = nn.Linear(D, 1)

    def opening(self, x):
        return self.mix(x).sigmoid()


def build(layout, device, graph):
    with torch.device(device):
        model = Net(graph)
    if layout == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    for unit in LAYOUTS[layout](model):
        fully_shard(unit, mesh=init_device_mesh("cpu", (2,)))
    if device == "meta":
        model.to_empty(device="cpu")
        model.apply(lambda each: isinstance(each, nn.Linear) and each.reset_parameters())
    return model


def gathered(model):
    options = states.StateDictOptions(full_state_dict=True)
    state = states.get_model_state_dict(model, options=options)
    return [value.clone() for key, value in state.items() if key.endswith(("weight", "bias"))]


def started(model, graph):
    """A whole model with these weights, and with the starting values written by hand."""
    whole = Net(graph)
    for parameter, value in zip(whole.parameters(), gathered(model), strict=True):
        parameter.data.copy_(value)
    gate = whole.future_graph.mix if graph is Unnamed else whole.future_graph.gate
    for layer, bias in ((whole.future_graph.out_proj, 0), (gate, math.log(0.2 / 0.8))):
        layer.weight.data.zero_(), layer.bias.data.fill_(bias)
    return whole


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), states.get_state_dict(model, optimizer), strict=True))


def train(model, optimizer, steps, rank):
    for step in steps:
        optimizer.zero_grad()
        if rank == 1:  # a new size, so that this rank alone makes trial calls
            model.eval()
        with torch.no_grad():
            model(batch(scenes=1 + step * rank % 3))
        loss_of(model.train(), 2 * step + rank).backward()
        optimizer.step()


def main(rank):
    gc.disable()
    cases = [("root", "meta"), ("graph", "cpu"), ("layers", "meta"), ("ddp", "cpu")]
    for number, (layout, device) in enumerate(cases):
        graph = Unnamed if number in (1, 2) else FutureGraph
        torch.manual_seed(number)
        model = build(layout, device, graph)
        start, optimizer = started(model, graph), optimizer_for(model)
        train(model, optimizer, range(4), rank)
        expected = by_hand(start, lambda n: [2 * n, 2 * n + 1], scale=0.8, cap=0.02)
        close(gathered(model), expected[4])
        dcp.save(state_of(model, optimizer), checkpoint_id=layout)
        train(model, optimizer, range(4, STEPS), rank)
        close(gathered(model), expected[STEPS])

        model = build(*cases[number - 1], graph)  # which shards it in another way
        optimizer = optimizer_for(model)
        dcp.load(state := state_of(model, optimizer), checkpoint_id=layout)
        parts = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
        states.set_state_dict(model, optimizer, **parts)
        train(model, optimizer, range(4, STEPS), rank)
        close(gathered(model), expected[STEPS])
        if rank == 0:  # the other keeps the dropped models
            gc.collect()
        os.write(1, f"{layout}\n".encode() * (rank == 0))


on_two_ranks(main)
