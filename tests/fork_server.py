"""Runs scripts in forks of one process that has torch imported, which saves seconds on each.

It reads a request for each script from stdin, and answers with the exit status.
"""

import atexit
import contextlib
import gc
import importlib
import io
import json
import os
import sys
import types

from sra_patch.entry_point import start_layer

# Each would take many scripts a noticeable time to import. Importing the layer does not start it.
PRELOADED_MODULES = [
    "accelerate",
    "dotenv",
    "ema_pytorch",
    "sra_patch.layer",
    "tensorboard.compat.proto.event_pb2",
    "tensorboard.summary.writer.record_writer",
    "torch_geometric.nn",
    "torchmetrics",
    "transformers.pytorch_utils",
]
exit_status = 0


@atexit.register  # before any other handler, so that it runs last
def exit_without_finalizing():
    """Tearing torch down takes longer than most scripts do. With frozen objects, it also makes
    Triton's bindings report leaks."""
    for candidate in [*gc.get_objects(), sys.__stdout__, sys.__stderr__]:
        if issubclass(type(candidate), io.TextIOWrapper | io.BufferedWriter):
            with contextlib.suppress(OSError, ValueError):
                candidate.flush()
    os._exit(exit_status)


def preload_libraries():
    import torch._dynamo

    torch.vmap(torch.neg)(torch.ones(1))  # its first call loads its rules
    for name in PRELOADED_MODULES:
        with contextlib.suppress(Exception):  # the tests that need it fail or are skipped
            importlib.import_module(name)


def serve():
    """Returns only in a child, with its request."""
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def become(script, words, folder, environment, streams):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate([os.devnull, *streams]):
        os.dup2(os.open(path, os.O_RDWR), descriptor)
    sys.argv, sys.path[:1] = (
        [script, *words],
        [os.path.dirname(script), *environment["PYTHONPATH"].split(os.pathsep)],
    )
    start_layer()  # as the start-up files do
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = script
    with open(script) as file:
        code = compile(file.read(), script, "exec")
    exec(code, vars(main))


if __name__ == "__main__":
    server = sys.modules["__main__"]
    try:
        preload_libraries()
        become(**serve())
    except SystemExit as error:
        exit_status = error.code if isinstance(error.code, int) else int(error.code is not None)
        raise
    except BaseException:
        exit_status = 1
        raise
