"""What a checkpoint says of its graphs and its masks."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from sra_patch.checkpoints import files, keys
from sra_patch.errors import UsageError
from sra_patch.pruning import sparsity
from sra_patch.pruning.layers import MASK
from sra_patch.settings.reading import shell_line
from sra_patch.settings.table import is_named

HEALTHY, DEAD, UNREADABLE = 0, 1, 2
_PROJECTION = re.compile(r"(.*\.|)out_proj\.(.+)")


def inspect(path: Path, targets: tuple[str, ...]) -> dict[str, Any]:
    found: dict[str, Any] = {"file": str(path), "graphs": [], "pruning": [], "error": None}
    projections = []
    try:
        for place, state in files.state_dicts(files.load(path)):
            where = ".".join(map(str, place))
            projections += _projections(where, state)
            found["pruning"] += _masks(where, state)
    except UsageError as error:
        return found | {"error": str(error), "status": UNREADABLE}
    except RuntimeError:
        cause = f"{path} holds sparse, quantized or meta weights, which cannot be inspected."
        return found | {"error": cause, "status": UNREADABLE}
    named = [p for p in projections if p["settings"] or is_named(p["name"].split("."), targets)]
    # A renamed graph is still worth a verdict. Attention layers have an out_proj too.
    found["graphs"] = named or [p for p in projections if _may_be_graph(p["name"])]
    if not found["graphs"] and not found["pruning"]:
        cause = f"{path} holds no {' or '.join(targets)} with an out_proj, and no masks."
        return found | {"error": cause + "\nName the graph with --target.", "status": UNREADABLE}
    is_dead = any(graph["out_proj"] != "alive" for graph in found["graphs"])
    return found | {"status": DEAD if is_dead else HEALTHY}


def _may_be_graph(name: str) -> bool:
    attribute = name.rpartition(".")[2].lower()
    return "graph" in name.lower() and "attn" not in attribute and "attention" not in attribute


def _projections(where: str, state: Any) -> list[dict[str, Any]]:
    tensors: dict[str, dict[str, Any]] = {}
    for key, tensor in state.items():
        if torch.is_tensor(tensor) and (match := _PROJECTION.fullmatch(str(key))):
            tensors.setdefault(match[1], {})[match[2]] = tensor
    settings = {at: s for at, s in keys.read(state).items() if isinstance(s, keys.SavedSettings)}
    graphs = []
    for prefix, parts in tensors.items():
        weights = [x for name, x in parts.items() if name.endswith("weight") and x.ndim >= 2]
        is_attention = any(prefix + name in state for name in ("in_proj_weight", "q_proj_weight"))
        is_inner = any(prefix != outer and prefix.startswith(outer) for outer in tensors if outer)
        if not weights or is_attention or is_inner:
            continue
        saved = next((each for at, each in settings.items() if prefix.startswith(at)), None)
        health = _health(weights[-1], parts.values())
        norm = float(weights[-1].detach().double().norm())
        graphs.append(
            {
                "name": ".".join(filter(None, (where, prefix[:-1]))),
                "out_proj": health,
                "weight_norm": None if health == "non-finite" else norm,
                "settings": saved and saved.variables,
                "steps": saved and round(saved.steps),
                "trained_at_scale_0": bool(saved and saved.variables.get("SRA_GATE_SCALE") == "0"),
            }
        )
    return graphs


def _health(last_weight: torch.Tensor, tensors: Iterable[torch.Tensor]) -> str:
    """In double precision, since torch has neither test for 8-bit floats."""
    if not all(tensor.double().isfinite().all() for tensor in tensors):
        return "non-finite"
    return "alive" if last_weight.double().any() else "zero"


def _masks(where: str, state: Any) -> list[dict[str, Any]]:
    """One summary for each model in `state`: an EMA helper holds two."""
    models: dict[str, dict[str, tuple[int, int]]] = {}
    counted = set()
    for mask_key, weight_key in keys.masks_in(state):
        key = weight_key or mask_key.removesuffix(MASK).rstrip("._")
        head, _, rest = key.partition(".")
        is_copy = head in ("online_model", "ema_model")
        model = ".".join(filter(None, (where, head if is_copy else "")))
        memory = model, state[weight_key or mask_key].data_ptr()
        if memory not in counted:  # tied weights count once
            counted.add(memory)
            mask = state[mask_key]
            name = (rest if is_copy else key).removesuffix(".weight")
            models.setdefault(model, {})[name] = int(mask.count_nonzero()), mask.numel()
    return [{"name": model, **sparsity.summarise(layers)} for model, layers in models.items()]


def report(found: dict[str, Any]) -> str:
    lines = []
    for graph in found["graphs"]:
        norm = f" (norm {graph['weight_norm']:.3g})" if graph["out_proj"] == "alive" else ""
        trained = "no settings recorded"
        if graph["settings"]:
            trained = f"{graph['steps']} steps with {shell_line(graph['settings'])}"
        if graph["trained_at_scale_0"]:
            trained += ". It was trained at scale 0, so the model has never used this graph"
        lines.append(
            f"{graph['name'] or 'graph'}: out_proj is {graph['out_proj']}{norm}; {trained}"
        )
    for masks in found["pruning"]:
        lines += [f"{masks['name'] or 'model'}:", *(f"  {line}" for line in sparsity.lines(masks))]
    verdict = "DEAD" if found["status"] == DEAD else "healthy"
    return "\n  ".join([f"{found['file']}: {verdict}", *lines])
