"""Compares the values and gradients of three replicas with the hand edit's."""

from replicas import in_parallel
from small_host import batch, close, make, twin_of

model = make()
twin = twin_of(model, edges=True, cap_rel=0.03)
for step in range(12):
    outputs = in_parallel(model, batch(step, 6)), twin(batch(step, 6))
    close(*outputs)
    sum(outputs).square().sum().backward()
close(*([p.grad for p in each.parameters()] for each in (model, twin)), 1e-3)
