"""Trains for five steps, and saves the state by torch, pickle and safetensors."""

import pickle

import safetensors.torch
import torch
from small_host import batch, make, train

model = make()
train(model, 5)
torch.save(model.state_dict(), "last.pt")
with open("last.pickle", "wb") as file:
    pickle.dump(model.state_dict(), file)
safetensors.torch.save_file(model.state_dict(), "last.st")
torch.save(model(batch()).detach(), "output.pt")
