"""As LED: an initialiser is trained through a denoiser that holds the graph.

Usage: frozen_denoiser.py WORD... `trained` puts the denoiser into the optimizer, and `saved` into
a second checkpoint file, which safetensors writes.
"""

import pickle
import sys

from safetensors.torch import save_file
from small_host import make, nn, torch, train

denoiser, initializer = make(), nn.Linear(2, 2)
trained = [initializer, denoiser] if "trained" in sys.argv else [initializer]
optimizer = torch.optim.SGD(nn.ModuleList(trained).parameters(), 0.01)
for epoch in range(1000):
    train(lambda positions: denoiser(initializer(positions)), 5, optimizer)
    torch.save({"predictions": torch.ones(3)}, "predictions.pt")
    pickle.dumps(initializer.weight)  # which calls torch.save on its storage
    if epoch:
        torch.save({"initializer": initializer.state_dict()}, "initializer.pt")
        if "saved" in sys.argv:
            save_file(denoiser.state_dict(), "denoiser.safetensors")
