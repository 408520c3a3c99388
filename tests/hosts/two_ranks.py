"""Running a function on two gloo ranks, under no launcher that would end one for the other."""

import datetime
import multiprocessing
import os

import torch.distributed as dist


def _as_rank(function, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = dist.FileStore(f"store-{os.getppid()}", 2)
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timeout)
    function(rank)
    dist.destroy_process_group()


def on_two_ranks(function):
    """Prints their exit statuses."""
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=_as_rank, args=(function, rank)) for rank in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    print("statuses", *(process.exitcode for process in ranks))
