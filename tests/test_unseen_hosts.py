"""Every host of the zoo, patched from the environment, against its hand-edited self."""

import functools
import json

import pytest
import torch
import zoo_builders
import zoo_graphs
import zoo_scenes  # noqa: F401
from optional_libraries import find_import_error
from support import ROOT, TEST_HOSTS, require_compiler, require_library, run_forked
from zoo import CASES

LIMITS = {"SRA_RES_CAP_REL": 0.3, "SRA_RES_CAP": 0.6, "SRA_GATE_SCALE": 0.8}
EDIT = {"cap_rel": 0.3, "cap": 0.6, "scale": 0.8}
GRAPHS = [name for name, case in CASES.items() if case.__module__ == zoo_graphs.__name__]
BUILDERS = [name for name in CASES if name not in GRAPHS]
SAID = {None: "for future_graph:", "forward": "runs on each scene", "as written": "runs as written"}
CHECKED_AGAIN = {"TiledInline", "SwitchesBuilder"}  # they change in their first steps


pytestmark = pytest.mark.xdist_group("zoo")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @functools.cache
    def train(names, edit, variables):
        folder = tmp_path_factory.mktemp("zoo")
        run_forked(TEST_HOSTS / "train_zoo.py", folder, folder, edit, *names, **dict(variables))
        return folder

    def observed(name, edit=None, alone=False, device="cpu", **variables):
        require_library(CASES[name].library)
        group = [name] if alone else GRAPHS if name in GRAPHS else BUILDERS
        group = [n for n in group if not (CASES[n].library and find_import_error(CASES[n].library))]
        names = tuple(n for n in group if CASES[n].variables == CASES[name].variables)
        variables |= CASES[name].variables if variables else {}
        variables["HOST_DEVICE"] = device
        path = train(names, json.dumps(edit or {}), tuple(variables.items())) / name
        texts = {s: path.with_suffix(f".{s}").read_text() for s in ("status", "out", "err")}
        if texts["status"] != "0":
            return texts
        waits = path.with_suffix(".waits").read_text().split()
        return texts | torch.load(path.with_suffix(".pt")) | {"waits": waits}

    return observed


def tensors(observed):
    assert observed["status"] == "0", observed["err"]
    return {key: value for key, value in observed.items() if torch.is_tensor(value)}


@pytest.mark.parametrize("name", CASES)
def test_patched_exactly_or_stopped(trained, name, device):
    if device == "strict" and name == "SparseAdjacency":
        pytest.skip("the strict device has no sparse tensors")
    edges = name in BUILDERS
    patched = trained(name, device=device, **LIMITS, SRA_EDGE_FIX=int(edges))
    if CASES[name].stops:
        assert patched["status"] == "1"
        assert CASES[name].stops in patched["err"]
        assert "Traceback" not in patched["err"]
        return
    reference = trained(name, EDIT | {"edges": edges}, device=device)
    torch.testing.assert_close(tensors(patched), tensors(reference), rtol=1e-4, atol=1e-5)
    assert patched["out"] == reference["out"]
    # Scenes that an argument holds on the device must be read, once for each of the two calls.
    reads = [line for line in patched["waits"] if "edges.holders" in line]
    assert name in CHECKED_AGAIN or (patched["waits"] == reads and len(reads) <= 2)
    assert not edges or SAID[CASES[name].route] in patched["err"]
    assert not torch.allclose(patched["train 1"], trained(name)["train 1"], atol=1e-3)


@pytest.mark.parametrize("name", ["Stateful", "Checkpointed", "WrongOffset", "RadiusWithMask"])
def test_compiled_hosts_that_break_the_trace(trained, name):
    require_compiler()
    if name == "Checkpointed" and torch.__version__ < "2.1":
        pytest.skip("this torch cannot compile the unpatched host either")
    edges = name in BUILDERS
    patched = trained(name, alone=True, **LIMITS, SRA_EDGE_FIX=int(edges), COMPILE=1)
    reference = trained(name, EDIT | {"edges": edges})
    torch.testing.assert_close(tensors(patched), tensors(reference), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("name", "preset"), [("LedLayout", "led"), ("MidLayout", "mid")])
def test_the_presets_run_on_their_hosts_layouts(trained, name, preset):
    patched = trained(name, alone=True, SRA_ENV_FILE=preset)
    assert patched["status"] == "0", patched["err"]
    assert f"patched {name}.connect" in patched["err"]


@pytest.mark.parametrize("name", CASES)
def test_measuring_changes_no_bit_and_stops_nothing(trained, name):
    measured, plain = trained(name, SRA_LOG_DIR="record"), trained(name)
    if plain["status"] == "0":
        torch.testing.assert_close(tensors(measured), tensors(plain), rtol=0, atol=0)
    assert (measured["status"], measured["out"]) == (plain["status"], plain["out"])


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("Unpermuted", "100.0% of its edges crossed scenes (9 scenes of 3 agents)"),
        ("NoOffset", "0.0% of its edges crossed scenes (6 scenes of 4 agents), but they lay in"),
        ("AlreadyRight", "its edges were right"),
        ("LedLayout", "SRA_SCENES='(b a=4) k t d'"),
        ("WrongSelection", "Mend the edges that are made at " + zoo_builders.__file__),
        ("SwitchesBuilder", "The graph has changed"),
        ("RadiusWithMask", "once for each scene"),
    ],
)
def test_the_repair_is_reported(trained, name, said):
    assert said in trained(name, **LIMITS, SRA_EDGE_FIX=1)["err"]


def test_each_host_is_a_row_in_the_docs():
    page = (ROOT / "docs" / "hosts.md").read_text()
    for case in CASES.values():
        assert f"| {case.__doc__} | {'Stops' if case.stops else 'Exact'}" in page
