"""Judge and compare the runs of sweep folders and plain logs."""

import argparse
import json
from pathlib import Path

from sra_patch.console import tell
from sra_patch.errors import UsageError

_TEXT_FORMS = {
    "markdown": "every table as Markdown",
    "csv": "the ADE/FDE table as CSV",
    "latex": "the ADE/FDE table as LaTeX",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a sweep folder, a log, or a folder of logs"
    )
    parser.add_argument(
        "--baseline",
        metavar="ARM_OR_LOG",
        help="compare with this (default: the arm named baseline, no_graph or off)",
    )
    add_metric_options(parser)
    parser.add_argument("--json", action="store_true", help="print one object for each run")
    for flag, what in _TEXT_FORMS.items():
        parser.add_argument(
            f"--{flag}", nargs="?", const="-", metavar="FILE", help=f"write {what}, or print it"
        )
    parser.add_argument("--html", metavar="FILE", help="write one page with tables and plots")
    parser.add_argument("--plots", metavar="FOLDER", help="write each plot as SVG and as PDF")


def add_metric_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pattern",
        help="read another metric than ADE: its name (val_loss), or a regular expression"
        " with a group around the number",
    )
    parser.add_argument(
        "--higher-is-better", action="store_true", help="for a --pattern such as accuracy"
    )


def run(args: argparse.Namespace) -> int:
    from sra_patch.experiments import load_report
    from sra_patch.experiments.outputs import write_all

    targets = {form: target for form in (*_TEXT_FORMS, "html") if (target := vars(args)[form])}
    printed = [form for form, target in targets.items() if target == "-"]
    if args.json:
        printed.append("json")
    if len(printed) > 1:
        raise UsageError(
            f"--{printed[0]} and --{printed[1]} would both be printed.\nGive --{printed[0]} a file."
        )
    report = load_report(
        *args.paths,
        baseline=args.baseline,
        pattern=args.pattern,
        higher_is_better=args.higher_is_better,
    )
    for warning in report.warnings:
        tell(warning)
    files = {Path(to): getattr(report, form)() for form, to in targets.items() if to != "-"}
    if args.plots:
        for name, plot in report.plots().items():
            files[Path(args.plots, f"{name}.svg")] = plot.svg()
            files[Path(args.plots, f"{name}.pdf")] = plot.pdf()
    write_all(files)
    if args.json:
        print(json.dumps(report.records(), indent=2))
    elif printed:
        print(getattr(report, printed[0])(), end="")
    else:
        report.print()
    return 0
