"""Samples under autocast and inference mode, and prints the result in full."""

import torch
from small_host import FutureGraph, batch, make


class Attending(FutureGraph):
    def residual(self, x):  # only autocast lets einsum mix its operands' types
        return self.out_proj(torch.einsum("bkad,bkcd->bkcd", self.message(x), x.float()))


model, x = make(Attending).eval(), batch()
with torch.inference_mode(), torch.autocast("cpu"):
    for _ in range(3):
        x = torch.einsum("bkad,bkcd->bkad", model(x), batch()).transpose(0, 1)
        x = model.head(model.encoder(x).transpose(1, 2)).permute(2, 0, 1, 3)
print(x.tolist())
