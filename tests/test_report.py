"""`sra-patch report`, from logs and sweep folders to each of its forms."""

import csv
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sra_patch.errors import UsageError
from sra_patch.experiments import load_report, run_sweep
from sra_patch.experiments.drawing import Plot, Series

CURVES = Path(__file__).parent / "data" / "moflow_nba_curves.csv"
PRUNING_HOST = Path(__file__).parent / "scripts" / "doctor" / "fake_pruning_run.py"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(*words):
    command = [sys.executable, "-m", "sra_patch", "report", *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def write_log(name, values, horizon=4):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    lines = [
        f"--ADE_min({horizon}.0s): {value}\t--FDE_min({horizon}.0s): {number}\n"
        for number, value in enumerate(values, 1)
    ]
    path.write_text("".join(lines))
    return name


def test_the_users_curves_get_the_users_verdicts():
    for name, *values in list(csv.reader(CURVES.read_text().splitlines()))[1:]:
        write_log(f"logs/{name}.log", filter(None, values))
    runs = {run["name"]: run for run in json.loads(report("logs", "--json").stdout)}
    assert {name: (run["status"], run["diverged_at"]) for name, run in runs.items()} == {
        "baseline": ("stable", None),
        "relcap_0.03": ("stable", None),
        "relcap_0.10": ("stable", None),
        "cap_0.5": ("rising", None),
        "cap_1.0": ("diverged", 9),
    }
    best = runs["relcap_0.10"]
    assert (best["best_eval"], best["best_ade"], best["best_fde"]) == (11, 0.857, 11)
    comparison = runs["relcap_0.03"]["comparison"]
    assert (comparison["evaluation"], comparison["value"]["mean"]) == (8, 0.894)
    assert comparison["baseline_value"]["mean"] == 0.895


def test_seeds_are_compared_where_all_of_them_have_arrived():
    curves = {
        "off": [[2, 1.0, 0.1], [2, 1.2]],
        "same": [[2, 1.15, 0.1], [2, 1.1, 0.1]],
        "good": [[2, 0.5], [2, 0.69]],
        "bad": [[2, 1.9], [2, 2.11]],
        "broken": [[2, 0.1], [2, math.nan]],
    }
    for arm, seeds in curves.items():
        for seed, values in enumerate(seeds):
            write_log(f"logs/{arm}_seed{seed}.log", values)
    result = load_report("logs", write_log("short.log", [1], horizon=2))
    assert {name: comparison.verdict for name, comparison in result.comparisons.items()} == {
        "same": "no clear difference",
        "good": "better",
        "bad": "worse",
        "broken": "not finite",
    }
    assert result.arms["off"].final == pytest.approx((1.1, statistics.stdev([1, 1.2]), 2))
    assert "short is not compared" in result.markdown()
    json.dumps(result.records(), allow_nan=False)


def test_logs_that_share_a_name_stay_apart():
    paths = [write_log(name, [1]) for name in ("a/log.txt", "b/log.txt", "x.log", "x.out")]
    result = load_report(*paths, "./x.log", baseline=write_log("plain.log", [2]))
    assert list(result.arms) == ["a/log", "b/log", "x.log", "x.out", "plain"]
    assert result.comparisons["a/log"].difference == -1


def test_names_stay_text_in_every_form():
    name = "=[bold]<img src=x>|*a*&%s$^$"
    colourful = write_log("_\x1b[2J.log", [1])
    log = write_log(f"{name}.log", [1, math.nan])
    files = "--html r.html --markdown new/r.md --csv r.csv --latex r.tex --plots plots"
    for _ in range(2):  # a report may replace a report
        result = report(log, colourful, *files.split())
        assert result.returncode == 0, result.stderr
    drawn = [
        each.text.strip() for each in ElementTree.parse("plots/curves.svg").iterfind(".//{*}text")
    ]
    assert {name, r"_\x1b[2J"} <= {*drawn} and "\x1b" not in result.stdout
    assert f"\n'{name},ADE_min,4.0,1,1.0,," in Path("r.csv").read_text()
    assert (
        r"\textless{}img src=x\textgreater{}\textbar{}{*}a{*}\&\%s\$" in Path("r.tex").read_text()
    )
    assert name in result.stdout
    assert "--baseline" in result.stdout
    page = Path("r.html").read_text(encoding="utf-8")
    assert "&lt;img src=x&gt;" in page
    assert not any(tag in page for tag in ("<img", "<script", "<link"))
    assert r"\[bold\]\<img src=x\>\|\*a\*\&%s" in Path("new/r.md").read_text(encoding="utf-8")


def test_a_pruning_sweep():
    command = [sys.executable, "-S", PRUNING_HOST, "{seed}"]
    run_sweep(command, "a", envs=["off", "prune_half"], seeds=[0, 1], jobs=4, pattern="val_loss")
    result = load_report("a/sweep.json")
    assert [arm.sparsity.mean for arm in result.arms.values()] == [0, 0.5]
    assert result.arms["prune_half"].final.mean == pytest.approx(2.505)
    assert result.plots()["ratio_sampling"].series[0].points == [(2, 0.4)]
    assert "| 50.0% |" in report("a", "--markdown", "--plots", "plots").stdout
    names = {path.stem for path in Path("plots").glob("*.svg") if ElementTree.parse(path)}
    assert names == {path.stem for path in Path("plots").glob("*.pdf")}
    assert names == {"curves", "ratio_training", "ratio_sampling", "sparsity"}
    flipped = load_report("a", pattern="val_loss", higher_is_better=True)
    assert flipped.comparisons["prune_half"].verdict == "better"

    run_sweep(command, "b", envs=["off"], pattern="train_loss")
    with pytest.raises(UsageError, match="different metrics"):
        load_report("a", "b")
    assert list(load_report("a", "b", pattern="val_loss").arms) == ["a/off", "prune_half", "b/off"]


def test_a_log_without_evaluations_shows_the_formats():
    Path("empty.log").write_text("Epoch 1 loss 0.3\n")
    result = report("empty.log")
    assert result.returncode == 2
    assert all(host in result.stderr for host in ("MoFlow", "LED", "MID", "--pattern"))
    result = report("empty.log", write_log("a.log", [1]), "--json")
    assert "empty.log" in result.stderr
    assert [run["status"] for run in json.loads(result.stdout)] == ["no evaluations", "stable"]


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("wide.log", {}, "UTF-16"),
        ("missing.log", {}, "does not exist"),
        ("folder", {}, "holds no sweep.json"),
        ("a.log", {"baseline": "b"}, "Choose from a"),
        ("a.log", {"pattern": "accuracy"}, "finds no number"),
        ("a.log", {"higher_is_better": True}, "Give --pattern"),
    ],
)
def test_bad_input_names_its_cause(path, options, cause):
    Path("wide.log").write_text(Path(write_log("a.log", [1])).read_text(), encoding="utf-16")
    Path("folder").mkdir()
    with pytest.raises(UsageError, match=cause):
        load_report(path, **options)


