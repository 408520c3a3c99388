"""Settings carried by checkpoints, `sra-patch inspect` and `sra-patch export`."""

import argparse
import functools
import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from easydict import EasyDict
from small_host import make
from support import RECOMMENDED, ROOT, cli, run_script

from sra_patch.checkpoints import keys
from sra_patch.cli import main

STORED = Path(__file__).parent / "data" / "format_1"
pytestmark = pytest.mark.xdist_group("checkpoints")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    run_script(folder, "checkpoints/save_with_ema.py", **RECOMMENDED)
    return folder


def inspect(capsys, *paths):
    status = main(["inspect", "--json", *map(str, paths)])
    return status, json.loads(capsys.readouterr().out)


def test_two_keys_are_added_and_the_hosts_keep_their_order(saved):
    keys = list(torch.load(saved / "last.pt", weights_only=True)["model"])
    keys.remove("future_graph.sra_patch_v2")
    keys.remove("future_graph.sra_patch_v2 SRA_EDGE_FIX=1 SRA_RES_CAP_REL=3e-2")
    assert keys == list(make().state_dict())


@pytest.mark.parametrize(
    ("variables", "status", "said"),
    [
        ({}, 1, '"future_graph.sra_patch_v2 SRA_EDGE_FIX=1 SRA_RES_CAP_REL=3e-2"'),
        ({"SRA_EDGE_FIX": 1}, 1, "Add SRA_RES_CAP_REL=0.03"),
        ({"SRA_LOG_DIR": "record"}, 1, "Add SRA_EDGE_FIX=1 SRA_RES_CAP_REL=0.03"),
        (RECOMMENDED | {"SRA_TARGET": "other"}, 1, "with future_graph in SRA_TARGET"),
        ({"SRA_ENV_FILE": "off"}, 0, "this run uses SRA_EDGE_FIX=0 SRA_RES_CAP_REL=0"),
    ],
)
def test_loading_with_other_settings(script, saved, variables, status, said):
    source = f"make().load_state_dict(torch.load('{saved}/last.pt')['model'])"
    assert said in script(source, status=status, **variables).stderr


def test_loading_through_ema_renaming_and_safetensors(script, saved):
    result = script("checkpoints/load_ema_and_renamed.py", saved, **RECOMMENDED)
    assert "trained with" not in result.stderr


@pytest.mark.parametrize("folder", [STORED, STORED.with_name("format_2")])
def test_stored_checkpoints_and_pickled_models_open_whole(script, capsys, tmp_path, folder):
    script("checkpoints/resume_stored.py", folder, SRA_WARMUP_STEPS=10, **RECOMMENDED)
    _, [found, later] = inspect(capsys, folder / "checkpoint.pt", tmp_path / "later.pt")
    assert (found["graphs"][0]["steps"], found["pruning"][0]["alive"]) == (4, 96)
    assert [graph["steps"] for graph in later["graphs"]] == [6, 6]
    assert [masks["alive"] for masks in later["pruning"]] == [96, 96]


def test_inspect_reads_the_model_and_its_ema(saved, capsys):
    status, files = inspect(capsys, saved / "last.pt", saved / "last.safetensors")
    graphs = [graph for found in files for graph in found["graphs"]]
    assert status == 0
    assert [graph["name"] for graph in graphs] == [
        f"{model}.future_graph"
        for model in ("model", "ema.online_model", "ema.ema_model", "module")
    ]
    assert all(
        (g["out_proj"], g["settings"], g["steps"]) == ("alive", RECOMMENDED, 5) for g in graphs
    )


@pytest.mark.parametrize(("value", "verdict"), [(0.0, "zero"), (torch.nan, "non-finite")])
def test_inspect_flags_a_dead_ema_and_ignores_attention(tmp_path, value, verdict):
    dead = make().state_dict()
    dead["future_graph.out_proj.weight"].fill_(value)
    dead |= torch.nn.MultiheadAttention(4, 1).state_dict(prefix="future_graph.mixer.")
    torch.save({"model": make().state_dict(), "emas": [dead]}, tmp_path / "last.pt")
    shown = cli(
        tmp_path, "inspect", "last.pt", fresh=True, status=1, SRA_RES_CAP="no number"
    ).stdout
    assert f"emas.0.future_graph: out_proj is {verdict}" in shown
    assert "model.future_graph: out_proj is alive" in shown
    assert "mixer" not in shown


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "cannot read"),
        (b"", "not a checkpoint"),
        (b"hello, world", "not a checkpoint"),
        ({"encoder": torch.nn.Linear(1, 1)}, "holds no future_graph"),
        (torch.nn.Linear(1, 1).state_dict(), "holds no future_graph"),
        ({"future_graph.sra_patch_v3 X=1": torch.ones(1)}, "Upgrade"),
    ],
)
def test_inspect_says_why_it_cannot_tell(tmp_path, capsys, content, said):
    path = tmp_path / "file.pt"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        torch.save(content, path)
    status, [found] = inspect(capsys, path)
    assert status == 2
    assert said in found["error"]


