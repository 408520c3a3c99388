"""Activates with one cap after another, and at last without deactivating first."""

import os

from small_host import make, ratio

import sra_patch

model = make()
plain = ratio(model.future_graph)
for cap in ("0.03", "0.1"):
    os.environ["SRA_RES_CAP_REL"] = cap
    sra_patch.activate()
    print(round(ratio(model.future_graph), 4))
    sra_patch.deactivate()
    assert ratio(model.future_graph) == plain
sra_patch.activate()
os.environ["SRA_RES_CAP_REL"] = "0.2"
sra_patch.activate()
