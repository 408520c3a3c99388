"""Trains for three steps, then samples. Usage: euler_sampler.py WORD...

The words choose each sampling step's gradient mode, and what else the script does.
"""

import contextlib
import pickle
import sys

from small_host import batch, make, torch, train
from torch.utils.checkpoint import checkpoint

WORDS = set(sys.argv[1:])
STEP_COUNT = 4
model = make()
optimizer = torch.optim.SGD(model.parameters(), 0.01)


def take_step(state):
    if "guided" in WORDS:
        state = state.detach().requires_grad_()
        model(state).square().sum().backward()
        return state.detach() - 0.1 * state.grad
    if "per-sample" in WORDS:
        return torch.cat([model(state) for _ in range(10)]).view(10, *state.shape).mean(0)
    prediction = model(state)
    if "shared-array" in WORDS:
        array = state.numpy()
        array += prediction.numpy()
        return state
    if "pickled" in WORDS:
        prediction = pickle.loads(pickle.dumps(prediction))
    if "numpy-metric" in WORDS:
        prediction.numpy().mean()
    if "numpy" in WORDS:  # the array that comes back has another size than the one that left
        prediction = torch.from_numpy(prediction.detach().numpy().mean(1, keepdims=True))
    state = state + 0.1 * (prediction - state)
    return state if "attached" in WORDS else state.detach()


def sample():
    model.train("training-mode" in WORDS)
    for _ in range(3):
        state = batch()
        for _ in range(STEP_COUNT):
            with contextlib.ExitStack() as stack:
                for name in sorted(WORDS & {"no_grad", "inference_mode"}):
                    stack.enter_context(getattr(torch, name)())
                if "raw-guard" in WORDS:  # as a C++ extension's guard, which we cannot wrap
                    stack.enter_context(torch._C._InferenceMode(True))
                state = take_step(batch() if "one-shot" in WORDS else state)
                state.sum().item()


def train_through_sampler():
    """As LED: several chains of dependent calls in one step, with gradient accumulation."""
    model.eval()
    for _ in range(3):
        states = [batch(seed) for seed in range(3)]
        for index in range(3):
            for _ in range(2):
                states[index] = checkpoint(model, states[index], use_reentrant=False)
        sum(states).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def train_without_optimizer():
    model.eval()
    for _ in range(5):
        model(batch()).square().mean().backward()
        for parameter in model.parameters():
            parameter.data -= 0.01 * parameter.grad
            parameter.grad = None


if "through-sampler" in WORDS:
    for _ in range(3):
        train_through_sampler()
elif "hand-written-update" in WORDS:
    train_without_optimizer()
else:
    train(model, 3, optimizer)
if "no-sampling" not in WORDS:
    sample()
    optimizer.zero_grad()
    train(model.train(), 1, optimizer)
