"""Pruning from the environment and from Python."""

import functools
import json

import pytest
import torch
from pruning_host import Masked, Mixed
from small_host import batch, close, train
from support import PRUNE_HALF, RECOMMENDED, cli

has_fused = pytest.mark.skipif(torch.__version__ < "2.4", reason="no fused AdamW on the CPU")


@pytest.mark.parametrize(
    ("optimizer", "options", "rule"),
    [
        ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}, {"fraction": 0.4}),
        ("AdamW", {"lr": 0.01, "weight_decay": 0.1}, {"threshold": 0.05}),
        pytest.param("AdamW", {"lr": 0.01, "fused": True}, {"fraction": 0.4}, marks=has_fused),
        ("RMSprop", {"lr": 0.003, "momentum": 0.9}, {"fraction": 0.4}),
    ],
)
def test_training_matches_a_mask_in_forward(script, tmp_path, optimizer, options, rule):
    variables = {f"SRA_PRUNE_{name.upper()}": value for name, value in rule.items()}
    variables |= {"SRA_PRUNE_AT_STEP": "3,6", "SRA_PRUNE_TARGET": "*"}
    result = script("pruning/train_with_optimizer.py", optimizer, json.dumps(options), **variables)
    losses, state, gradients = torch.load(tmp_path / "run.pt")

    reference = Masked(Mixed())
    optimizer = getattr(torch.optim, optimizer)(reference.parameters(), **options)
    expected = train(
        reference, 12, optimizer, lambda step: step in (3, 6) and reference.prune(**rule)
    )
    assert losses[:3] == expected[:3]
    close(losses, expected)
    for name, mask in reference.masks.items():
        assert state[name.rpartition(".")[0] + ".edge_mask"].bool().equal(mask.bool())
        assert not state[name][mask == 0].any() and not gradients[name][mask == 0].any()
    assert state["tied.edge_mask"].equal(state["first.edge_mask"])
    assert state["layers.2.edge_mask"].dtype == torch.float32
    assert [key for key in state if key in Mixed().state_dict()] == list(Mixed().state_dict())
    alive = sum(int(mask.sum()) for mask in reference.masks.values())
    assert f"{alive} of 480 alive" in result.stderr


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("", "future_graph.message future_graph.gate future_graph.out_proj extra"),
        ("head, *.gate", "future_graph.gate head"),
        ("Graph*", "extra"),
    ],
)
def test_targets(script, target, expected):
    source = """
        model = make()
        model.extra = GraphLinear()
        print(*(key[:-10] for key in model.state_dict() if key.endswith(".edge_mask")))
    """
    assert script(source, **PRUNE_HALF | {"SRA_PRUNE_TARGET": target}).stdout.strip() == expected


def test_resuming_anywhere_prunes_once_at_the_same_step(script, tmp_path):
    train_for = functools.partial(script, "pruning/resume_and_train.py")
    whole = train_for(10, **PRUNE_HALF).stdout.split()
    (tmp_path / "last.pt").unlink()
    legs = [
        train_for(1),
        train_for(1, status=1, **PRUNE_HALF),
        train_for(2, **PRUNE_HALF),
        train_for(3, SRA_LOG_DIR="record"),
        train_for(3, **PRUNE_HALF),
    ]
    assert "ended after step 2, before the pruning at step 3" in legs[1].stderr
    assert [loss for result in legs for loss in result.stdout.split()] == whole

    [found] = json.loads(cli(tmp_path, "inspect", "--json", "last.pt").stdout)
    assert (found["pruning"][0]["alive"], found["pruning"][0]["total"]) == (240, 480)
    cli(tmp_path, "export", "last.pt", "plain.pt")
    plain = Mixed(seed=1)
    plain.load_state_dict(torch.load(tmp_path / "plain.pt")[1])
    assert (plain.attention.in_proj_weight == 0).sum() == 96
    assert plain.layers[2].edge_mask.sum() == 32


def test_averages_get_the_mask_and_snapshots_do_not(script):
    result = script("pruning/averages_and_snapshots.py", **PRUNE_HALF)
    assert result.stdout.splitlines() == ["True 32"] * 5 + ["False 0"] * 2


def test_noise_behind_autograds_back_revives_nothing(script):
    assert (
        script("pruning/noisy_gradients.py", **PRUNE_HALF).stdout.split() == ["0", "0"] + ["8"] * 7
    )


@pytest.mark.parametrize(
    ("source", "variables", "said"),
    [
        ("train(make(), 1)", {"SRA_PRUNE_TARGET": "fc*"}, "no layer matched"),
        ("nn.Linear(2, 2)(batch())", {"SRA_PRUNE_TARGET": ""}, "no layer matched"),
        (
            "train(make(), 9)",
            {"SRA_PRUNE_FRACTION": "", "SRA_PRUNE_THRESHOLD": 0.1, "SRA_SOFT_START": 1},
            "would empty future_graph.out_proj",
        ),
        (
            "m = make(); m.head.requires_grad_(False); train(m, 5)",
            {"SRA_PRUNE_TARGET": "head"},
            "nothing was pruned",
        ),
        (
            "m = make(); loss_of(m).backward(); m.encoder.weight.data -= m.encoder.weight.grad",
            {},
            "no torch optimizer",
        ),
        ("m = make(); nn.utils.weight_norm(m.head); train(m, 1)", {}, "not a plain parameter"),
    ],
)
def test_what_stops_the_run(script, source, variables, said):
    assert said in script(source, status=1, **PRUNE_HALF | variables).stderr


def test_evaluation_is_not_stopped_and_graph_toggles_combine(script):
    assert "patched" in script("make()(batch())", **PRUNE_HALF, **RECOMMENDED).stderr


def test_the_python_api(script, tmp_path):
    script("pruning/python_api.py")
    reference = Masked(Mixed())
    reference.prune(threshold=0.05)
    reference.prune(fraction=0.25)
    train(reference, 5)
    close(torch.load(tmp_path / "output.pt"), reference(batch()))


def test_torchs_own_average_gets_the_masks(script):
    source = """
        model = make()
        averaged = torch.optim.swa_utils.AveragedModel(model, use_buffers=True)
        train(model, 6, after=lambda step: averaged.update_parameters(model))
        print(int((averaged.module.head.weight == 0).sum()))
    """
    assert script(source, **PRUNE_HALF, **RECOMMENDED).stdout == "8\n"
