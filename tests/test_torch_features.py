"""What scripts do to a model: copy, pickle, compile, autocast and distribute it."""

import sys

import pytest
import torch
from support import RECOMMENDED, SCRIPTS, require_compiler, run

compiles_whole = pytest.mark.skipif(torch.__version__ < "2.6", reason="the graph runs eagerly")


def test_no_scene_influences_another(script):
    source = """
        model, changed = make(), batch()
        changed[1, 0] += 1
        same = (model(batch()) == model(changed)).flatten(2).all(-1)
        print(same.flatten().tolist())
    """
    assert script(source, **RECOMMENDED).stdout == "[True, True, False, True, True, True]\n"


def test_a_pickled_model_does_not_run_without_its_settings(script):
    script("model = make(); train(model, 2); torch.save(model, 'model.pt')", **RECOMMENDED)
    load = "print(ratio(torch.load('model.pt', weights_only=False).future_graph) < 0.0301)\n"
    assert script(load, **RECOMMENDED).stdout == "True\n"
    assert "trained with SRA_EDGE_FIX=1 SRA_RES_CAP_REL=0.03" in script(load, status=1).stderr
    assert "Add SRA_RES_CAP_REL=0.03" in script(load, status=1, SRA_EDGE_FIX=1).stderr
    assert script(load, SRA_ENV_FILE="off").stdout == "False\n"


def test_a_pickled_model_that_needs_no_settings_needs_no_package(script):
    script("model = make(); train(model, 2); torch.save(model, 'model.pt')", SRA_SOFT_START=1)
    source = "torch.load('model.pt', weights_only=False)(batch())\n"
    block_imports = "sys.modules.update({n: None for n in sys.modules if 'sra_patch' in n})\n"
    assert script(block_imports + source + "print('loaded')").stdout == "loaded\n"


def test_autocast_and_data_parallel(script):
    result = script("torch_features/autocast_and_data_parallel.py", **RECOMMENDED)
    assert "patched future_graph" in result.stderr


def test_data_parallels_replicas_give_the_hand_edits_values_and_gradients(script):
    result = script("torch_features/replicas_match_the_edit.py", **RECOMMENDED)
    assert "patched FutureGraph.build" in result.stderr


def test_every_replica_starts_at_the_value_of_a_gate_that_has_no_name(script):
    result = script(
        "torch_features/replicas_with_an_unnamed_gate.py", SRA_GATE_INIT=0.1, SRA_EDGE_FIX=1
    )
    assert "patched future_graph" in result.stderr


@compiles_whole
@pytest.mark.parametrize("breaks", ["breaks_allowed", "fullgraph"])
@pytest.mark.parametrize("variables", [RECOMMENDED, {"SRA_RES_CAP_REL": 0.03}], ids=["both", "cap"])
def test_compiled_the_patches_apply_with_no_break_after_the_first_call(script, breaks, variables):
    result = script(
        "torch_features/count_compiled_runs.py", breaks, SRA_LOG_DIR="record", **variables
    )
    assert result.stdout == "6\n"


@compiles_whole
def test_a_compiled_warm_up_with_neighbours_is_not_compiled_for_each_step(script):
    result = script(
        "torch_features/compiled_warm_up.py", SRA_WARMUP_STEPS=10, SRA_SOFT_START=1, **RECOMMENDED
    )
    assert result.stdout == "2\n"


@pytest.mark.parametrize("part", ["whole_model", "graph_alone", "forward_alone"])
def test_other_ways_to_compile(script, part):
    require_compiler()
    result = script("torch_features/ways_to_compile.py", part, **RECOMMENDED)
    assert "patched FutureGraph.build" in result.stderr


TORCHRUN = "torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {}"


@pytest.mark.parametrize(
    "launcher",
    [
        TORCHRUN,
        "accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {}",
    ],
)
def test_two_processes(tmp_path, launcher, unused_port):
    command = [sys.executable, "-m", *launcher.format(unused_port).split()]
    variables = RECOMMENDED | {"SRA_SOFT_START": 1, "SRA_GATE_SCALE": 0.5, "SRA_LOG_DIR": "record"}
    variables |= {"SRA_PRUNE_AT_STEP": 3, "SRA_PRUNE_FRACTION": 0.5, "GLOO_SOCKET_IFNAME": "lo"}
    command.append(SCRIPTS / "torch_features/ddp_training.py")
    stderr = run(command, tmp_path, **variables).stderr
    assert stderr.count("patched future_graph") == stderr.count("pruned after step 3") == 1
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["future_graph.message.edge_mask"].sum() == 32
    assert len(list(tmp_path.glob("record/*/metrics.jsonl"))) == 2


def test_a_model_sent_to_a_spawned_worker(script):
    result = script("torch_features/spawned_worker.py", SRA_SOFT_START=1, **RECOMMENDED)
    assert result.stdout == "True\n"


def test_ranks_make_trial_calls_on_their_own_and_a_stop_on_one_ends_all(tmp_path, unused_port):
    launcher = [sys.executable, "-m", *TORCHRUN.format(unused_port).split()]
    command = [*launcher, SCRIPTS / "torch_features/ddp_stop_on_one_rank.py"]
    result = run(command, tmp_path, status=1, GLOO_SOCKET_IFNAME="lo", **RECOMMENDED)
    assert result.stdout.replace("\n", "") == "trained" * 2
    assert "not through forward()" in result.stderr
    assert len(list(tmp_path.glob("sra-patch-rescue-*-rank1-*.pt"))) == 1


def test_a_captured_graph_sees_the_warm_up_rise(script):
    assert script("torch_features/captured_graph.py", SRA_WARMUP_STEPS=4).stdout == "True\n"


@pytest.mark.skipif(torch.__version__ < "2.1", reason="no buffer can be read under a transform")
def test_a_first_call_under_torch_func_is_capped_and_the_edge_fix_says_what_it_needs(script):
    source = """
        model = make()
        twin, inputs = twin_of(model, cap_rel=0.03), (batch(),)
        close(torch.func.jvp(model, inputs, inputs), torch.func.jvp(twin, inputs, inputs))
    """
    assert "patched future_graph" in script(source, SRA_RES_CAP_REL=0.03).stderr
    assert "Call it once" in script(source, status=1, **RECOMMENDED).stderr


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no torch.jit.trace")
def test_a_traced_model_keeps_its_cap_and_the_edge_fix_refuses_it(script):
    source = """
        model = make()
        twin = twin_of(model, cap_rel=0.03)
        model(batch())
        close(torch.jit.trace(model, batch())(batch(1)), twin(batch(1)))
    """
    assert "patched future_graph" in script(source, SRA_RES_CAP_REL=0.03).stderr
    assert "would keep the edges" in script(source, status=1, **RECOMMENDED).stderr


def test_wrong_edges_do_not_hide_in_the_rounding_of_half_precision(script):
    result = script("torch_features/faint_wrong_edges.py", SRA_EDGE_FIX=1)
    assert "runs on each scene" in result.stderr
