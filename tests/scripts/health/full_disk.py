"""Trains on while the record's metrics go to a full disk for four steps."""

import glob
import os

from small_host import make, train

model = make()
train(model, 1)
[metrics] = glob.glob("record/*/metrics.jsonl")
os.rename(metrics, "aside")
os.symlink("/dev/full", metrics)
train(model, 4)
os.replace("aside", metrics)
train(model, 3)
