"""Evaluates each EVERY steps, dies once at step 6, and resumes from the file that it is given."""

import os
import sys

import torch
from small_host import batch, make, train

every, checkpoint = int(os.environ["EVERY"]), sys.argv[1]
model, start = make(), 0
if os.path.exists(checkpoint):
    start, state = torch.load(checkpoint)
    model.load_state_dict(state)
for step in range(start + every, 9, every):
    train(model, every)
    with torch.no_grad():
        model.eval()(batch())
    print(f"--ADE(4s): {1 / step}\t--FDE(4s): 1")
    if step == 6 and not start:
        sys.exit("killed, two steps after its checkpoint")
    torch.save((step, model.train().state_dict()), checkpoint)
