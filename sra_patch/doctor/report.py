"""The doctor's findings as text."""

import collections
from typing import Any

from sra_patch.doctor.diagnosis import is_checked, needs_no_variables
from sra_patch.pruning.sparsity import some
from sra_patch.settings.reading import shell_line

_MOST_ROWS = 25


def report(findings: dict[str, Any]) -> str:
    stopped = findings["stopped_because"]
    ending = "was stopped by the layer" if findings["stop_message"] else "ended by itself"
    lines = [f"The script was stopped when {stopped}." if stopped else f"The script {ending}."]
    lines += [f"It was not allowed to run: {command}" for command in findings["skipped_commands"]]
    if findings["new_files"]:
        lines.append(f"It has left new files: {some(findings['new_files'])}")
    for graph in findings["graphs"]:
        lines += ["", *_graph_lines(graph)]
    if (sampling := findings.get("sampling")) and sampling["steps"]:
        lines += ["", *_pass_lines(sampling), "", *_input_lines(sampling)]
    wants_detail = not findings["graphs"] or any("PRUNE" in name for name in findings["settings"])
    for model in findings["pruning"]:
        headline, *detail = _pruning_lines(model)
        lines += ["", headline]
        if wants_detail:
            lines += detail
    advice = findings["advice"]
    lines += ["", "Why:", *(f"  {reason}" for reason in advice["reasons"])]
    nothing = "(no variables)" if needs_no_variables(findings) else "(cannot tell; see above)"
    return "\n".join([*lines, "Use:", f"  {advice['line'] or nothing}"])


def _graph_lines(graph: dict[str, Any]) -> list[str]:
    calls = f"{graph['calls']} calls" if graph["calls"] else "whose first call did not return"
    lines = [f"graph     {graph['name']} ({graph['class']}), {calls}"]
    if is_checked(graph):
        edges = graph["edges"]
        reading = shell_line({"SRA_SCENES": edges["scenes"]})
        lines.append(f"scenes    {edges['batch']}, read as {reading}")
        lines.append(f"edges     {edges['fault'] or 'each scene is as it is alone, and apart'}")
    for builder in graph["builders"]:
        lines.append(
            f"builder   {builder['name']}: {builder['crossing_share']:.1%} of its edges cross "
            "scenes"
        )
    if "ratio" in graph:
        lines.append(_row("", ["median", "p99", "max"]))
        for label, key in (("|res|", "res_norm"), ("|orig|", "orig_norm"), ("ratio", "ratio")):
            lines.append(_row(label, [_number(x) for x in graph[key].values()]))
        for cap, share in graph["would_clip"].items():
            lines.append(f"{cap:<21} would clip {share:6.1%} of nodes")
    reaches = {True: "reaches", False: "does NOT reach", None: "was never computed for"}
    lines.append(f"gradient  {reaches[graph['gradient_reaches_out_proj']]} out_proj")
    if graph["in_optimizer"] is False:
        lines.append("trained   NO: it is in no optimizer")
    if graph["in_checkpoint"] is not None:
        verdict = "yes" if graph["in_checkpoint"] else "NO: it is in no checkpoint that was saved"
        lines.append(f"saved     {verdict}")
    return lines


def _pass_lines(sampling: dict[str, Any]) -> list[str]:
    steps = sampling["steps"]
    arms = [arm.replace("SRA_RES_CAP_REL=", "cap ") for arm in steps[0]["drift"]]
    lines = [
        f"sampling  {len(steps)} calls of {sampling['graph']}. The ratio is the median, before any "
        "cap."
    ]
    if arms:
        lines.append(
            f"{'':10}Drift of {sampling['drift_of']} from the same pass with the graph off:"
        )
    lines.append(_row("step", ["ratio", *arms]))
    if sampling["training_ratio"]:
        lines.append(_row("training", [_number(sampling["training_ratio"]["median"])]))
    stride = len(steps) // _MOST_ROWS + 1
    for step in [*steps[:-1:stride], steps[-1]]:
        ratio = _number(step["ratio"]["median"]) if step["ratio"] else ""
        drifts = [_number(drift, ".2%") for drift in step["drift"].values()]
        lines.append(_row(str(step["step"]), [ratio, *drifts]))
    return lines


def _input_lines(sampling: dict[str, Any]) -> list[str]:
    width = max(map(len, ["argument", *sampling["inputs"]])) + 2
    rows = {"argument": {"training": "in training", "sampling": "in sampling"}} | sampling["inputs"]
    return [
        f"{name:<{width}}{row['training'] or 'not seen':<14}{row['sampling']}"
        + ("  <- mismatch" if name in sampling["mismatched_inputs"] else "")
        for name, row in rows.items()
    ]


def _pruning_lines(model: dict[str, Any]) -> list[str]:
    target = shell_line({"SRA_PRUNE_TARGET": model["target"]}) if model["target"] else "by default"
    kinds = collections.Counter(model["layers"].values())
    return [
        f"pruning   {target} would take {model['edges']:,} of the {model['model_weights']:,} "
        f"values in the weight matrices of {model['model']}",
        f"  kinds   {', '.join(f'{kind} ({count})' for kind, count in kinds.items())}",
        f"  layers  {some(list(model['layers']))}",
        f"  dense   {some(model['left_dense']) or 'none'}",
    ]


def _row(label: str, cells: list[str]) -> str:
    return f"{label:10}" + "".join(f"{cell:>11}" for cell in cells)


def _number(value: float | None, form: str = ".3g") -> str:
    return "non-finite" if value is None else format(value, form)
