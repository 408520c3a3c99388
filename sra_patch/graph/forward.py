"""All that is put on a host's code: a function on the graph's class, and a hook on its out_proj."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from sra_patch.compiling import eagerly
from sra_patch.current import HostCall, current
from sra_patch.errors import CannotPatch
from sra_patch.graph import bypass, structure
from sra_patch.graph.call import STATE, graph_of
from sra_patch.runtime import Runtime
from sra_patch.torch_compat import FORWARD_HOOKS_KEY, TRACES_MODES, get_forward_hooks


def patch(module: nn.Module, runtime: Runtime) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        raise CannotPatch("it is compiled by TorchScript", "Use it unscripted, or torch.compile")
    out_proj = structure.find_out_proj(module)
    if out_proj is not None and _after_projection not in get_forward_hooks(out_proj).values():
        runtime.undo.callback(out_proj.register_forward_hook(_after_projection).remove)
    forward = type(module).forward
    if getattr(forward, "patched_by", None) is runtime:
        return

    # A plain function: torch.compile skips wrapt's wrappers without a word.
    @functools.wraps(forward)
    def patched_forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        call = HostCall(self, forward, (args, kwargs))
        return _dispatch(call) if TRACES_MODES else eagerly(_dispatch, call)

    patched_forward.patched_by = runtime  # type: ignore[attr-defined]
    runtime.replace(type(module), "forward", patched_forward)


def _dispatch(call: HostCall) -> Any:
    if current.context.owner is call.module:  # super().forward(...)
        return call.forward(call.module, *call.inputs[0], **call.inputs[1])
    graph = getattr(call.module, STATE, None)
    return call.run() if graph is None else graph.call(call)


def remove_hook(state: dict[str, Any]) -> None:
    """Copies get the hook again when they are attached."""
    hooks = state.get(FORWARD_HOOKS_KEY, {})
    if _after_projection in hooks.values():
        kept = (item for item in hooks.items() if item[1] is not _after_projection)
        state[FORWARD_HOOKS_KEY] = type(hooks)(kept)


def _after_projection(out_proj: nn.Module, args: Any, output: Any) -> Any:
    context = current.context
    if context.projection_watcher is not None:
        return context.projection_watcher.after_projection(args, output)
    if context.owner is None and isinstance(output, Tensor):
        return eagerly(_follow_stray, out_proj, output)
    return None


def _follow_stray(out_proj: nn.Module, output: Tensor) -> Tensor | None:
    runtime = Runtime.active
    owners = map(graph_of, runtime.tree.ancestors(out_proj)) if runtime else ()
    graph = next(filter(None, owners), None)
    return bypass.follow(output, graph) if graph and graph.alters_calls else None
