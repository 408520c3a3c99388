"""Hugging Face's Trainer: train, resume, keep the best model, and load it again."""

import torch
import transformers
from pretrained_host import Config, Forecaster
from small_host import batch, close, twin_of
from stack_reference import STEPS, by_hand, optimizer_for


class InOrder(transformers.Trainer):
    def _get_train_sampler(self, *args):
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def evaluation_loop(self, *args, **kwargs):
        output = super().evaluation_loop(*args, **kwargs)
        output.metrics["eval_loss"] = abs(self.state.global_step - 4)  # step 4 is the best
        return output


def train(model, folder, resume=None, **options):
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=1,
        max_grad_norm=0,
        lr_scheduler_type="constant",
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        remove_unused_columns=False,
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
        **options,
    )
    InOrder(
        model,
        arguments,
        lambda steps: {"positions": batch(steps[0]), "labels": batch(steps[0]).roll(1, 2)},
        train_dataset=list(range(STEPS)),
        eval_dataset=[0],
        optimizers=(optimizer_for(model), None),
    ).train(resume)
    return [each.detach() for each in model.parameters()]


model = Forecaster(Config())
expected = by_hand(model.net)
close(train(model, "whole", load_best_model_at_end=True), expected[4])
for step in (2, 4):
    close(train(Forecaster(Config()), "resumed", f"whole/checkpoint-{step}"), expected[STEPS])
model.save_pretrained("best")
best = Forecaster.from_pretrained("best")
twin = twin_of(best.net, edges=True, cap_rel=0.1, scale=4 / 6)
close(best.net(batch()), twin(batch()))
print("alive", int(best.net.future_graph.out_proj.edge_mask.sum()))
