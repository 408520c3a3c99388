"""Each rule on each kind of layer, against a reference that masks in forward."""

import copy
import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_host import close, train
from sparse_rules import EveryKind, MaskedInForward
from support import cli
from torch import nn
from torch.nn.utils import prune

from sra_patch.maths.magnitude import drop_weakest

TARGET = {"SRA_PRUNE_TARGET": "*, !encoder"}
RAMP = TARGET | {"SRA_PRUNE_AT_STEP": "2-6/2", "SRA_PRUNE_SPARSITY": 0.7}
RIGL = RAMP | {"SRA_PRUNE_REGROW": "rigl", "SRA_PRUNE_REGROW_AT": "4,7,9"}
RIGL |= {"SRA_PRUNE_REGROW_FRACTION": 0.3}


def ramp(reference, step, together=False):
    if step in (2, 4, 6):
        reference.prune(0.7 * (1 - (1 - step / 6) ** 3), together)


def rigl(reference, step):
    ramp(reference, step)
    if step in (4, 7, 9):
        reference.regrow(0.3)


def expected_losses(after):
    after(reference := MaskedInForward(), 0)
    return train(reference, 12, after=lambda step: after(reference, step))


@pytest.mark.parametrize(
    ("variables", "after"),
    [
        (RAMP, ramp),
        (RAMP | {"SRA_PRUNE_SCOPE": "Global"}, lambda ours, step: ramp(ours, step, True)),
        (
            TARGET | {"SRA_PRUNE_AT_STEP": 0, "SRA_PRUNE_PATTERN": "2:4"},
            lambda ours, step: step or ours.keep_two_of_four(),
        ),
        (RIGL, rigl),
    ],
    ids=["ramp", "global", "2:4 at step 0", "RigL"],
)
def test_each_rule_matches_loss_for_loss_and_resumes_exactly(script, variables, after):
    result = script("pruning_rules/whole_and_resumed.py", status=None, **variables)
    whole, resumed = map(json.loads, result.stdout.splitlines())
    close(whole, expected_losses(after))
    assert resumed == whole
    assert "Left dense: encoder.weight." in result.stderr


def test_the_python_api_has_the_same_rules(script):
    losses, count = map(json.loads, script("pruning_rules/python_api.py").stdout.splitlines())
    close(losses, expected_losses(rigl))
    assert count == 12


@pytest.mark.skipif(torch.__version__ < "2.6", reason="it has no fully_shard")
@pytest.mark.parametrize("method", ["rigl", "set"])
def test_regrowth_is_the_same_on_every_rank_and_draws_nothing_of_the_hosts(script, method):
    result = script("pruning_rules/regrowth_on_two_ranks.py", **RIGL | {"SRA_PRUNE_REGROW": method})
    assert result.stdout == "statuses 0 0\nTrue True False\n[5, 5, 5, 5, 5]\n", result.stderr


@given(st.integers(0, 1000), st.floats(0, 0.99))
def test_global_ranking_picks_what_torch_picks(seed, fraction):
    torch.manual_seed(seed)
    layers = [nn.Linear(7, 5), nn.Linear(30, 9), nn.Conv1d(2, 3, 3)]
    weights = [copy.deepcopy(layer.weight) for layer in layers]
    prune.global_unstructured(
        [(x, "weight") for x in layers], prune.L1Unstructured, amount=fraction
    )
    alive = [torch.ones_like(weight, dtype=torch.bool) for weight in weights]
    count = round(fraction * sum(weight.numel() for weight in weights))
    kept = drop_weakest([weight.detach().abs for weight in weights], alive, count)
    assert all(ours.equal(x.weight_mask.bool()) for ours, x in zip(kept, layers, strict=True))


def test_global_ranking_waits_for_each_optimizer_of_a_step(script):
    result = script("pruning_rules/two_optimizers.py", SRA_PRUNE_SCOPE="global", **RAMP)
    close(json.loads(result.stdout), expected_losses(lambda ours, step: ramp(ours, step, True)))


def test_step_0_keeps_the_zeros_of_a_sparse_model(script, tmp_path):
    sparse = EveryKind()
    sparse.conv.weight.data[:3] = 0
    torch.save(sparse.state_dict(), tmp_path / "sparse.pt")
    variables = TARGET | {"SRA_PRUNE_AT_STEP": 0, "SRA_PRUNE_THRESHOLD": 1e-30}
    assert script("pruning_rules/load_a_sparse_model.py", **variables).stdout == "72\n"


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"SRA_PRUNE_TARGET": "*, !encodr"}, "no layer matched !encodr"),
        ({"SRA_PRUNE_TARGET": "conv, fc*"}, "no layer matched fc*"),
        (
            {"SRA_PRUNE_TARGET": "*", "SRA_PRUNE_SPARSITY": "", "SRA_PRUNE_PATTERN": "2:4"},
            "adding '!encoder' to",
        ),
    ],
)
def test_what_would_not_take_effect_stops_the_first_step(script, variables, said):
    source = "from sparse_rules import EveryKind; train(EveryKind(), 9, after=print)"
    result = script(source, status=1, **RAMP | variables)
    assert (result.stdout, said in result.stderr) == ("", True)


@pytest.mark.skipif(torch.__version__ < "2.4", reason="transformers needs a later torch")
def test_masks_survive_pretrained_folders_which_inspect_and_export_take(script, tmp_path):
    first = script(
        "pruning_rules/pretrained_folders.py", "save", **RAMP | {"SRA_PRUNE_TARGET": "*"}
    )
    shares = first.stdout.split()
    assert all(float(share[:-1]) > 55 and f"{share} of the" in first.stderr for share in shares)
    for variables in (RAMP | {"SRA_PRUNE_TARGET": "*"}, {"SRA_ENV_FILE": "off"}):
        again = script("pruning_rules/pretrained_folders.py", "reload", **variables)
        assert (again.stdout, "pruned" in again.stderr) == (first.stdout, False), variables
    for found in json.loads(cli(tmp_path, "inspect", "--json", "gpt2", "experts").stdout):
        assert found["pruning"][0]["sparsity"] == pytest.approx(0.7, abs=0.01)
    for name in ("gpt2", "experts"):
        cli(tmp_path, "export", name, "plain-" + name)
        stored = b"".join(path.read_bytes() for path in (tmp_path / f"plain-{name}").iterdir())
        assert b"sra_patch" not in stored and b"edge_mask" not in stored and b"model_type" in stored


def test_a_pattern_is_refused_where_its_groups_would_span_several_outputs(script):
    source = "import sra_patch; sra_patch.prune_by_pattern(nn.ConvTranspose2d(8, 8, 1, groups=8))"
    assert "cannot tell which axis" in script(source, status=1).stderr
