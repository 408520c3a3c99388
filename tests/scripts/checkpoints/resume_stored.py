"""Checks the checkpoint and the pickled model of the given folder, and trains both on."""

import sys

import torch
from small_host import batch, close, make, train

folder = sys.argv[1]
saved = torch.load(f"{folder}/checkpoint.pt")
pickled = torch.load(f"{folder}/model.pt", weights_only=False)
model = make(seed=9)
model.load_state_dict(saved["model"])
close(model(batch()), saved["output"])
close(pickled["model"](batch()), pickled["output"])
for each in (model, pickled["model"]):
    train(each, 2)
torch.save([model.state_dict(), pickled["model"].state_dict()], "later.pt")
