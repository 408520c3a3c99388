"""A denoising host on simulated scenes, unlike the example in every way that the doctor meets.

Usage: diffusion_host.py WORD... The words choose what its graph is fed, and how it samples.
"""

import json
import sys

import numpy as np
import torch
from hand_edit import EDIT, edited
from torch import nn

WORDS = set(sys.argv[1:])
AGENTS, WIDTH, STEPS = 4, 8, 5
SIGNAL = torch.linspace(0.95, 0.2, STEPS)


class Social(nn.Module):
    def __init__(self):
        super().__init__()
        self.message, self.out_proj = nn.Linear(WIDTH + 2, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, hidden, *, goals, noisy, past):
        weights = (-torch.cdist(goals + noisy + past, goals)).softmax(-1)
        inbox = weights @ self.message(torch.cat([hidden, goals], -1)).tanh()
        strength = 0.001 if "faint" in WORDS else 3
        return hidden + edited(hidden, strength * self.out_proj(inbox))


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(4, WIDTH), nn.Linear(WIDTH, 2)
        self.goal_head, self.future_graph = nn.Linear(2, 2), Social()
        self.embeddings = []

    def forward(self, past, noisy, goals):
        self.embeddings.append(
            hidden := self.embed(torch.cat([past, past if "blind" in WORDS else noisy], -1))
        )
        return self.head(self.future_graph(hidden, goals=goals, noisy=noisy, past=past))


def scenes():
    past = torch.randn(6, AGENTS, 2)
    return past, past + 0.3 * torch.randn_like(past)


def train_step():
    if "dataset" in WORDS:  # as MID: the noise is the step's only draw from torch
        (past, future), times = dataset, torch.tensor(np.random.randint(STEPS, size=(6, 1, 1)))
    else:
        (past, future), times = scenes(), torch.randint(STEPS, (6, 1, 1))
    signal, noise = SIGNAL[times], torch.randn_like(future)
    noisy = signal.sqrt() * future + (1 - signal).sqrt() * noise
    goals = future if "truth" in WORDS else model.goal_head(past)
    if "self-conditioned" in WORDS:
        with torch.no_grad():
            for _ in range(2):
                noisy = noisy - 0.1 * model.eval()(past, noisy, goals)
    loss = nn.functional.mse_loss(model.train()(past, noisy, goals), noise)
    optimizer.zero_grad(), loss.backward(), optimizer.step()


@torch.no_grad()
def sample(past, seed):
    draws = np.random.default_rng(seed)
    goals, state = model.eval().goal_head(past), torch.zeros_like(past)
    model.embeddings.clear()
    for _ in range(1 if "one-shot" in WORDS else STEPS):
        state += 0.3 * torch.from_numpy(draws.standard_normal(past.shape)).float()
        noise = model(past, state, goals)
        if "guided" in WORDS:
            noise = 2 * noise - model(0 * past, state, goals)
        if "thresholded" in WORDS:
            noise = noise / max(noise.abs().max().item(), 1)
        state = (40 * noise).sin() if "unstable" in WORDS else state - 0.5 * noise
    return list(model.embeddings)


torch.manual_seed(0)
model = Denoiser()
if "broken" in WORDS:
    model.embed.bias.data.fill_(torch.nan)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
test_past = (dataset := scenes())[0]
for step in range(0 if "evaluate" in WORDS else 40):
    train_step()
    if step % 4 == 3 and "by-hand" not in WORDS:
        sample(test_past, None if "unseeded" in WORDS else 0)
    if step == 3 and "by-hand" in WORDS:
        break
if "by-hand" in WORDS:
    passes = []
    for edit in ({"scale": 0.0}, {}, {"cap_rel": 0.03}):
        EDIT.clear(), EDIT.update(edit)
        passes.append(torch.stack(sample(test_past, 0)).flatten(1))
    print(
        json.dumps(
            [
                ((each - passes[0]).norm(dim=1) / passes[0].norm(dim=1)).tolist()
                for each in passes[1:]
            ]
        )
    )
elif "evaluate" in WORDS:
    sample(test_past, 0)
