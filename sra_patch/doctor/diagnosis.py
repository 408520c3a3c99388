"""From the doctor's findings to advice. Needs no torch."""

from typing import Any

from sra_patch.settings import VARIABLES
from sra_patch.settings.reading import LOCATING, PRUNING, shell_line

# Files in the folder that the doctor shares with the script.
FINDINGS, WANTS_SAMPLING, WANTS_CHECKPOINT = "findings.json", "wants-sampling", "wants-checkpoint"
USUAL_CAPS = {"SRA_RES_CAP_REL": (0.01, 0.03, 0.1), "SRA_RES_CAP": (0.5, 1.0, 3.0, 6.0)}
UNCAPPED = "uncapped"
# The drift that needs no cap, with and without an input that differs between training and
# sampling. They are rules of thumb from the example host: see docs/figures.md.
_HARMLESS_DRIFT, _HARMLESS_IF_MATCHED = 0.02, 0.05
_STEPS_OF_A_YOUNG_MODEL = 200


def advise(findings: dict[str, Any]) -> dict[str, Any]:
    """The variables to use, and the reasons. Each piece of advice may add to `variables`."""
    graphs, settings = findings["graphs"], findings["settings"]
    if message := findings["stop_message"]:
        return _advise_after_stop(findings, message)
    variables = {name: settings[name] for name in (*LOCATING, *PRUNING) if name in settings}
    reasons = [] if graphs else [_graph_advice(findings, variables)]
    for graph in graphs:
        reasons.append(_edge_advice(graph, variables))
        if graph["residual_problem"]:
            reasons.append(f"The residual cannot be capped: {graph['residual_problem']}.")
        if graph["gradient_reaches_out_proj"] is False:
            reasons.append("No gradient reaches out_proj, so the graph cannot learn: fix that.")
        reasons += _get_training_advice(graph, findings)
    if any("ratio" in graph for graph in graphs):
        reasons += _sampling_advice(findings, variables)
    for name in _find_failed_variables(graphs):
        variables.pop(name, None)
    return {"line": shell_line(variables), "reasons": list(dict.fromkeys(reasons))}


def _advise_after_stop(findings: dict[str, Any], message: str) -> dict[str, Any]:
    """None of the run's own settings is recommended, since any of them may be the cause."""
    variables: dict[str, str] = {}
    reasons = [f"The run stopped with these settings: {' '.join(message.split())}"]
    if findings["candidates"] and not findings["graphs"]:
        reasons.append(_graph_advice(findings, variables))
    return {"line": shell_line(variables), "reasons": reasons}


def _find_failed_variables(graphs: list[dict[str, Any]]) -> list[str]:
    """Return the variables that would stop the run. One graph is enough, as they apply to all."""
    names = []
    if any(graph["edge_problem"] for graph in graphs):
        names += ["SRA_EDGE_FIX", "SRA_SCENES", "SRA_EDGE_BUILDER"]
    if any(graph.get("repair_problem") for graph in graphs):
        names += ["SRA_EDGE_FIX"]
    if any(graph["residual_problem"] for graph in graphs):
        names += USUAL_CAPS
    return names


def _get_training_advice(graph: dict[str, Any], findings: dict[str, Any]) -> list[str]:
    reasons = []
    if graph["in_optimizer"] is False:
        reasons.append(
            f"{graph['name']} is in no optimizer, so its weights never change. Unless it is frozen "
            "on purpose, add its parameters to the optimizer."
        )
    if graph["in_checkpoint"] is False:
        reasons.append(
            f"{graph['name']} is in no checkpoint that the script saved, so a later run will not "
            "load its weights, or our settings, from there. Add it to the checkpoint."
        )
    elif graph["in_checkpoint"] is None and findings["waited_for_checkpoint"]:
        hint = "Run the doctor with --checkpoint to wait longer."
        reasons.append(
            "The script saved no checkpoint through torch.save or safetensors while the doctor "
            f"watched. {hint if findings['stopped_because'] else ''}".rstrip()
        )
    return reasons


def is_checked(graph: dict[str, Any]) -> bool:
    return bool(graph["edges"] and graph["edges"]["is_checked"])


def is_conclusive(findings: dict[str, Any]) -> bool:
    """Whether the doctor saw what it came for."""
    if findings["stop_message"]:
        return False
    if sampling := findings.get("sampling"):
        return bool(sampling["steps"]) or _has_no_feedback(sampling)
    if findings["graphs"]:
        return all(map(is_checked, findings["graphs"]))
    return bool(findings["pruning"]) and not findings["candidates"]


def needs_no_variables(findings: dict[str, Any]) -> bool:
    """Whether advice without variables means that none is needed, not that none would work."""
    if not is_conclusive(findings) or any(g.get("repair_problem") for g in findings["graphs"]):
        return False
    sampling = findings.get("sampling")
    if not (sampling and sampling["steps"]):
        return True
    return not sampling["drift_problem"] and _needs_no_cap(sampling)


def _has_no_feedback(sampling: dict[str, Any]) -> bool:
    """Whether the doctor followed the data through an evaluation, and found no dependent call."""
    return bool(sampling["independent_calls"]) and not sampling["may_hide_feedback"]


def _graph_advice(findings: dict[str, Any], variables: dict[str, str]) -> str:
    used_targets = findings["settings"].get("SRA_TARGET", VARIABLES["SRA_TARGET"].default_text)
    variables.pop("SRA_TARGET", None)
    if findings["was_cut_short"]:
        return "The script was ended before it called a graph, so there is no advice."
    if not (candidates := findings["candidates"]):
        return "The model has no future graph, so only the pruning variables apply to it."
    if untried := [name for name in candidates.values() if name not in used_targets.split(",")]:
        variables["SRA_TARGET"] = untried[0]
    return (
        f"No graph was called. Candidates: {', '.join(candidates)}. "
        "Name the graph in SRA_TARGET and run the doctor again."
    )


