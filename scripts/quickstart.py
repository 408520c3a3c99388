"""Train the example host four ways, and show what the edge bug, its fix and the cap do."""

import os
import sys
from pathlib import Path
from tempfile import mkdtemp

from rich.console import Console
from rich.table import Table

from sra_patch.experiments import load_report, run_sweep
from sra_patch.experiments.run import Run
from sra_patch.monitor.record_files import read_manifests

ROOT = Path(__file__).resolve().parents[1]
HOST = ROOT / "scripts" / "hosts" / "moflow_nba" / "fm_nba_graph_v6.py"
FLAGS = (
    "--cfg cfg/nba/cor_fm_cpu.yml --fm_in_scaling --tied_noise --graph_input truth "
    "--max_steps 1200 --eval_every 200 --n_test 96"
)
# By preset.
ARMS = {
    "no_graph": "no graph",
    "off": "as written",
    "edge_fix": "edge fix",
    "relcap_0.03": "edge fix and cap",
}
CAVEAT = """\
This host is a stand-in, and we built its trouble in: its graph is fed the true future in training
and its own last prediction in sampling. We do not know that to be the trouble of any real host."""


def cells(run: Run) -> list[str]:
    assert run.log
    [(_, manifest)] = read_manifests(run.log.parent / "record")
    crossing = manifest["graphs"][0]["builders"][0]["crossing_share_in_use"]
    ratio = max(run.ratios["last pass", "applied_ratio_median"].values())
    return [ARMS[run.arm], f"{crossing:.0%}" if ratio else "", f"{ratio:.3f}", f"{run.final:.3f} m"]


def main() -> None:
    (ROOT / "sweeps").mkdir(exist_ok=True)
    folder = Path(mkdtemp(prefix="quickstart-", dir=ROOT / "sweeps"))
    os.environ["OMP_NUM_THREADS"] = "1"  # the runs share the cores
    command = [sys.executable, str(HOST), *FLAGS.split(), *sys.argv[1:]]
    command += ["--out_dir", str(folder / "results"), "--exp", "{name}"]
    states = run_sweep(command, folder, envs=ARMS, jobs=min(os.cpu_count() or 1, len(ARMS)))
    if {*states.values()} != {"done"}:
        sys.exit(1)
    report = load_report(folder)
    table = Table("", "Edges across scenes", "‖res‖/‖orig‖ in sampling", "min-ADE20 at 4 s")
    for run in report.runs:
        table.add_row(*cells(run))
    Console().print(table)
    curves = report.plots()["curves"]
    curves.title = "A stand-in whose graph trains on the truth; one seed"
    for series in curves.series:
        series.label = ARMS[series.label]
    (folder / "quickstart.svg").write_text(curves.svg(), encoding="utf-8")
    (folder / "report.html").write_text(report.html(), encoding="utf-8")
    print(f"{CAVEAT}\nPlots: {folder / 'report.html'}")


if __name__ == "__main__":
    main()