def test_export_gives_what_the_plain_host_loads(saved, tmp_path, capsys):
    before = (saved / "last.pt").read_bytes()
    assert main(["export", str(saved / "last.pt"), str(tmp_path / "plain.pt")]) == 0
    assert "SRA_RES_CAP_REL=0.03" in capsys.readouterr().err
    plain = torch.load(tmp_path / "plain.pt", weights_only=True)
    make().load_state_dict(plain["model"])
    assert plain["step"] == 5
    assert not any("sra_patch" in key for key in plain["ema"])
    assert (saved / "last.pt").read_bytes() == before
    copy = tmp_path / "plain.safetensors"
    assert main(["export", str(saved / "last.safetensors"), "-o", str(copy)]) == 0
    assert len(safetensors.torch.load_file(copy)) == len(plain["model"])
    assert safetensors.safe_open(copy, "pt").metadata() == {"note": "kept"}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("link.pt --force", "the input itself"),
        ("other.pt", "exists"),
        ("missing/x.pt", "does not exist"),
        ("x.safetensors", "has the format"),
        ("", "one file to write"),
    ],
)
def test_export_destroys_nothing(saved, tmp_path, capsys, monkeypatch, words, said):
    monkeypatch.chdir(tmp_path)
    Path("link.pt").symlink_to(saved / "last.pt")
    Path("other.pt").write_text("precious")
    assert main(["export", str(saved / "last.pt"), *words.split()]) == 2
    assert said in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.pt", "other.pt"]
    assert Path("other.pt").read_text() == "precious"


def test_a_loader_that_copies_by_hand_loses_no_settings_or_masks(script):
    copy_by_hand = functools.partial(script, "checkpoints/copy_by_hand.py", STORED)
    assert copy_by_hand(SRA_WARMUP_STEPS=10, **RECOMMENDED).stdout == "32\n"
    assert "Add SRA_WARMUP_STEPS=10" in copy_by_hand(status=1, **RECOMMENDED).stderr


def test_inspect_says_when_a_graph_was_trained_at_scale_0(script, tmp_path):
    script("m = make(); train(m, 2); torch.save(m.state_dict(), 'off.pt')", SRA_GATE_SCALE=0)
    assert "trained at scale 0" in cli(tmp_path, "inspect", "off.pt").stdout


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}])
def test_everyday_objects_open_and_come_through_an_export(saved, tmp_path, capsys, options):
    extras = {
        "args": argparse.Namespace(lr=0.1, data=Path("data/nba")),
        "config": EasyDict(model={"width": 8}),
        "best": np.float64(0.7),
        "seen": {1, 2},
    }
    streams = np.random.RandomState(1).get_state(), np.random.default_rng(2)
    checkpoint = EasyDict(extras) | {
        "model": torch.load(saved / "last.pt")["model"],
        "rng": streams,
    }
    torch.save(checkpoint, tmp_path / "full.pt", **options)
    status, [found] = inspect(capsys, tmp_path / "full.pt")
    assert (status, found["graphs"][0]["settings"]) == (0, RECOMMENDED)
    assert main(["export", str(tmp_path / "full.pt"), str(tmp_path / "plain.pt")]) == 0
    plain = torch.load(tmp_path / "plain.pt", weights_only=False)
    make().load_state_dict(plain["model"])
    assert {name: plain[name] for name in extras} == extras
    assert plain["config"].model.width == 8
    assert plain["rng"][0][1].tolist() == streams[0][1].tolist()
    assert plain["rng"][1].random() == streams[1].random()


def test_a_pickled_module_beside_a_state_dict_is_inspected_and_exported(tmp_path, capsys):
    encoder = torch.nn.ModuleDict({"history": torch.nn.LSTM(2, 4), "head": torch.nn.Linear(4, 2)})
    encoder.activation, encoder.scale = torch.tanh, functools.partial(torch.mul, other=2)
    state = make().state_dict() | keys_of_a_capped_graph()
    torch.save({"encoder": encoder, "ddpm": state}, tmp_path / "mixed.pt")
    status, [found] = inspect(capsys, tmp_path / "mixed.pt")
    [graph] = found["graphs"]
    assert (status, graph["name"], graph["steps"]) == (0, "ddpm.future_graph", 7)
    assert main(["export", str(tmp_path / "mixed.pt"), str(tmp_path / "plain.pt")]) == 0
    plain = torch.load(tmp_path / "plain.pt", weights_only=False)
    make().load_state_dict(plain["ddpm"])
    inputs, copy = torch.randn(3, 2), plain["encoder"]
    assert copy["history"](inputs)[0].equal(encoder["history"](inputs)[0])
    assert copy.scale(copy.activation(inputs)).equal(2 * inputs.tanh())


def keys_of_a_capped_graph():
    saved = keys.SavedSettings(7, {"SRA_RES_CAP_REL": "0.03"})
    return {f"future_graph.{keys.SETTINGS}": keys.encode(saved)}


@pytest.mark.parametrize("version", [1, 2])
def test_a_whole_pickled_model_is_inspected_and_exported(tmp_path, capsys, version):
    source = ROOT / "tests" / "data" / f"format_{version}" / "model.pt"
    _, [found] = inspect(capsys, source)
    assert found["graphs"][0]["settings"]["SRA_RES_CAP_REL"] == "0.03"
    assert (found["graphs"][0]["steps"], found["pruning"][0]["sparsity"]) == (4, 0.5)
    assert main(["export", str(source), str(tmp_path / "plain.pt")]) == 0
    contents = (tmp_path / "plain.pt").read_bytes()
    assert b"sra_patch" not in contents and b"edge_mask" not in contents
    model = torch.load(tmp_path / "plain.pt", weights_only=False)["model"]
    make().load_state_dict(model.state_dict())
    assert (model.future_graph.out_proj.weight == 0).sum() == 32


@pytest.mark.parametrize("container", [argparse.Namespace, torch.nn.Module])
def test_no_code_from_a_file_is_run_or_passed_on(tmp_path, capsys, container):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    checkpoint = {"args": container(), "model": make().state_dict()}
    checkpoint["args"].payload = MakesFolder()
    torch.save(checkpoint, tmp_path / "file.pt")
    status, [found] = inspect(capsys, tmp_path / "file.pt")
    assert (status, "could run code" in found["error"]) == (2, True)
    assert main(["export", str(tmp_path / "file.pt"), str(tmp_path / "copy.pt")]) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["file.pt"]
