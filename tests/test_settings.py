"""Reading variables, .env files and presets."""

import json
import os
import sys

import pytest
import torch
from dotenv import dotenv_values
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, cli, run

from sra_patch.checkpoints import keys
from sra_patch.errors import UsageError
from sra_patch.settings import (
    NAMES,
    VARIABLES,
    concerns_us,
    preset_names,
    read_settings,
)


@pytest.mark.parametrize(
    ("text", "value"), [("1", True), (" TRUE ", True), ("On", True), ("no", False), ("", False)]
)
def test_booleans(text, value):
    assert read_settings({"SRA_EDGE_FIX": text}).edge_fix is value


@pytest.mark.parametrize(
    "assignment",
    [
        *(f"SRA_RES_CAP_REL={value}" for value in ("0,03", "-1", "nan", "inf", "3%")),
        *("SRA_EDGE_FIX=maybe", "SRA_WARMUP_STEPS=1.5", "SRA_GATE_INIT=1", "SRA_DISABLE=2"),
        *("SRA_PRUNE_AT_STEP=-1", "SRA_PRUNE_AT_STEP=5,5", "SRA_PRUNE_FRACTION=50", "SRA_TARGET=,"),
        *(f"SRA_PRUNE_AT_STEP={value}" for value in ("5-9", "9-5/1", "1-9/0", "0-999999999/1")),
        *("SRA_PRUNE_PATTERN=4:2", "SRA_PRUNE_PATTERN=2", "SRA_PRUNE_SCOPE=all"),
        *("SRA_PRUNE_REGROW=1", "SRA_PRUNE_REGROW_AT=0", "SRA_PRUNE_SPARSITY=70"),
        *("SRA_SCENES=b k d", "SRA_SCENES=b a a d", "SRA_SCENES=b a=0 d"),
    ],
)
def test_a_bad_value_is_named(assignment):
    with pytest.raises(UsageError, match=f"{assignment} .* not valid"):
        read_settings(dict([assignment.split("=", 1)]))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("SRA_RESCAP_REL", "SRA_RES_CAP_REL"),
        ("SRA_REL_RES_CAP", "SRA_RES_CAP_REL"),
        ("SRA_RES_CAP_RELATIVE", "SRA_RES_CAP_REL"),
        ("SRA_REL_CAP", "SRA_RES_CAP_REL"),
        ("SRA_RELCAP", "SRA_RES_CAP_REL"),
        ("sra_edge_fix", "SRA_EDGE_FIX"),
        ("SRA_FIX_EDGES", "SRA_EDGE_FIX"),
        ("SRA_WARMUP", "SRA_WARMUP_STEPS"),
        ("SRA_PRUNE_FRAC", "SRA_PRUNE_FRACTION"),
        ("SRA_DISABLED", "SRA_DISABLE"),
    ],
)
def test_a_near_miss_gets_the_right_spelling(typed, meant):
    assert concerns_us({typed: "1"})
    with pytest.raises(UsageError, match=f"Did you mean {meant}[?]"):
        read_settings({typed: "1"})


@given(st.sampled_from(NAMES), st.data())
def test_any_dropped_letter_is_caught(name, data):
    position = data.draw(st.integers(4, len(name) - 1))
    with pytest.raises(UsageError, match="Did you mean"):
        read_settings({name[:position] + name[position + 1 :]: "1"})


@pytest.mark.parametrize(
    "name",
    [
        *("SRA_TOOLKIT", "SRA_CACHE_DIR", "SRA_DATA_DIR", "SRA_LOG_LEVEL", "SRA_TARGET_DIR"),
        *("SRA_ACCESSION", "SRA_HOME", "SRA_ENV", "SRA_CONFIG_FILE", "SRA_", "SRAM_SIZE"),
    ],
)
def test_other_tools_variables_are_left_alone(name):
    assert not concerns_us({name: "x"})


@pytest.mark.parametrize(
    "variables",
    [
        {"SRA_PRUNE_AT_STEP": "5"},
        {"SRA_PRUNE_FRACTION": "0.5"},
        {"SRA_PRUNE_AT_STEP": "5", "SRA_PRUNE_FRACTION": "0.5", "SRA_PRUNE_THRESHOLD": "1"},
    ],
)
def test_pruning_needs_a_step_and_one_rule(variables):
    with pytest.raises(UsageError, match="SRA_PRUNE_AT_STEP"):
        read_settings(variables)


def test_disable_wins_over_everything():
    settings = read_settings({"SRA_DISABLE": "1", "SRA_RES_CAP": "x", "SRA_ENV_FILE": "missing"})
    assert settings.changed() == {"SRA_DISABLE": "1"}


