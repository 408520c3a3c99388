"""Train each named host in a process of its own, and keep all that can be observed of it.

Usage: train_zoo.py FOLDER EDIT_AS_JSON NAME...
"""

import copy
import json
import multiprocessing
import os
import random
import sys
from pathlib import Path

import numpy as np
import zoo_builders  # noqa: F401
import zoo_graphs  # noqa: F401
import zoo_scenes  # noqa: F401
from devices import DEVICE, read_backs, torch
from hand_edit import EDIT
from zoo import CASES, Model


def train(name, folder):
    for stream, suffix in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder / f"{name}.{suffix}", os.O_WRONLY | os.O_CREAT), stream)
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    model = Model(CASES[name]).to(DEVICE)
    if "COMPILE" in os.environ:
        model.forward = torch.compile(model.forward, backend="eager")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    seen, ordinary_waits = {}, []
    # Further sizes try the search for scenes, which does not depend on the device.
    for step, shape in enumerate(CASES[name].batches[: None if DEVICE.type == "cpu" else 2]):
        positions = torch.randn(*shape, 2)
        with read_backs() as waits:
            optimizer.zero_grad()
            seen[f"train {step}"] = output = model.train()(positions)
            (output - positions).square().mean().backward()
            for key, parameter in model.named_parameters():
                if parameter.grad is not None:
                    seen[f"gradient {step} {key}"] = parameter.grad.clone()
            optimizer.step()
            with torch.inference_mode():
                seen[f"sample {step}"] = model.eval()(positions)
        if step and shape == CASES[name].batches[step - 1]:
            ordinary_waits += waits
    vars(model).pop("forward", None)
    with torch.no_grad():
        seen["copy"] = copy.deepcopy(model)(positions)
    seen |= {key: value for key, value in model.named_buffers() if "sra_patch" not in key}
    seen["next random number"] = torch.rand(1)
    (folder / f"{name}.waits").write_text(" ".join(ordinary_waits))
    seen = {key: value.detach().cpu().clone() for key, value in seen.items()}
    torch.save(seen, folder / f"{name}.pt")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    EDIT.update(json.loads(sys.argv[2]))
    for name in sys.argv[3:]:
        process = multiprocessing.get_context("fork").Process(target=train, args=(name, folder))
        process.start()
        process.join()
        (folder / f"{name}.status").write_text(str(process.exitcode))
