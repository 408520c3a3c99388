"""Prints the exit status of a worker that runs a model. Usage: START_METHOD GRAPH_NAME...

Only the workers import torch, so the layer starts after their exit handlers were reset.
"""

import multiprocessing
import sys


def evaluate_model(graph_name):
    from small_host import batch, make, ratio

    make(name=graph_name)(batch())
    if graph_name == "future_graph":
        print(round(ratio(make().future_graph), 4), flush=True)


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    for name in sys.argv[2:]:
        process = context.Process(target=evaluate_model, args=(name,))
        process.start()
        process.join()
        print(process.exitcode, flush=True)
