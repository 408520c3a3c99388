"""Trains and drops a model, and counts the parameters that are still alive."""

import gc
import weakref

from small_host import make, train

model = make()
train(model, 4)
parameters = [weakref.ref(each) for each in model.parameters()]
del model
gc.collect()
print(sum(each() is not None for each in parameters))
