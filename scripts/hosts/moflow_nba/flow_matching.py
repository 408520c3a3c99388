"""The stand-in's training loss and sampler: flow matching that predicts the clean future."""

import torch
from nba_data import AGENTS, FUTURE
from nba_model import Forecaster, Prediction
from nba_options import Options
from torch import nn
from torch.nn import functional

FLOW_UNIT = 20.0  # metres; the flow runs on futures within about [-1, 1]
FUTURE_STD = 2.5 / FLOW_UNIT
DRAFT_WEIGHT = 0.5
RANKING_WEIGHT = 0.1


def mean_distance(paths: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(paths - truth, dim=-1).mean(-1)


class FlowMatcher(nn.Module):
    def __init__(self, model: Forecaster, options: Options) -> None:
        super().__init__()
        self.model = model
        self.config = options.flow
        self.tied_noise = options.tied_noise
        self.in_scaling = options.fm_in_scaling
        self.trains_graph_on_truth = options.graph_input == "truth"

    def noise_shape(self, scenes: int) -> tuple[int, ...]:
        return scenes, 1 if self.tied_noise else self.model.samples, AGENTS, FUTURE, 2

    def predict(
        self,
        past: torch.Tensor,
        context: torch.Tensor,
        noisy: torch.Tensor,
        time: torch.Tensor,
        known: torch.Tensor | None,
    ) -> Prediction:
        """`known` is the best future at hand: the truth, or the previous step's prediction."""
        if self.in_scaling:
            noisy = noisy / torch.hypot(time * FUTURE_STD, 1 - time).view(-1, 1, 1, 1, 1)
        return self.model(past, context, noisy, time, known if self.trains_graph_on_truth else None)

    def forward(self, past: torch.Tensor, future: torch.Tensor) -> torch.Tensor:
        """The loss at one random time per scene."""
        scenes, device = len(past), past.device
        time = torch.sigmoid(1.5 * torch.randn(scenes, device=device) - 0.5)
        t = time.view(-1, 1, 1, 1, 1)
        noise = torch.randn(self.noise_shape(scenes), device=device)
        noisy = t * future[:, None] / FLOW_UNIT + (1 - t) * noise
        # Late in the flow the input gives the answer away. Mostly hiding it there keeps the K
        # samples apart, where they would otherwise all learn to copy it.
        shown = torch.rand(scenes, 1, AGENTS, 1, 1, device=device) > torch.sigmoid(20 * (t - 0.5))
        context = self.model.encode(past)
        return self.loss(self.predict(past, context, noisy * shown, time, future[:, None]), future)

    def loss(self, prediction: Prediction, future: torch.Tensor) -> torch.Tensor:
        """Train each agent's nearest sample, and the scores to pick it."""
        error, nearest = mean_distance(prediction.future, future[:, None]).min(1)
        index = nearest[:, None]
        draft = prediction.draft.take_along_dim(index[..., None, None], dim=1)
        draft_error = mean_distance(draft, future[:, None])
        uncertainty = prediction.uncertainty.gather(1, index)
        # The negative log-likelihood of an exponentially distributed error.
        surprise = draft_error.detach() / uncertainty + uncertainty.log()
        return (
            error.mean()
            + DRAFT_WEIGHT * draft_error.mean()
            + RANKING_WEIGHT * functional.cross_entropy(prediction.score, nearest)
            + self.config.uncertainty_weight * surprise.mean()
        )

    @torch.inference_mode()
    def take_euler_step(
        self,
        past: torch.Tensor,
        context: torch.Tensor,
        state: torch.Tensor,
        step: int,
        previous: torch.Tensor | None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the next state and the predicted future. As in MoFlow, each step has its own
        `inference_mode` block, and the loop around it runs under `no_grad`."""
        steps = self.config.sampling_steps
        time = past.new_full((len(past),), step / steps)
        future = self.predict(past, context, state, time, previous).future
        # The velocity is (clean - state) / (1 - t), and dt is 1 / steps.
        return state + (future / FLOW_UNIT - state) / (steps - step), future

    @torch.no_grad()
    def sample(self, past: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """K futures [B, K, A, FUTURE, 2] by Euler steps, each fed the one before."""
        context = self.model.encode(past)
        state = torch.randn(self.noise_shape(len(past)), generator=generator).to(past.device)
        previous = None
        for step in range(self.config.sampling_steps):
            state, previous = self.take_euler_step(past, context, state, step, previous)
        return state * FLOW_UNIT
