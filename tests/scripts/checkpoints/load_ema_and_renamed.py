"""Loads the EMA and the renamed keys from the given folder, and checks their output."""

import sys

import safetensors.torch
import torch
from ema_pytorch import EMA
from small_host import batch, make

saved = sys.argv[1]
ema, model = EMA(make(seed=1)), make(seed=2)
ema.load_state_dict(torch.load(f"{saved}/last.pt")["ema"])
state = safetensors.torch.load_file(f"{saved}/last.safetensors")
model.load_state_dict({key.split(".", 1)[1]: value for key, value in state.items()})
for loaded in (ema, model):
    assert loaded(batch()).equal(torch.load(f"{saved}/output.pt"))
