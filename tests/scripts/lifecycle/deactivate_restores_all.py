"""Compares torch and a trained model before activate() and after deactivate()."""

import os
import sys

import safetensors.torch
from devices import torch
from small_host import FutureGraph, make, train, twin_of
from torch import nn
from torch.nn.modules import module
from torch.optim.optimizer import _global_optimizer_post_hooks

import sra_patch


def snapshot():
    owners = [torch, torch.Tensor, nn.init, nn.Module, torch.optim.Optimizer, FutureGraph]
    owners += [nn.parallel.DistributedDataParallel, safetensors, safetensors.torch]
    hooks = module._global_module_registration_hooks, module._global_forward_pre_hooks
    found = [{k: v for k, v in vars(each).items() if callable(v)} for each in owners]
    found += [len(each) for each in (*hooks, _global_optimizer_post_hooks)]
    return found, FutureGraph.build.__code__, dict(os.environ), sys.getprofile()


train(make(), 1)
os.environ.update(SRA_ENV_FILE="mid", SRA_SOFT_START="1", SRA_GATE_SCALE="0.5")
os.environ.update(SRA_PRUNE_AT_STEP="2", SRA_PRUNE_FRACTION="0.1")
before, keys = snapshot(), list(make().state_dict())
sra_patch.activate()
model = make()
train(model, 3)
sra_patch.deactivate()
assert snapshot() == before
assert list(model.state_dict()) == keys
assert not [name for each in model.modules() for name in vars(each) if "sra" in name]
print(train(twin_of(model), 3) == train(model, 3))
