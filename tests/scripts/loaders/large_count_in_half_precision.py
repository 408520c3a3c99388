"""Takes step 70,001, and saves the state in bfloat16 and in float16."""

import torch
from small_host import make, train

model = make()
optimizer = torch.optim.Adam(model.parameters())
for parameter in model.parameters():
    zeros = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
    optimizer.state[parameter] = zeros | {"step": torch.tensor(70_000.0)}
train(model, 1, optimizer)
halved = {key: value.bfloat16() for key, value in model.state_dict().items()}
torch.save([halved, model.half().state_dict()], "half.pt")
