"""Tensors that a forward leaves on its module or with a hook, where it runs on each scene in turn.

They hold one scene's values. That does no harm until the script takes them for the batch's.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from sra_patch import nested
from sra_patch.current import current
from sra_patch.identity import iterate_modules
from sra_patch.runtime import Runtime
from sra_patch.torch_compat import disable_subclass_functions, get_forward_hooks, is_in_backward

_HARMLESS = ("__deepcopy__", "__reduce_ex__")


class OneScenesTensor(Tensor):
    """Using it outside the graph stops the run."""

    stored_as: str

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        [name, *_] = [x.stored_as for _, x in nested.tensors((args, kwargs)) if isinstance(x, cls)]
        called = getattr(func, "__name__", "")
        with disable_subclass_functions():
            if called in _HARMLESS:
                return func(args[0].detach().as_subclass(Tensor), *args[1:])
            result = func(*args, **(kwargs or {}))
        is_in_graph = current.context.owner is not None or is_in_backward()
        is_metadata = called == "__get__" and not isinstance(result, Tensor)
        if Runtime.active and not (is_in_graph or is_metadata):
            Runtime.active.stop(
                f"SRA_EDGE_FIX=1 is set, but the script uses {name}, which holds one scene's "
                "values, because the graph's forward runs on each scene in turn.\n"
                "Mend the graph so that it can run on the whole batch, as said above, or have "
                "forward return that tensor with a row for each agent."
            )
        return result


def hooked_layers(graph: nn.Module) -> list[nn.Module]:
    """Those whose output a hook of the script's may keep."""
    return [
        layer
        for layer in iterate_modules(graph)
        if get_forward_hooks(layer) and layer is not graph
        if not all(map(_is_ours, get_forward_hooks(layer).values()))
    ]


@contextlib.contextmanager
def guarded(graph: nn.Module, inputs: Any) -> Iterator[None]:
    """Marks what the block stores. In place, since the script may hold its list or its dict."""
    older = _stored(graph).keys() | {tensor for _, tensor in nested.tensors(inputs)}
    hooked: dict[Tensor, str] = {}

    def note(layer: nn.Module, args: Any, output: Any) -> None:
        name = f"what a hook has kept of a {type(layer).__name__}"
        hooked.update((tensor, name) for _, tensor in nested.tensors((args, output)))

    with contextlib.ExitStack() as hooks:
        for layer in hooked_layers(graph):
            hooks.callback(layer.register_forward_hook(note).remove)
        yield
    for tensor, name in (hooked | _stored(graph)).items():
        if type(tensor) is Tensor and tensor.is_floating_point() and tensor not in older:
            tensor.__class__, tensor.stored_as = OneScenesTensor, name  # type: ignore[attr-defined]


def _stored(graph: nn.Module) -> dict[Tensor, str]:
    return {
        tensor: f"{type(module).__name__}.{path[0]}"
        for module in iterate_modules(graph)
        for path, tensor in nested.tensors(vars(module))
        if type(tensor) is Tensor
    }


def _is_ours(hook: Any) -> bool:
    return getattr(hook, "__module__", "").startswith("sra_patch")
