"""Overflows twice, "fused" or "unfused", and prints the count and the live edges each step."""

import sys

import torch
from measuring import scale
from small_host import loss_of, make

model, scaler = make(), torch.amp.GradScaler("cpu", 16.0)
optimizer = torch.optim.AdamW(model.parameters(), fused=sys.argv[1] == "fused")
for step in range(6):
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.float16):
        loss = loss_of(model) * (torch.inf if step in (0, 2) else 1)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    print(round(scale(model) * 16), int(model.future_graph.gate.edge_mask.sum()))
