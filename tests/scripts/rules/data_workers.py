"""Runs modules, but no graph, in the launcher and in forked and spawned data workers."""

import torch
from torch import nn


class Scenes(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, i):
        return nn.Linear(1, 1)(torch.ones(1)).detach()


if __name__ == "__main__":
    nn.ReLU()(torch.ones(1))
    for way in ("fork", "spawn"):
        options = {"num_workers": 1, "multiprocessing_context": way}
        loader = torch.utils.data.DataLoader(Scenes(), **options)
        assert len(list(loader)) == 2
