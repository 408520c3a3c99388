"""Loads by transformers, accelerate and torch.distributed, and counts the pruned weights."""

import accelerate
from pretrained_host import Config, Forecaster
from small_host import batch, train
from torch.distributed.checkpoint import state_dict as distributed

model = Forecaster(Config())
train(model.net, 5)
for key in model.state_dict().keys() - dict(model.named_parameters()):
    model.get_buffer(key)
model.save_pretrained("saved")
others = [Forecaster.from_pretrained("saved"), Forecaster(Config()), Forecaster(Config())]
accelerate.load_checkpoint_in_model(others[1], "saved/model.safetensors", {"": "cpu"})
distributed.set_model_state_dict(others[2], distributed.get_model_state_dict(model))
for other in others:
    assert other.net(batch()).equal(model.net(batch()))
    train(other.net, 2)
    print(int((other.net.future_graph.out_proj.weight == 0).sum()))
