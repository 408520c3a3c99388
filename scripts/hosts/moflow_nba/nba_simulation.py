"""Simulated, interacting players, so that the stand-in runs with no data.

Attackers run between spots near a basket, each defender shadows one of them, everybody avoids
collisions, and the ball is passed around.
"""

import torch
from nba_data import COURT, FRAMES_PER_SECOND, FUTURE, PAST, TEAM

DEFAULT_SCENES = {"train": 12_000, "test": 2_000}
# Fixed, so that runs with different --seed see the same scenes, as they do with real data.
SEEDS = {"train": 1, "test": 2}
LEAD_IN = 5  # frames thrown away, so that nobody starts from rest
TOP_SPEED = 4.0  # metres per second
NEW_SPOT_CHANCE = 0.06  # per attacker and frame
PASS_CHANCE = 0.08  # per frame


def steer(players: torch.Tensor, velocity: torch.Tensor, goals: torch.Tensor) -> torch.Tensor:
    """The next velocity: towards the goal, away from close players, with some inertia."""
    apart = players[:, :, None] - players[:, None]
    push = (apart * torch.exp(-apart.square().sum(-1, keepdim=True))).sum(2)
    wanted = goals - players + 3 * push
    wanted = wanted * TOP_SPEED / wanted.norm(dim=-1, keepdim=True).clamp(min=TOP_SPEED)
    return torch.lerp(velocity, wanted, 0.3)


def simulate_split(split: str, count: int | None) -> torch.Tensor:
    """Scenes [count, 30, 11, 2] in metres."""
    count = count or DEFAULT_SCENES[split]
    generator = torch.Generator().manual_seed(SEEDS[split])
    court = torch.tensor(COURT)

    def uniform(*shape: int) -> torch.Tensor:
        return torch.rand(count, *shape, generator=generator)

    def random_spots() -> torch.Tensor:
        return torch.lerp(uniform(TEAM, 2) * court, basket, 0.3)

    def random_attacker() -> torch.Tensor:
        return torch.randint(TEAM, (count,), generator=generator)

    basket = torch.where(uniform(1, 1) < 0.5, torch.tensor([0.06, 0.5]), torch.tensor([0.94, 0.5]))
    basket = basket * court
    attackers, spots, holder = random_spots(), random_spots(), random_attacker()
    players = torch.cat([attackers, attackers + 2 * uniform(TEAM, 2) - 1], dim=1)
    velocity = torch.zeros_like(players)
    scene = torch.arange(count)
    ball = players[scene, holder]

    frames = []
    for _ in range(LEAD_IN + PAST + FUTURE):
        spots = torch.where(uniform(TEAM, 1) < NEW_SPOT_CHANCE, random_spots(), spots)
        holder = torch.where(uniform() < PASS_CHANCE, random_attacker(), holder)
        guard_posts = torch.lerp(players[:, :TEAM], basket, 0.2)
        velocity = steer(players, velocity, torch.cat([spots, guard_posts], dim=1))
        players = players + velocity / FRAMES_PER_SECOND
        ball = torch.lerp(ball, players[scene, holder], 0.4)
        frames.append(torch.cat([players, ball[:, None]], dim=1))
    return torch.stack(frames[LEAD_IN:], dim=1)
