"""Prints the profile function before and after a first call under torch's profiler."""

import sys

from devices import DEVICE, torch
from small_host import batch
from zoo import Model
from zoo_builders import HandedIn

model = Model(HandedIn).to(DEVICE)
print(sys.getprofile())
with torch.profiler.profile(with_stack=True):
    model(batch())
print(sys.getprofile())
