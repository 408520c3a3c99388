"""Stops one rank of a sharded run ("stop"), or checks the rescued files ("resume FILES")."""

import sys
import time

import torch
from small_host import batch, make, train
from torch.distributed.fsdp import fully_shard
from two_ranks import on_two_ranks


def trained(steps):
    model = make()
    fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
    train(model, steps)
    return model


def stop(rank):
    _model = trained(3)  # kept alive for the rescue to find
    if rank == 1:
        x = batch().repeat(1, 1, 1, 4)
        x + make().future_graph.residual(x)
    time.sleep(50)  # as in a collective


def resume(rank):
    model = trained(0)
    model.load_state_dict(torch.load(sys.argv[2 + rank], weights_only=False)["model"])
    assert model(batch()).equal(trained(3)(batch()))


on_two_ranks(globals()[sys.argv[1]])
