"""Prints for four averages, a clone and two snapshots whether each has the model's mask."""

import copy

from ema_pytorch import EMA
from pruning_host import Mixed
from small_host import train

model = Mixed()
ema, by_hand = EMA(model, update_every=1, update_after_step=0), Mixed()
late, teacher = copy.deepcopy(model), copy.deepcopy(model)
by_loading, best = Mixed(), Mixed()


def update(step):
    pairs = zip(by_loading.named_parameters(), model.parameters(), strict=True)
    by_loading.load_state_dict({n: a.lerp(b, 0.1) for (n, a), b in pairs}, strict=False)
    if step < 3:
        best.load_state_dict(copy.deepcopy(model.state_dict()))
    ema.update()
    for average in [by_hand] + [late] * (step > 4):
        for a, b in zip(average.parameters(), model.parameters(), strict=True):
            a.data.lerp_(b, 0.1)


train(model, 8, after=update)
clone = copy.deepcopy(model)
train(clone, 3)
mask = model.state_dict()["layers.0.edge_mask"]
for other in (ema.ema_model, by_hand, by_loading, late, clone, teacher, best):
    same = other.state_dict()["layers.0.edge_mask"].equal(mask)
    print(same, int((other.layers[0].weight == 0).sum()))
