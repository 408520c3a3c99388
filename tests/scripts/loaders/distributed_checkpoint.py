"""Saves step 5 as a distributed checkpoint ("save"), or loads it and prints the step ("load")."""

import sys

import torch
import torch.distributed.checkpoint as dcp
from small_host import make, ratio, train, twin_of
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

model = make()
optimizer = torch.optim.AdamW(model.parameters())


def state():
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def save():
    state()
    train(model, 5, optimizer)
    dcp.save(state(), checkpoint_id="saved")


def load():
    dcp.load(loaded := state(), checkpoint_id="saved")
    parts = {"model_state_dict": loaded["model"], "optim_state_dict": loaded["optimizer"]}
    set_state_dict(model, optimizer, **parts)
    print(round(8 * ratio(model.future_graph) / ratio(twin_of(model).twin_graph)))


globals()[sys.argv[1]]()
