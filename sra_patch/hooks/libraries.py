"""Hooks on what reads checkpoints, and on what would trip over our buffers."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import wrapt
from torch import nn
from torch.optim.swa_utils import AveragedModel

from sra_patch.checkpoints import files, keys
from sra_patch.identity import iterate_modules, remove_duplicates
from sra_patch.runtime import Original, Runtime
from sra_patch.torch_compat import DDP_BUFFERS_METHOD, get_buffers


def install(runtime: Runtime) -> None:
    runtime.wrap(torch, "load", functools.partial(_torch_load, runtime))
    runtime.wrap(nn.parallel.DistributedDataParallel, DDP_BUFFERS_METHOD, _send_once)
    runtime.wrap(AveragedModel, "update_parameters", functools.partial(_average, runtime))
    runtime.wrap(nn.Module, "to_empty", _empty_all_but_ours)
    for name, hook in (
        ("safetensors", _watch_safetensors),
        ("torch.distributed.checkpoint.default_planner", _watch_planner),
    ):
        wrapt.register_post_import_hook(functools.partial(_if_active, runtime, hook), name)


def _if_active(runtime: Runtime, hook: Callable[[Runtime, Any], None], library: Any) -> None:
    if Runtime.active is runtime:
        hook(runtime, library)


def _torch_load(runtime: Runtime, original: Original, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    for _, state_dict in files.state_dicts(result):
        runtime.emit("on_read", state_dict)
    return result


def _watch_safetensors(runtime: Runtime, library: Any) -> None:
    def safe_open(original: Original, _: Any, args: Any, kwargs: Any) -> Any:
        handle = original(*args, **kwargs)
        if Runtime.active is runtime:
            with original(args[0] if args else kwargs["filename"], "pt") as file:
                wanted = filter(keys.is_worth_noting, file.keys())
                runtime.emit("on_read", {key: file.get_tensor(key) for key in wanted})
        return handle

    # A proxy rather than a function, because safe_open is a class.
    original = library.safe_open
    runtime.replace_imported("safe_open", original, wrapt.FunctionWrapper(original, safe_open))


def _watch_planner(runtime: Runtime, library: Any) -> None:
    """torch.distributed.checkpoint reads only the keys that the model has, and all of those."""

    def plan(original: Original, state_dict: Any, metadata: Any, *args: Any, **kw: Any) -> Any:
        wanted = dict(state_dict)
        runtime.emit("on_partial_read", wanted, list(metadata.state_dict_metadata))
        return original(wanted, metadata, *args, **kw)

    runtime.wrap(library, "create_default_local_load_plan", plan)


def _send_once(original: Original, parallel: Any) -> None:
    """DDP sends our buffers as it is built. Each forward would add a collective to the host's."""
    original(parallel)
    buffers = parallel.named_module_buffers
    for key in keys.ours_in(buffers):
        del buffers[key]
    parallel.modules_buffers = list(buffers.values())


def _average(runtime: Runtime, original: Original, averaged: Any, model: nn.Module) -> None:
    """It would subtract one mask from another. Its copy follows our masks and counts anyway."""
    with _our_buffers_hidden([*iterate_modules(averaged), *iterate_modules(model)]):
        original(averaged, model)
    runtime.emit("on_averaged", averaged.module, model)


def _empty_all_but_ours(original: Original, model: nn.Module, **options: Any) -> nn.Module:
    """The script will fill its own tensors again, and knows nothing of ours."""
    with _our_buffers_hidden(iterate_modules(model)) as hidden:
        original(model, **options)
    for buffers, key, buffer in hidden if options["device"] is not None else ():
        buffers[key] = buffer if buffer.is_meta else buffer.to(options["device"])
    return model


@contextlib.contextmanager
def _our_buffers_hidden(modules: Iterable[nn.Module]) -> Iterator[list[tuple[Any, str, Any]]]:
    ours = [
        (buffers, key, buffers[key])
        for buffers in map(get_buffers, remove_duplicates(modules))
        for key in keys.ours_in(buffers)
    ]
    try:
        for buffers, key, _ in ours:
            buffers[key] = None
        yield ours
    finally:
        for buffers, key, buffer in ours:
            buffers[key] = buffer
