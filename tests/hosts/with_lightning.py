"""Lightning: train, resume from a checkpoint, and average the weights."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, WeightAveraging
from small_host import batch, close, loss_of, make, twin_of
from stack_reference import STEPS, by_hand, optimizer_for


class Forecaster(lightning.LightningModule):
    def __init__(self, seed=0):
        super().__init__()
        self.net = make(seed=seed)

    def training_step(self, _):
        return loss_of(self.net, self.global_step)

    def validation_step(self, _):
        return loss_of(self.net)

    def configure_optimizers(self):
        return optimizer_for(self)


class FromStepFive(WeightAveraging):
    def should_update(self, step_idx=None, epoch_idx=None):
        return step_idx is not None and step_idx >= 4


def train(model, folder, *callbacks, resume=None):
    saving = ModelCheckpoint(folder, "{step}", save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_steps=STEPS, callbacks=[saving, *callbacks], **quiet
    )
    loader = torch.utils.data.DataLoader(range(2))
    trainer.fit(model, loader, loader, ckpt_path=resume)
    return [each.detach() for each in model.parameters()]


expected = by_hand(make())
close(train(Forecaster(), "whole"), expected[STEPS])
for step in (2, 4):
    close(train(Forecaster(1), f"from{step}", resume=f"whole/step={step}.ckpt"), expected[STEPS])

mean = [torch.stack(each).mean(0) for each in zip(*expected[5:], strict=True)]
sparse_mean = [each * (last != 0) for each, last in zip(mean, expected[STEPS], strict=True)]
close(train(model := Forecaster(), "averaged", FromStepFive()), sparse_mean)
close(train(Forecaster(1), "again", FromStepFive(), resume="averaged/step=6.ckpt"), sparse_mean)
loaded = Forecaster.load_from_checkpoint("averaged/step=8.ckpt")
reloaded = Forecaster(1)
reloaded.load_state_dict(model.state_dict())
for each in (model, loaded, reloaded):
    close(each.net(batch()), twin_of(model.net, edges=True, cap_rel=0.1)(batch()))
    print("alive", int(each.net.future_graph.out_proj.edge_mask.sum()))
