import functools
import gc
import os
import socket
import sys
from pathlib import Path

import pytest
from hypothesis import settings

sys.path.insert(0, str(Path(__file__).parent / "hosts"))
pytest.register_assert_rewrite("support")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("SRA_")]:
    del os.environ[name]
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or looking for a GPU would rule out forks


def pytest_addoption(parser):
    described = "what the zoo and the lifecycle tests run on, beside the CPU"
    parser.addoption("--device", choices=["strict", "cuda"], default="strict", help=described)


@pytest.fixture
def accelerator(request):
    """The value of HOST_DEVICE that puts a test's host on the second device."""
    import torch

    name = request.config.getoption("--device")
    if name == "strict" and not hasattr(torch._C, "_acc"):
        pytest.skip("this torch has no back ends in Python")
    return name


@pytest.fixture(params=["cpu", "accelerator"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("accelerator")


@pytest.fixture
def script(tmp_path):
    """Run a file of tests/scripts, or a few lines that have the names of `small_host`."""
    from support import run_script

    return functools.partial(run_script, tmp_path)


@pytest.fixture
def unused_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.fixture
def small_heap():
    """The layer searches the heap as it is switched on, and a test process has a large one."""
    gc.freeze()
    yield
    gc.unfreeze()
