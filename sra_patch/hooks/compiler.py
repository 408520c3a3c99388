"""Wrapping what torch.compile returns, so that calls which need trial calls run uncompiled."""

import functools
from typing import Any

import torch
from torch import nn

from sra_patch import compiling
from sra_patch.hooks.first_run import FirstRun
from sra_patch.runtime import Original, Runtime
from sra_patch.torch_compat import check_compiler_names, is_compiling, restore_step_hooks


def install(runtime: Runtime) -> None:
    runtime.wrap(torch, "compile", functools.partial(_compile, runtime))


def _compile(runtime: Runtime, original: Original, model: Any = None, **options: Any) -> Any:
    compiled, first_run = original(model, **options), runtime.feature(FirstRun)
    check_compiler_names(compiled)
    restore_step_hooks()
    runtime.emit("on_compile")
    if isinstance(model, nn.Module):
        first_run.note(model)  # torch warns of global hooks on a compiled module
    if model is None:
        return compiled
    must_stay_whole = options.get("fullgraph") or runtime.settings.edge_fix
    is_module = isinstance(compiled, nn.Module)
    run_compiled = compiled.forward if is_module else compiled
    is_first = True

    @functools.wraps(run_compiled)
    def run(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_first
        if is_compiling() or Runtime.active is not runtime:
            return run_compiled(*args, **kwargs)
        runtime.next_forward.announce(model)
        if must_stay_whole:
            was_first, is_first = is_first, False
            needs = [each.needs_eager_call(model, was_first) for each in runtime.listeners]
            if any(needs) or (was_first and first_run.is_awaited):
                with compiling.compiler_off():
                    return model(*args, **kwargs)
        result = run_compiled(*args, **kwargs)
        runtime.emit("on_compiled_call")
        return result

    if not is_module:
        return run
    compiled.forward = run
    return compiled
