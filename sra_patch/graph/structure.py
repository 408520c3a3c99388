"""Finding graphs and their parts by the names and shapes of modules."""

import re

from torch import Tensor, nn

from sra_patch.identity import get_named_children, iterate_modules
from sra_patch.torch_compat import COMPILED_CHILD_NAME, SUBMODULES_KEY, get_submodules

_GATE = re.compile(r"(^|_)gat(e|ing)", re.IGNORECASE)  # not "aggregate"
_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


def is_container(module: nn.Module) -> bool:
    return type(module) in _CONTAINERS


def has_out_proj(module: nn.Module) -> bool:
    """Attention has an out_proj too, but it is no graph."""
    own = vars(module).get(SUBMODULES_KEY, {}).get("out_proj")
    return own is not None and not isinstance(module, nn.MultiheadAttention)


def graphs_within(target: nn.Module) -> list[nn.Module]:
    """The graphs that a module of the target's name stands for: itself, or those that it holds."""
    target = get_submodules(target).get(COMPILED_CHILD_NAME, target)
    if has_out_proj(target):
        return [target]
    holders = [module for module in iterate_modules(target) if has_out_proj(module)]
    if is_container(target):
        children = [child for _, child in get_named_children(target)]
        children = [child for child in children if not holders or holds_out_proj(child)]
        return [graph for child in children for graph in graphs_within(child)]
    if len(holders) > 1:
        return holders
    return [] if type(target).__module__.startswith("torch.") else [target]


def holds_out_proj(module: nn.Module) -> bool:
    return any(has_out_proj(inner) for inner in iterate_modules(module))


def find_out_proj(graph: nn.Module) -> nn.Module | None:
    holder = next((module for module in iterate_modules(graph) if has_out_proj(module)), None)
    return None if holder is None else get_submodules(holder)["out_proj"]


def last_linear(module: nn.Module) -> nn.Module | None:
    layers = [m for m in iterate_modules(module) if isinstance(getattr(m, "weight", None), Tensor)]
    return next((layer for layer in reversed(layers) if weight_of(layer).ndim >= 2), None)


def projection_layer(graph: nn.Module) -> nn.Module | None:
    """The linear layer in which the graph's out_proj ends."""
    out_proj = find_out_proj(graph)
    return None if out_proj is None else last_linear(out_proj)


def projection_weight(graph: nn.Module) -> Tensor | None:
    layer = projection_layer(graph)
    return None if layer is None else weight_of(layer)


def weight_of(layer: nn.Module) -> Tensor:
    return layer.weight  # type: ignore[return-value]


def output_width(layer: nn.Module) -> int:
    weight = weight_of(layer)
    return weight.shape[0] * (weight.shape[2] if hasattr(layer, "adj_inner") else 1)


def named_gate(graph: nn.Module) -> tuple[Tensor | None, Tensor] | None:
    """The weight and bias of the graph's gate, if just one thing in it is called a gate."""
    found: list[tuple[Tensor | None, Tensor | None]] = []
    for name, child in get_named_children(graph):
        if _GATE.search(name) and (layer := last_linear(child)) is not None:
            found.append((weight_of(layer), getattr(layer, "bias", None)))
    found += [(None, p) for name, p in graph.named_parameters(recurse=False) if _GATE.search(name)]
    if len(found) != 1 or found[0][1] is None:
        return None
    return found[0][0], found[0][1]


def containers_within(module: nn.Module) -> list[nn.Module]:
    """Lists of graphs may be filled after they were given their name."""
    if not is_container(module):
        return []
    children = get_named_children(module)
    return [module, *(inner for _, child in children for inner in containers_within(child))]
