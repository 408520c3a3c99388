"""The small host as a Hugging Face model."""

import torch
import transformers
from small_host import Net


class Config(transformers.PretrainedConfig):
    model_type = "forecaster"


class Forecaster(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.net = Net()
        self.post_init()

    def _init_weights(self, module):
        if isinstance(module, torch.nn.Linear):
            module.reset_parameters()

    def forward(self, positions, labels):
        return {"loss": (self.net(positions) - labels).square().mean()}
