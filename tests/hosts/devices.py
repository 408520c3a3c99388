"""The device that the test hosts run on: HOST_DEVICE is cpu, strict or cuda.

Hosts take `torch` from here. Its tensor factories then use that device, as if each call had
`device=`, while the layer's own code gets no such help.
"""

import contextlib
import functools
import os
import sys
import types
import warnings
from pathlib import Path
from unittest import mock

import torch as real_torch

NAME = os.environ.get("HOST_DEVICE", "cpu")
if NAME == "strict":
    # Under this file name it is not taken for the host's code: real kernels are no Python at all.
    strict_device = sys.modules["strict_device"] = types.ModuleType("strict_device")
    _source = Path(__file__).with_name("strict_device.py").read_text()
    exec(compile(_source, "<frozen strict_device>", "exec"), vars(strict_device))
DEVICE = real_torch.device(NAME) if NAME == "cpu" else real_torch.device(NAME, 0)
_FACTORIES = "tensor arange zeros ones full empty eye rand randn randint randperm triu_indices"


def _on_device(factory, *args, **kwargs):
    if "generator" in kwargs:  # a CPU generator gives each device the same numbers
        return factory(*args, **kwargs).to(DEVICE)
    return factory(*args, **{"device": DEVICE} | kwargs)


torch = real_torch
if NAME != "cpu":
    torch = types.ModuleType("torch")
    torch.__getattr__ = functools.partial(getattr, real_torch)
    for _name in _FACTORIES.split():
        setattr(torch, _name, functools.partial(_on_device, getattr(real_torch, _name)))


@contextlib.contextmanager
def read_backs():
    """Yields a list of the lines of the layer that made the CPU wait for the device."""
    lines = []

    def note(*_):
        frame = sys._getframe(1)
        while frame and _is_machinery(frame):
            frame = frame.f_back
        if frame and frame.f_globals["__name__"].startswith("sra_patch"):
            lines.append(f"{frame.f_globals['__name__']}:{frame.f_lineno}")

    with contextlib.ExitStack() as stack:
        if NAME == "strict":
            stack.enter_context(mock.patch.object(strict_device, "WAIT_LISTENERS", [note]))
        elif NAME == "cuda":
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", ".*synchronizing CUDA operation")
            warnings.showwarning = note
            real_torch.cuda.set_sync_debug_mode("warn")
            stack.callback(real_torch.cuda.set_sync_debug_mode, "default")
        yield lines


def _is_machinery(frame):
    """Torch, the device, and what only passes the host's own operations on."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    passes_on = frame.f_code.co_name in ("__torch_function__", "wrapped", "_scaler_step")
    return passes_on or package in ("torch", "strict_device", "warnings")
