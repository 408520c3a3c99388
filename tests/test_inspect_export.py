"""What `inspect` reports and `export` copies, for folders and for unusual files."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from sra_patch.checkpoints import keys
from sra_patch.cli import main

WEIGHT = "future_graph.out_proj.weight"
ONES = torch.ones(2, 2)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "saved").mkdir()


def test_the_models_of_one_folder_stay_apart(capsys):
    save_file({WEIGHT: 0 * ONES}, "saved/model.safetensors")
    save_file({WEIGHT: ONES}, "saved/model_1.safetensors")
    assert main(["inspect", "saved"]) == 1
    assert "model.safetensors.future_graph: out_proj is zero" in capsys.readouterr().out
    assert main(["export", "saved", "plain"]) == 0
    assert not load_file("plain/model.safetensors")[WEIGHT].any()
    assert load_file("plain/model_1.safetensors")[WEIGHT].all()


def test_a_mask_reaches_its_weight_in_another_shard(tmp_path, capsys):
    progress = keys.encode(keys.SavedPruning(5, 3, False))
    ours = {"a.edge_mask": torch.eye(2).bool(), keys.progress_name("a.edge_mask"): progress}
    save_file({"a.weight": ONES}, "saved/model-00001-of-00002.safetensors")
    save_file(ours, "saved/model-00002-of-00002.safetensors")
    assert main(["export", "saved", "plain"]) == 0
    assert load_file("plain/model-00001-of-00002.safetensors")["a.weight"].equal(torch.eye(2))
    (tmp_path / "saved" / "model.safetensors.index.json").write_text("{")
    assert main(["export", "saved", "again"]) == 2
    assert "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ({WEIGHT: ONES.to("meta")}, "cannot be inspected"),
        ({WEIGHT: ONES.to_sparse()}, "cannot be inspected"),
        ({WEIGHT: ONES, "future_graph.sra_patch_v1 x": ONES}, "is damaged"),
        ({WEIGHT: ONES, "a.sra_patch_v2_pruning": torch.tensor([5.0, 15, 10, 2])}, "is damaged"),
    ],
)
def test_what_cannot_be_inspected_gets_a_message(capsys, state, said):
    torch.save(state, "last.pt")
    assert main(["inspect", "last.pt"]) == 2
    assert said in capsys.readouterr().err


@pytest.mark.skipif(not hasattr(torch, "float8_e4m3fn"), reason="this torch has no 8-bit floats")
def test_weights_of_8_bits_are_inspected():
    save_file({WEIGHT: ONES.to(torch.float8_e4m3fn)}, "last.safetensors")
    assert main(["inspect", "last.safetensors"]) == 0
