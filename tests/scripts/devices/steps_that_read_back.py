"""Trains with an EMA, a teacher and a scaler, and prints the steps that wait for the device."""

from devices import DEVICE, read_backs, torch
from ema_pytorch import EMA
from hand_edit import nearest
from small_host import FutureGraph, batch, loss_of, make


class WithBatchVector(FutureGraph):
    def connect(self, points, batch):
        return nearest(points, 2)

    def forward(self, x):
        nodes = x.flatten(0, 2)
        batch = torch.arange(len(nodes)) // x.shape[2]
        senders, receivers = self.connect(nodes.detach(), batch)
        sent = self.message(nodes)[senders]
        inbox = torch.zeros_like(nodes).index_add(0, receivers, sent)
        return x + self.opening(x) * self.out_proj(inbox.view_as(x))


model, teacher = make(WithBatchVector), make(WithBatchVector).requires_grad_(False)
ema = EMA(model, update_every=1, update_after_step=0)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
scaler = torch.amp.GradScaler(DEVICE.type)
for step in range(1, 57):
    with read_backs() as waits:
        optimizer.zero_grad()
        loss = loss_of(model, step) + 0 * teacher(batch()).sum()
        scaler.scale(loss * (torch.inf if step in (5, 40) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        ema.update()
    if waits and step > 10:
        print(step)
state = model.cpu().state_dict()
print(int(state["future_graph.message.edge_mask"].sum()))
