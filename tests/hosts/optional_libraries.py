"""Libraries that some hosts need, and that not every Python or torch can run."""

import functools
import importlib

PYG = "torch_geometric.nn"


@functools.cache
def find_import_error(module_name):
    """Return why `module_name` cannot be imported, or None if it can."""
    try:
        importlib.import_module(module_name)
    except Exception as error:  # PyG raises AttributeError on a torch without torch.jit.script
        return f"{module_name} is unavailable: {error!r}"
    return None
