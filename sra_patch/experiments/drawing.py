"""A line plot, drawn by matplotlib as SVG or PDF."""

import io
import math
import warnings
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from sra_patch.console import printable
from sra_patch.errors import UsageError

Point = tuple[float, float]

CREATOR = "sra-patch report"
HOW_TO_GET_PLOTS = "Plots need matplotlib: pip install matplotlib"
_LARGEST = 1e100  # the span between two larger numbers could overflow
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": CREATOR,
    "pdf.fonttype": 42,
    "font.size": 9,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def can_draw() -> bool:
    return find_spec("matplotlib") is not None


@dataclass
class Series:
    """One line. Those with one label share an entry of the legend."""

    label: str
    colour: str
    points: list[Point]
    dashed: bool = False
    dots: bool = False


@dataclass
class Plot:
    """A line plot that a notebook displays. A value outside `y_limits` is a cross at the edge."""

    title: str
    x_label: str
    y_label: str
    series: list[Series] = field(repr=False)
    log_y: bool = False
    y_limits: Point = (-_LARGEST, _LARGEST)

    def svg(self) -> str:
        text = self._saved("svg", {"Creator": CREATOR, "Date": None}).decode()
        return text[text.index("<svg") :]

    _repr_svg_ = svg

    def pdf(self) -> bytes:
        return self._saved("pdf", {"Creator": CREATOR, "CreationDate": None})

    def _saved(self, form: str, metadata: dict[str, Any]) -> bytes:
        if not can_draw():
            raise UsageError(HOW_TO_GET_PLOTS)
        import matplotlib

        file = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph|constrained_layout")
            self._figure().savefig(file, format=form, metadata=metadata)
        return file.getvalue()

    def _figure(self) -> Any:
        from matplotlib.figure import Figure
        from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator

        legend: dict[str, Any] = {}
        rows = math.ceil(len({series.label for series in self.series}) / 4)
        figure = Figure((7.5, 3.4 + 0.2 * rows), layout="constrained")
        axes = figure.subplots()
        for series in self.series:
            legend.setdefault(_plain(series.label), self._draw(axes, series))
        axes.set_title(_plain(self.title), loc="left", fontweight="bold")
        axes.set(xlabel=self.x_label, ylabel=_plain(self.y_label))
        if self.log_y and any(self._is_inside(y) for each in self.series for _, y in each.points):
            axes.set_yscale("log")
            low, high = axes.get_ylim()
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
            axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
            axes.yaxis.set_minor_formatter(FormatStrFormatter("%g" if high < 3 * low else "%.0s"))
        if all(x == int(x) for series in self.series for x, _ in series.points):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.grid(color="#e6e6e6")
        # A space keeps a name that starts with an underscore in the legend.
        labels = [" " + label for label in legend]
        figure.legend(legend.values(), labels, loc="outside lower center", ncols=4, frameon=False)
        return figure

    def _draw(self, axes: Any, series: Series) -> Any:
        xs = [x for x, _ in series.points]
        ys = [y if self._is_inside(y) else math.nan for _, y in series.points]
        marker = "o" if series.dots or len(xs) == 1 else ""
        style = "--" if series.dashed else "-"
        [line] = axes.plot(xs, ys, style + marker, color=series.colour, markersize=3, linewidth=1.3)
        if outside := [(x, y) for x, y in series.points if not self._is_inside(y)]:
            heights = [0.0 if y <= max(self.y_limits[0], 0) else 1.0 for _, y in outside]
            at_edge = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot([x for x, _ in outside], heights, "x", color=series.colour, **at_edge)
        return line

    def _is_inside(self, y: float) -> bool:
        low, high = max(self.y_limits[0], -_LARGEST), min(self.y_limits[1], _LARGEST)
        return low <= y <= high and (y > 1 / _LARGEST or not self.log_y)


def _plain(text: str) -> str:
    """Between two dollar signs, matplotlib would set mathematics."""
    return printable(text).replace("$", r"\$")
