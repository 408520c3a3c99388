"""What each training stack must come to: a plain loop, edited by hand."""

from hand_edit import EDIT
from small_host import loss_of, torch, twin_of

VARIABLES = {
    "SRA_EDGE_FIX": "1",
    "SRA_RES_CAP_REL": "0.1",
    "SRA_WARMUP_STEPS": "6",
    "SRA_PRUNE_AT_STEP": "3,6",
    "SRA_PRUNE_FRACTION": "0.3",
}
STEPS, RATE = 8, 0.05


def optimizer_for(model):
    return torch.optim.SGD(model.parameters(), RATE, momentum=0.9)


def by_hand(model, batches=lambda step: [step], **edit):
    """The parameters before training and after each step. `batches` gives a step's seeds."""
    twin = twin_of(model)
    twin._forward_hooks.clear()
    optimizer = optimizer_for(twin)
    masks = {p: torch.ones_like(p) for p in twin.twin_graph.parameters() if p.ndim == 2}
    history = [[p.detach().clone() for p in twin.parameters()]]
    for step in range(STEPS):
        EDIT.update({"edges": True, "cap_rel": 0.1} | edit)
        EDIT["scale"] = edit.get("scale", 1) * min(step / 6, 1)
        optimizer.zero_grad()
        torch.stack([loss_of(twin, seed) for seed in batches(step)]).mean().backward()
        optimizer.step()
        for weight, mask in masks.items():
            if step + 1 in (3, 6):
                sizes = weight.detach().abs().masked_fill(mask == 0, torch.inf).flatten()
                mask.view(-1)[sizes.argsort(stable=True)[: int(mask.sum() * 0.3)]] = 0
            weight.data *= mask
        history.append([p.detach().clone() for p in twin.parameters()])
    EDIT.clear()
    return history
