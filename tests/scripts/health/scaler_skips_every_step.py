"""Trains on NaN with a gradient scaler, which skips every step."""

import torch
from small_host import loss_of, make

model, scaler = make(), torch.amp.GradScaler("cpu")
model.encoder.bias.data.fill_(torch.nan)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(20):
    scaler.scale(loss_of(model)).backward()
    scaler.step(optimizer)
    scaler.update()