@pytest.mark.parametrize(
    "content",
    [
        b"SRA_EDGE_FIX=1\nSRA_RES_CAP_REL=0.03\nSRA_RES_CAP=9",
        b"\xef\xbb\xbfSRA_EDGE_FIX=TRUE\r\n\r\nexport SRA_RES_CAP_REL = '0.03' # ours\r\n",
        b'# caps\rSRA_EDGE_FIX="yes"  \r\tSRA_RES_CAP_REL=.03\rOTHER=1',
    ],
)
def test_a_file_as_people_save_it(tmp_path, content):
    (path := tmp_path / "my arm.env").write_bytes(content)
    settings = read_settings({"SRA_ENV_FILE": str(path), "SRA_RES_CAP": "2", "SRA_EDGE_FIX": ""})
    assert (settings.edge_fix, settings.res_cap_rel, settings.res_cap) == (True, 0.03, 2)
    assert settings.sources["SRA_EDGE_FIX"] == str(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("SRA_EDGE_FIX=1".encode("utf-16"), "UTF-8"),
        ("SRA_EDGE_FIX=1".encode("utf-16-le"), "UTF-8"),
        (b"SRA_EDGE_FIX", "NAME=value"),
        (b"set SRA_EDGE_FIX=1", "NAME=value"),
        (b"$env:SRA_EDGE_FIX=1", "NAME=value"),
        (b"SRA_EDGE_FIX: 1", "NAME=value"),
        (b"SRA_ENV_FILE=off", "itself"),
        (b"SRA_EDGEFIX=1", "Did you mean"),
        (b"EDGE_FIX=1", "none of our variables"),
        (b"SRA_TARGET=graph SRA_EDGE_FIX=1", "two settings on one line"),
        (b"export OTHER=1; SRA_EDGE_FIX=1", "two settings on one line"),
        (b"SRA_RES_CAP_REL=${NO_SUCH_CAP}", "NO_SUCH_CAP"),
    ],
)
def test_a_file_that_would_lose_a_toggle_is_refused(tmp_path, content, cause):
    (path := tmp_path / ".env").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_settings({"SRA_ENV_FILE": str(path)})


def test_a_file_may_refer_to_values_that_are_set(tmp_path):
    (path := tmp_path / ".env").write_text("CAP=2\nSRA_RES_CAP=${CAP}\nSRA_EDGE_FIX=${NO_FIX:-1}")
    settings = read_settings({"SRA_ENV_FILE": str(path)})
    assert (settings.res_cap, settings.edge_fix) == (2, True)


def test_a_pipe_is_refused_since_a_second_process_would_find_it_empty(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(UsageError, match="neither a file nor a preset"):
        read_settings({"SRA_ENV_FILE": str(pipe)})


def test_a_missing_file_lists_the_presets():
    with pytest.raises(UsageError, match="moflow_nba"):
        read_settings({"SRA_ENV_FILE": "moflow"})


@pytest.mark.parametrize("preset", preset_names())
def test_the_last_preset_sourced_wins_whole(preset):
    show = f"{sys.executable} -c 'import os, json; print(json.dumps(dict(os.environ)))'"
    line = f". envs/mid.env; . envs/prune_half.env; . envs/{preset}.env; {show}"
    leftovers = {"SRA_SOFT_START": 1, "SRA_RES_CAP": 9, "SRA_PRUNE_THRESHOLD": 1}
    sourced = read_settings(json.loads(run(["sh", "-c", line], ROOT, **leftovers).stdout))
    by_name = read_settings({"SRA_ENV_FILE": preset})
    assert sourced.changed() | {"SRA_ENV_FILE": preset} == by_name.changed()


@given(
    st.floats(1e-9, 1e9),
    st.text(st.characters(whitelist_categories=["L", "P"]), min_size=1),
    st.integers(0, 10**9),
)
def test_saved_settings_come_back_exactly_in_any_precision(cap, target, steps):
    settings = read_settings({"SRA_RES_CAP": repr(cap), "SRA_TARGET": "x" + target})
    saved = keys.SavedSettings(steps, keys.variables_to_save(settings))
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        state_dict = {"module.graph." + keys.SETTINGS: keys.encode(saved).to(dtype)}
        assert keys.read(state_dict) == {"module.graph.": saved}
    label = keys.label(saved.variables)
    assert "." not in label
    assert read_settings(keys.parse_line(label.partition(" ")[2])).res_cap == cap


def test_help_and_docs_follow_the_table(tmp_path):
    page, shown = (ROOT / "docs" / "variables.md").read_text(), cli(tmp_path, "--help").stdout
    for name, variable in VARIABLES.items():
        assert f"| `{name}` | {variable.default_text} | {variable.meaning} |" in page
        assert name in shown
    assert page.partition("\n## ")[0].count("\n| `SRA_") == len(VARIABLES)
    assert all(f"`{preset}`" in page for preset in preset_names())


def sourcing(preset):
    return dotenv_values(ROOT / "envs" / f"{preset}.env")


def test_a_typed_value_wins_even_if_it_makes_the_shell_look_like_another_preset():
    typed = {"SRA_RES_CAP_REL": "0.03", "SRA_ENV_FILE": "cap_1.0"}
    settings = read_settings(sourcing("edge_fix") | typed)
    assert (settings.res_cap, settings.res_cap_rel) == (1, 0.03)


def test_a_preset_wins_over_a_sourced_one_but_not_over_what_is_typed():
    environment = sourcing("cap_1.0") | {"SRA_ENV_FILE": "relcap_0.03", "SRA_SOFT_START": "1"}
    settings = read_settings(environment)
    assert (settings.res_cap, settings.res_cap_rel, settings.soft_start) == (0, 0.03, True)
