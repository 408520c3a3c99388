"""Reads the given folder's state and puts it in a model, each in the named way."""

import pickle
import sys
from pathlib import Path

import safetensors
import torch
from small_host import batch, make


def read_by_torch(folder):
    return torch.load(folder / "last.pt")


def read_by_pickle(folder):
    with open(folder / "last.pickle", "rb") as file:
        return pickle.load(file)


def read_by_safe_open(folder):
    file = safetensors.safe_open(folder / "last.st", "pt")
    keys = file.keys()
    return {key: file.get_tensor(key) for key in keys}


def merge(model, state):
    own = model.state_dict()
    own.update({key: state[key] for key in own if key in state})
    model.load_state_dict(own)


def copy_in_place(model, state):
    for key, value in model.state_dict().items():
        value.copy_(state.get(key, value))


def copy_parameters(model, state):
    for name, parameter in model.named_parameters():
        parameter.data.copy_(state[name])


READERS = {"torch": read_by_torch, "pickle": read_by_pickle, "safe_open": read_by_safe_open}
WRITERS = {"merge": merge, "in_place": copy_in_place, "parameters": copy_parameters}

folder, reader, writer, when = Path(sys.argv[1]), *sys.argv[2:]
model = make(seed=1)
if when == "after_a_call":
    model(batch())
state = READERS[reader](folder)
WRITERS[writer](model, state)
output = model(batch())
print(output.equal(torch.load(folder / "output.pt")))
