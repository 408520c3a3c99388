"""Sends a model to a spawned worker, which trains it and prints whether it is capped."""

import torch
from small_host import make, ratio, train


def work(rank, model):
    assert ratio(model.future_graph) == 0
    train(model, 3)
    print(0 < ratio(model.future_graph) < 0.0301)


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, (make(),))
