"""DataParallel's replicas and threads, on a machine with no GPUs."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

# Torch's own replicate(). With no GPUs, a differentiable copy stands in for its broadcast.
replicate = importlib.import_module("torch.nn.parallel.replicate")
replicate._get_device_index = lambda device, optional: device
replicate._broadcast_coalesced_reshape = lambda tensors, devices, detach=False: [
    [tensor.clone() for tensor in tensors] for _ in devices
]


def in_parallel(model, positions):
    replicas = replicate.replicate(nn.DataParallel(model).module, [0, 1, 2])
    calls = zip(replicas, positions.chunk(3), strict=True)
    return torch.cat(list(ThreadPoolExecutor(3).map(lambda c: c[0](c[1]), calls)))
