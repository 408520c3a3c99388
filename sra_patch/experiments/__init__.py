"""Sweeps and reports: what `sra-patch sweep` and `sra-patch report` do, for Python callers."""

from sra_patch.experiments.report import Report, load_report
from sra_patch.experiments.sweep import run_sweep

__all__ = ["Report", "load_report", "run_sweep"]
