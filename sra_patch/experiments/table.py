"""A table of plain text, and its forms for a terminal, Markdown and HTML."""

import html
import math
import re
from dataclasses import dataclass

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from sra_patch.console import printable

_ALARMS = {"diverged": "red", "failed": "red", "rising": "yellow", "unfinished": "yellow"}


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return ""
    if math.isnan(value):
        return "NaN"
    return format(value, sign + (".4f" if value == 0 or 5e-5 <= abs(value) < 1e4 else ".2e"))


def markdown_text(text: str) -> str:
    # An underscore inside a word is no emphasis, and names stay readable without the backslash.
    special = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", printable(text))


@dataclass
class Table:
    """A titled table, whose rows map a heading to a cell. An empty column is left out."""

    title: str
    rows: list[dict[str, str]]

    def __post_init__(self) -> None:
        self.title = printable(self.title)
        self.rows = [{key: printable(cell) for key, cell in row.items()} for row in self.rows]

    def headings(self) -> list[str]:
        headings = dict.fromkeys(heading for row in self.rows for heading in row)
        return [heading for heading in headings if any(row[heading] for row in self.rows)]

    def for_terminal(self, width: int) -> rich.table.Table:
        table = rich.table.Table(
            title=Text(self.title, style="bold"),
            title_justify="left",
            box=rich.box.SIMPLE_HEAD,
            show_edge=False,
            pad_edge=False,
            collapse_padding=width < 100,
        )
        headings = self.headings()
        for heading in headings:
            table.add_column(Text(heading), overflow="fold")
        for row in self.rows:
            table.add_row(*(Text(row[key], style=_colour(key, row[key])) for key in headings))
        return table

    def print(self, console: Console) -> None:
        if not console.is_terminal:  # a pipe or a file gets whole lines
            console.width = 1000
        console.print(self.for_terminal(console.width))

    def markdown(self) -> str:
        headings = self.headings()
        lines = [headings, ["---"] * len(headings)]
        lines += [[row[heading] for heading in headings] for row in self.rows]
        body = "\n".join("| " + " | ".join(map(markdown_text, line)) + " |" for line in lines)
        return f"### {markdown_text(self.title)}\n\n{body}"

    def html(self) -> str:
        headings = self.headings()
        lines = ["".join(f"<th>{html.escape(heading)}</th>" for heading in headings)]
        lines += [
            "".join(
                f'<td class="{_colour(key, row[key])}">{html.escape(row[key])}</td>'
                for key in headings
            )
            for row in self.rows
        ]
        body = "\n".join(f"<tr>{line}</tr>" for line in lines)
        return f'<h2>{html.escape(self.title)}</h2>\n<div class="wide"><table>{body}</table></div>'


def _colour(heading: str, cell: str) -> str:
    alarms = _ALARMS if heading in ("status", "state") else {}
    return next((colour for word, colour in alarms.items() if word in cell), "")
