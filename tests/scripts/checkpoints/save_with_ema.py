"""Trains for five steps, and saves the model and its EMA in two formats."""

import safetensors.torch
import torch
from ema_pytorch import EMA
from small_host import batch, make, train

model = make()
ema = EMA(model, update_every=1)
train(model, 5, after=lambda step: ema.update())
torch.save({"step": 5, "model": model.state_dict(), "ema": ema.state_dict()}, "last.pt")
renamed = {"module." + key: value for key, value in model.state_dict().items()}
safetensors.torch.save_file(renamed, "last.safetensors", {"note": "kept"})
torch.save(model(batch()).detach(), "output.pt")
