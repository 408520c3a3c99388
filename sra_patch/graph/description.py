"""What we tell the user about a graph: what was patched and checked, or why it could not be."""

import shlex
from typing import Any

from torch import nn

from sra_patch.errors import CannotPatch
from sra_patch.graph import structure
from sra_patch.identity import iterate_modules
from sra_patch.pruning.layers import is_graph_layer
from sra_patch.settings.reading import GRAPH_TOGGLES, RESIDUAL_TOGGLES, START_TOGGLES, Settings
from sra_patch.torch_compat import get_submodules
from sra_patch.tree import Tree

_UNPATCHED = "SRA_DISABLE=1 to run unpatched"
_PASSED = "scenes get what they get alone, and no gradient passes between them"


def describe(name: str, module: nn.Module, problem: CannotPatch | None) -> dict[str, Any]:
    """Plain data, for stderr, the run record and the doctor. The edge checks add theirs."""
    return {
        "name": name,
        "class": type(module).__name__,
        "residual": None if problem else "sum",
        "residual_problem": problem and str(problem),
        "edges": None,
        "builders": [],
        "edge_problem": None,
        "single_scene": False,
    }


def residual_lines(graph: dict[str, Any], settings: Settings) -> list[str]:
    label = f"{graph['name']} ({graph['class']})"
    applied = settings.line((*RESIDUAL_TOGGLES, *START_TOGGLES))
    lines = [f"patched {label}: {applied}"] if applied else []
    if not graph["residual"]:
        return [*lines, f"the residual of {label} is not watched: {graph['residual_problem']}"]
    return lines or [f"watching the residual of {label}"]


def edge_line(name: str, findings: dict[str, Any]) -> tuple[object, str]:
    """What the checks found, after a key under which it is no news the next time."""
    if problem := findings["edge_problem"]:
        return None, f"the edges of {name} could not be checked: {problem}"
    edges, builders = findings["edges"], findings["builders"]
    names = " and ".join(builder["name"] for builder in builders)
    about = name, edges["route"], edges["is_checked"], names, edges.get("changed_at_call")
    if not edges["is_checked"]:
        seen = "a single scene" if findings["single_scene"] else "no messages between agents"
        return about, f"{name} got {seen}; its edges are checked once it gets more"
    batch = f"({edges['batch']}), read as SRA_SCENES={shlex.quote(edges['scenes'])}"
    found = f"{edges['fault'] or 'its edges were right'} {batch}"
    if wrong := [builder for builder in builders if not builder["was_right"]]:
        share = max(builder["crossing_share"] for builder in wrong)
        found = f"{share:.1%} of its edges crossed scenes ({edges['batch']})"
        found += "" if share else ", but they lay in the wrong ones"
    lines = [f"checked {name}: {found}. It runs as written."]
    if edges["route"] == "builder":
        lines = [
            f"patched {names} for {name}: {found}.",
            f"Checked with SRA_SCENES={shlex.quote(edges['scenes'])}: {_PASSED}.",
        ]
        if any(builder["scene_by_scene"] for builder in builders):
            lines.append("The builder cannot be batched, so it runs once for each scene.")
    elif edges["route"] == "forward":
        how = "batched by vmap" if edges["is_batched"] else "in a loop"
        lines = [
            f"patched {name}: {edges['fault']} {batch}.",
            f"No builder can be replaced to mend that, so its forward runs on each scene, {how}. "
            f"Checked: {_PASSED}.",
            "That costs several times the graph's time, and more for many small scenes."
            + (f" {edges['mend']} to get the speed back." if edges["mend"] else ""),
        ]
    if call := edges.get("changed_at_call"):
        lines.append(
            f"The graph has changed. This was found at its call {call}, and calls since the check "
            "before may have mixed scenes."
        )
    return about, "\n".join(lines)


def refusal(label: str, problem: CannotPatch, toggles: tuple[str, ...], settings: Settings) -> str:
    return (
        f"{settings.line(toggles)} is set, but {label} cannot be patched: {problem}.\n"
        f"{problem.remedy}.\nOr run without it: unset {', '.join(settings.changed(toggles))}."
    )


def candidates(tree: Tree) -> dict[str, str]:
    """Modules that may be the graph, each with the SRA_TARGET that would pick it."""
    modules = tree.modules()
    likely = [m for m in modules if structure.has_out_proj(m) and not _is_attention(m)]
    likely = likely or [
        module
        for module in modules
        if "graph" in tree.label(module).lower()
        and not any(map(is_graph_layer, iterate_modules(module)))
    ]
    return {
        tree.label(module): next(
            filter(str.isidentifier, tree.path(module)[::-1]), type(module).__name__
        )
        for module in likely[:10]
    }


def _is_attention(module: nn.Module) -> bool:
    return "k_proj" in get_submodules(module) and "graph" not in type(module).__name__.lower()


def nothing_to_patch(when: str, settings: Settings, seen: dict[str, str]) -> str:
    guess = next(iter(seen.values()), "<the graph's attribute or class name>")
    return (
        f"{settings.line(GRAPH_TOGGLES)} is set, but {when} and no module named "
        f"{' or '.join(settings.target)} was built.\n"
        f"Modules with an out_proj, or named like a graph: {', '.join(seen) or 'none'}.\n"
        f"Set SRA_TARGET={guess}, or SRA_WATCHDOG_STEPS=0 if it is built later, or {_UNPATCHED}."
    )


def never_called(when: str, names: list[str], settings: Settings) -> str:
    return (
        f"{settings.line(GRAPH_TOGGLES)} is set, but {when} and the forward of "
        f"{', '.join(sorted(set(names)))} never ran its out_proj.\n"
        f"Call the graph, or raise SRA_WATCHDOG_STEPS if it joins in later, or set {_UNPATCHED}."
    )