@pytest.mark.parametrize(("flag", "name"), [("--html", "a.log"), ("--markdown", "README.md")])
def test_a_file_that_is_no_report_is_not_overwritten(flag, name):
    result = report(flag, write_log(name, [1]), write_log("b.log", [1]), "--csv", "new.csv")
    assert (result.returncode, f"would overwrite {name}" in result.stderr) == (2, True)
    assert not Path("new.csv").exists()


def test_without_matplotlib_the_page_has_its_tables(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    page = load_report(write_log("a.log", [1])).html()
    assert "<table>" in page and "pip install matplotlib" in page and "<svg" not in page


def test_the_papers_table_takes_every_number_from_the_best_evaluation():
    for seed in (0, 1):
        lines = [
            f"--{j}ADE_min({h}.0s): {(best + seed) * h * factor}\t--{j}FDE_min({h}.0s): {h}\n"
            for best in (3, 1, 2)
            for j, factor in (("", 1), ("J", 10))
            for h in (2, 4)
        ]
        Path(f"cap_seed{seed}.log").write_text("".join(lines))
    assert (
        "| JADE_min / JFDE_min | cap | 2 | 30.000 / 2.000 | 60.000 / 4.000 |"
        in report(".", "--markdown").stdout
    )
    assert r"cap & 2 & 3.000 / 2.000 & 6.000 / 4.000 \\" in report(".", "--latex").stdout
    *_, last = csv.DictReader(report(".", "--csv").stdout.splitlines())
    assert float(last["ade_sd"]) == pytest.approx(statistics.stdev([40, 80]))


LINE = "--ADE(4s): {}\t--FDE(4s): 1\n"


@pytest.mark.parametrize(
    ("lines", "curves"),
    [
        (["Epoch: 0", 9, "Epoch: 1", 8, "Epoch: 0", 7], [[9, 8], [7]]),
        (["10:00 training start", 9, "11:00 training start", 7], [[9], [7]]),
        (["10:00 config loaded", 9, 8, "11:00 config loaded", 7, 6], [[9, 8], [7, 6]]),
        (["evaluating the model", 9, "evaluating the model", 8], [[9, 8]]),
        (["step 1", 9, "step 2", 8, "step 3", 7, "training start", "step 2", 6], [[9, 6]]),
    ],
)
def test_a_log_that_holds_several_runs(lines, curves):
    text = "".join(each + "\n" if isinstance(each, str) else LINE.format(each) for each in lines)
    Path("a.log").write_text(text)
    assert [list(run.curve.values) for run in load_report("a.log").runs] == curves


@pytest.mark.parametrize(
    ("heading", "at"),
    [
        ("Epoch {epoch} iter 100/100", "epoch 2"),
        ("Epoch {epoch} iter {falling}", "epoch 2"),
        ("sampling step 10", None),
        ("Epoch {epoch} step {epoch}00", "step 200"),
    ],
)
def test_only_a_count_of_training_matches_evaluations(heading, at):
    for name, epochs in (("off", 2), ("longer", 6)):
        lines = [
            heading.format(epoch=epoch, falling=100 - epoch) + "\n" + LINE.format(1 / epoch)
            for epoch in range(1, epochs + 1)
        ]
        Path(f"{name}.log").write_text("".join(lines))
    comparison = load_report(".").comparisons["longer"]
    assert (comparison.at, comparison.difference) == (at, 0)


def test_seeds_without_a_common_horizon_leave_the_papers_table_empty():
    result = load_report(write_log("a_s0.log", [1]), write_log("a_s1.log", [1], horizon=2))
    assert "&" not in result.latex()


def test_a_log_that_turns_into_utf_16_gets_a_message():
    Path("a.log").write_bytes(LINE.format(9).encode() + LINE.format(8).encode("utf-16-le"))
    assert "UTF-16 text, and may lack evaluations" in report("a.log").stderr


def test_moflows_two_trainers_compare_on_eth_ucy():
    Path("flow.log").write_text("--ADE_min(4.8s): 0.40\t--FDE_min(4.0s): 0.57\n")
    Path("imle.log").write_text("--ADE_min(4.0s): 0.41\t--FDE_min(4.8s): 0.58\n")
    assert load_report(".", baseline="flow").comparisons["imle"].difference == pytest.approx(0.01)


def test_a_report_does_not_import_torch():
    code = "import sys, sra_patch.experiments; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@settings(derandomize=True, deadline=None, max_examples=12, database=None)
@given(st.lists(st.floats(), min_size=1, max_size=8), st.booleans())
def test_any_numbers_make_a_valid_plot(values, log_y):
    series = Series("<&>", "red", list(enumerate(values, 1)))
    root = ElementTree.fromstring(Plot("t", "x", "y", [series], log_y).svg())
    assert " <&>" in [each.text for each in root.iterfind(".//{*}text")]
