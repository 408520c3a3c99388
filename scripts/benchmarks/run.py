"""Time every feature beside its best alternative, on CUDA if there is one. Prints Markdown."""

import argparse
import os
import platform
import subprocess
import sys
from pathlib import Path

import torch

# Each runs in a process of its own, with the variables that a user would set.
SECTIONS = {
    "hand_edit": {"SRA_EDGE_FIX": "1", "SRA_RES_CAP_REL": "0.03", "SRA_TARGET": "*Graph"},
    "cap": {"SRA_RES_CAP_REL": "0.03"},
    "edges": {"SRA_EDGE_FIX": "1"},
    "ragged": {"SRA_EDGE_FIX": "1"},
    "checks": {"SRA_EDGE_FIX": "1"},
    "pruning": {"SRA_PRUNE_AT_STEP": "1", "SRA_PRUNE_FRACTION": "0.5", "SRA_PRUNE_TARGET": "ours"},
    "ranking": {},
    "step": {},
    "profile": {"SRA_RES_CAP_REL": "0.03"},
    "startup": {},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="only check that it all runs")
    args = parser.parse_args()
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    threads, python = torch.get_num_threads(), platform.python_version()
    print(f"{device}, {threads} threads, torch {torch.__version__}, Python {python}")
    clean = {name: value for name, value in os.environ.items() if not name.startswith("SRA_")}
    clean |= {"BENCHMARK_QUICK": "1"} if args.quick else {}
    for section in args.only:
        sys.stdout.flush()
        script = Path(__file__).with_name(f"bench_{section}.py")
        subprocess.run([sys.executable, script], env=clean | SECTIONS[section], check=True)


if __name__ == "__main__":
    main()