def _edge_advice(graph: dict[str, Any], variables: dict[str, str]) -> str:
    if not is_checked(graph):
        seen = "it saw only single scenes, or no messages between agents"
        return f"The edges could not be checked: {graph['edge_problem'] or seen}."
    edges = graph["edges"]
    if problem := graph.get("repair_problem"):
        return f"The graph mixes scenes, but the edge fix cannot repair it: {problem}."
    if edges["fault"] or edges["route"] != "as written":
        variables["SRA_EDGE_FIX"] = "1"
        return f"The graph needs the edge fix: {edges['fault'] or 'its builder mixes scenes'}."
    return "The edges were right on this batch, which needed no repair."


def _sampling_advice(findings: dict[str, Any], variables: dict[str, str]) -> list[str]:
    if (sampling := findings.get("sampling")) is None:
        return [
            "The ratio alone cannot tell whether a cap is needed: that depends on what the sampler "
            "feeds back. Run sra-patch doctor --sampling."
        ]
    if not sampling["steps"]:
        if sampling["may_hide_feedback"]:
            return [
                f"The doctor saw no feedback, but {sampling['blind_spot']}. So it cannot tell "
                "whether a cap is needed. Evaluate one checkpoint under several caps instead."
            ]
        if _has_no_feedback(sampling):
            return [
                f"The doctor followed the data through {sampling['independent_calls']} of the "
                "graph's evaluation calls, and none depends on an earlier one. With no feedback, "
                "it needs no cap. If the script samples elsewhere, run the doctor on that command."
            ]
        return [
            "No sampling pass was seen, so the doctor cannot tell whether a cap is needed. Give it "
            "a command that samples."
        ]
    reasons = [_input_advice(sampling), _cap_advice(sampling, findings["settings"], variables)]
    if "SRA_EDGE_FIX" in variables and "SRA_EDGE_FIX" not in findings["settings"]:
        reasons.append(
            "That is with the edges as written. Repaired edges drift otherwise, so run the doctor "
            "again with SRA_EDGE_FIX=1 before you choose a cap."
        )
    if sampling["drift_is_approximate"]:
        reasons.append(
            "The sampler reads its own values into Python or numpy. Whatever it made of them was "
            "kept as it was, so the drift is approximate."
        )
    if sampling["trained_steps"] < _STEPS_OF_A_YOUNG_MODEL and not findings["loaded_weights"]:
        reasons.append(
            f"The model had trained for {sampling['trained_steps']} steps. Drift grows with "
            "training, so look again from a trained checkpoint."
        )
    return reasons


def _input_advice(sampling: dict[str, Any]) -> str:
    if not sampling["saw_training"]:
        return (
            "No training step was seen, so the doctor cannot tell whether the graph is fed "
            "otherwise in training. Run it on the training command too."
        )
    if not (names := sampling["mismatched_inputs"]):
        noised = [
            name for name, row in sampling["inputs"].items() if row["training"] == "noised data"
        ]
        advice = "No argument of the graph is plain data in training and model output in sampling."
        if noised:
            advice += (
                f" If the noise on {' or '.join(noised)} is a slight jitter, it is a mismatch."
            )
        return advice
    return (
        f"Mismatch: the graph gets {' and '.join(f'`{name}`' for name in names)} straight from the "
        "data in training, but from the model's own output in sampling. It learns to trust what "
        "is then wrong. Feed it the model's own prediction in training too, detached: a draft, or "
        "a first pass without gradients. A cap only limits the harm."
    )


def _get_worst_drifts(sampling: dict[str, Any]) -> dict[str, float]:
    """Return each arm's largest drift over the steps of the pass."""
    drifts = [step["drift"] for step in sampling["steps"]]
    return {
        arm: max(float("inf") if drift[arm] is None else drift[arm] for drift in drifts)
        for arm in drifts[0]
    }


def _needs_no_cap(sampling: dict[str, Any]) -> bool:
    harmless = _HARMLESS_DRIFT if sampling["mismatched_inputs"] else _HARMLESS_IF_MATCHED
    return _get_worst_drifts(sampling)[UNCAPPED] <= harmless


def _cap_advice(
    sampling: dict[str, Any], settings: dict[str, str], variables: dict[str, str]
) -> str:
    if problem := sampling["drift_problem"]:
        return (
            f"The pass gave no drift: {problem}. So the doctor cannot tell whether a cap is "
            "needed. Evaluate one checkpoint under several caps instead."
        )
    worst = _get_worst_drifts(sampling)
    found = f"Uncapped, {sampling['drift_of']} drifts by up to {worst[UNCAPPED]:.1%}"
    if kept := {name: settings[name] for name in USUAL_CAPS if name in settings}:
        variables |= kept
        return f"{found}. This run has a cap, and weights that were trained with it need it."
    if _needs_no_cap(sampling):
        return f"{found}. That is little, so it needs no cap."
    enough = [arm for arm, drift in worst.items() if drift <= _HARMLESS_DRIFT]
    arm = enough[0] if enough else list(worst)[-1]  # they run from loosest to tightest
    if not enough:
        return (
            f"{found}, and still by {worst[arm]:.1%} under {arm}, the tightest cap tried. No cap "
            f"kept it within {_HARMLESS_DRIFT:.0%}: evaluate one checkpoint under tighter ones."
        )
    name, _, value = arm.partition("=")
    variables[name] = value
    return f"{found}. The loosest cap that keeps it within {_HARMLESS_DRIFT:.0%} is {arm}."
