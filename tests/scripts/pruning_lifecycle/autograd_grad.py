"""After a smoke test, prints whether autograd.grad reaches pruned weights, and any at all."""

from devices import torch
from small_host import loss_of, make, train

model = make()
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
train(make(), 1)
train(model, 3, optimizer)
gradients = torch.autograd.grad(loss_of(model), model.parameters())
pruned = model.future_graph.gate.weight == 0
print(gradients[4][pruned].any().item(), gradients[4].any().item())
