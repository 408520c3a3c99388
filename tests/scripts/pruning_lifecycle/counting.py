"""What the scripts of this folder print."""


def gate_zeros(model):
    return int((model.future_graph.gate.weight == 0).sum())
