"""Shuts the gate after step 7, and prints each step."""

from small_host import make, train

model = make()


def shut_the_gate(step):
    print(step)
    if step == 7:
        model.future_graph.gate.bias.data.fill_(-1000)


train(model, 20, after=shut_the_gate)
