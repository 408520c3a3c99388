"""Rank 0 makes trial calls of a graph that communicates; rank 1 runs the same graph unpatched.

A real collective in a trial call would pair with the wrong one of rank 1, or wait for ever. Each
rank prints what it received and how many collectives its process group has run.
"""

import contextlib
import json

import torch.distributed as dist
from small_host import FutureGraph, batch, make, torch
from two_ranks import on_two_ranks


def exchange(values, received):
    send = dist.isend(values, 1 - dist.get_rank())
    dist.recv(received[:2], 1 - dist.get_rank())
    send.wait()


def gather_objects(values, received):
    dist.all_gather_object(objects := [None, None], values.tolist())
    received.copy_(torch.tensor(objects).flatten())


def reduce_in_custom_operation(values, received):
    received[:2] = torch.ops.host.sum_over_ranks(values)


def reduce_functionally(values, received):
    from torch.distributed._functional_collectives import all_reduce

    received[:2] = all_reduce(values, "sum", dist.group.WORLD) + 0


def gather_dtensor(values, received):
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard

    mesh = DeviceMesh.from_group(dist.group.WORLD, "cpu")
    received[:1] = DTensor.from_local(values, mesh, [Shard(0)]).max().to_local()


def list_on_root(tensor):
    return list(tensor.chunk(2)) if dist.get_rank() == 0 else None


COLLECTIVES = {
    "all_reduce": lambda x, out: dist.all_reduce(out[:2].copy_(x)),
    "async all_reduce": lambda x, out: dist.all_reduce(out[:2].copy_(x), async_op=True).wait(),
    "broadcast": lambda x, out: dist.broadcast(out[:2].copy_(x), 1),
    "reduce": lambda x, out: dist.reduce(out[:2].copy_(x), 0),
    "all_gather": lambda x, out: dist.all_gather(list(out.chunk(2)), x),
    "gather": lambda x, out: dist.gather(x, list_on_root(out)),
    "scatter": lambda x, out: dist.scatter(out[:2], list_on_root(x.repeat(2))),
    "all_to_all_single": lambda x, out: dist.all_to_all_single(out[:2], x),
    "barrier": lambda x, out: dist.barrier(),
    "monitored_barrier": lambda x, out: dist.monitored_barrier(),
    "send and recv": exchange,
    "all_gather_object": gather_objects,
}
if torch.__version__ >= "2.6":

    @torch.library.custom_op("host::sum_over_ranks", mutates_args=())
    def sum_over_ranks(values: torch.Tensor) -> torch.Tensor:
        dist.all_reduce(total := values.clone())
        return total

    COLLECTIVES |= {
        "all_gather_into_tensor": lambda x, out: dist.all_gather_into_tensor(out, x),
        "reduce_scatter_tensor": lambda x, out: dist.reduce_scatter_tensor(out[:1], x),
        "functional": reduce_functionally,
        "custom operation": reduce_in_custom_operation,
        "DTensor": gather_dtensor,
    }


class CommunicatingGraph(FutureGraph):
    def forward(self, x):
        self.history += self.received
        self.communicate(torch.tensor([1.0, 2.0]) + 10 * dist.get_rank(), self.received)
        return super().forward(x)


def run_collectives(rank):
    observed = {}
    for name, collective in COLLECTIVES.items():
        model = make(CommunicatingGraph, "future_graph" if rank == 0 else "other")
        graph = getattr(model, model.name)
        graph.communicate, graph.received, graph.history = collective, torch.ones(4), torch.zeros(4)
        model(batch())
        observed[name] = graph.received.tolist(), graph.history.tolist()
    with contextlib.suppress(RuntimeError):  # older gloo does not count
        observed["count"] = dist.group.WORLD._get_sequence_number_for_group()
    if rank == 0:
        print(json.dumps(observed))
    else:
        make()(batch())


on_two_ranks(run_collectives)
