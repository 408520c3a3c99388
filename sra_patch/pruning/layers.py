"""The kinds of layer that have edges to prune. Other libraries' are known by name, not imported."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sra_patch.torch_compat import (
    PARAMETERS_KEY,
    Convolution,
    get_buffers,
    get_parameters,
    get_submodules,
)
from sra_patch.trials import trial

MASK = "edge_mask"
GATES = ("adj_outer", "adj_inner")
_ATTENTION_WEIGHTS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")
_EXPERTS = re.compile("expert|moe", re.IGNORECASE)
# Without it, transformers would take the mask of `down_proj` for a weight to convert.
STACKED_PREFIX = "of_"

Axes = tuple[int, ...] | None


class LayerKind(NamedTuple):
    """One row of the table."""

    name: str
    # The module's own weights of this kind.
    weights: Callable[[Any], list[str]]
    # The axes of such a weight that run over its inputs, or None if we cannot tell.
    input_axes: Callable[[Any], Axes]


def is_graph_layer(module: nn.Module) -> bool:
    return all(isinstance(getattr(module, name, None), Tensor) for name in (*GATES, "weight"))


def _if(is_kind: Callable[[Any], bool]) -> Callable[[Any], list[str]]:
    return lambda module: ["weight"] if is_kind(module) else []


def _is_from(library: str, name: str) -> Callable[[Any], bool]:
    return lambda module: any(
        cls.__name__ == name and cls.__module__.startswith(library) for cls in type(module).__mro__
    )


def _attention_weights(module: nn.Module) -> list[str]:
    is_attention = isinstance(module, nn.MultiheadAttention)
    return [
        name for name in _ATTENTION_WEIGHTS if is_attention and getattr(module, name) is not None
    ]


def _expert_weights(module: nn.Module) -> list[str]:
    counts = [n for name, n in vars(module).items() if type(n) is int and _EXPERTS.search(name)]
    return [
        name
        for name, weight in get_parameters(module).items()
        if weight is not None and not nn.parameter.is_lazy(weight)
        if weight.ndim == 3 and min(weight.shape[1:]) > 1 and "bias" not in name
        if len(weight) in counts or _EXPERTS.search(type(module).__name__ + name)
    ]


def _convolution_inputs(layer: Any) -> Axes:
    if not layer.transposed:
        return (1,)
    return (0,) if layer.groups == 1 else None  # with groups, that axis holds other outputs' too


def _expert_inputs(module: nn.Module) -> Axes:
    if isinstance(is_transposed := getattr(module, "is_transposed", None), bool):
        return (1,) if is_transposed else (2,)
    shapes = {getattr(module, name).shape[1:] for name in _expert_weights(module)}
    # A joined gate and up projection has twice as many outputs as the down projection has inputs.
    found = [(2,) for out, into in shapes if (2 * into, out) in shapes]
    found += [(1,) for into, out in shapes if (out, 2 * into) in shapes]
    return found[0] if len(set(found)) == 1 else None


def _graph_layer_inputs(layer: Any) -> Axes:
    """Its two axes within a group have one size. The first input's gradient tells them apart."""
    shape = layer.weight.shape
    try:
        with trial(layer), torch.inference_mode(False), torch.enable_grad():
            ones = {
                name: torch.ones(x.shape, device=x.device) for name, x in layer.named_parameters()
            }
            first = torch.eye(1, shape[1] * shape[3], device=layer.weight.device)
            buffers = {MASK: ones["weight"].clone()} if MASK in get_buffers(layer) else {}
            ones["weight"].requires_grad_()
            out = torch.func.functional_call(layer, ones | buffers, first)
            [gradient] = torch.autograd.grad(out.sum(), ones["weight"])
    except Exception:  # it takes other inputs than we thought
        return None
    axes = [axis for axis in (2, 3) if not gradient.narrow(axis, 1, shape[axis] - 1).any()]
    return (1, *axes) if len(axes) == 1 else None


KINDS = (
    LayerKind("graph layer", _if(is_graph_layer), _graph_layer_inputs),
    LayerKind("linear", _if(lambda module: isinstance(module, nn.Linear)), lambda _: (1,)),
    LayerKind("attention", _attention_weights, lambda _: (1,)),
    LayerKind(
        "convolution",
        _if(lambda module: isinstance(module, Convolution)),
        _convolution_inputs,
    ),
    LayerKind("Hugging Face Conv1D", _if(_is_from("transformers", "Conv1D")), lambda _: (0,)),
    LayerKind("PyG linear", _if(_is_from("torch_geometric", "Linear")), lambda _: (1,)),
    LayerKind("stacked experts", _expert_weights, _expert_inputs),
)


def kind_of(module: nn.Module) -> LayerKind | None:
    # A layer that is under torch's own pruning or a weight norm holds its weight otherwise.
    has_weights = vars(module).get(PARAMETERS_KEY) or "parametrizations" in get_submodules(module)
    return next((kind for kind in KINDS if kind.weights(module)), None) if has_weights else None


def weight_names(module: nn.Module) -> list[str]:
    """The weights of `module` itself that have edges. A lazy layer has none until it is called."""
    names = kind.weights(module) if (kind := kind_of(module)) else []
    return [name for name in names if not nn.parameter.is_lazy(getattr(module, name))]


def mask_name(weight_name: str) -> str:
    """Where a layer has several weights, each mask names its own."""
    if weight_name in ("weight", "in_proj_weight"):
        return MASK
    if weight_name in _ATTENTION_WEIGHTS:
        return weight_name.removesuffix("weight") + MASK
    return f"{STACKED_PREFIX}{weight_name}_{MASK}"
