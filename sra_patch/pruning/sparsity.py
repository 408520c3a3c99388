"""The count of live edges, as stderr, the run record and `inspect` all give it."""

from typing import Any

_MOST_NAMED = 30


def summarise(layers: dict[str, tuple[int, int]]) -> dict[str, Any]:
    """From each layer's `(alive, total)`."""
    overall = _counts(*(sum(counts[i] for counts in layers.values()) for i in (0, 1)))
    return overall | {"layers": {name: _counts(*counts) for name, counts in layers.items()}}


def lines(summary: dict[str, Any]) -> list[str]:
    layers = list(summary["layers"].items())
    rows = {"all targets": summary} | dict(layers[:_MOST_NAMED])
    width = max(map(len, rows))
    found = [
        f"{name:<{width}}  sparsity {row['sparsity']:6.1%}  "
        f"{row['alive']:,} of {row['total']:,} alive"
        for name, row in rows.items()
    ]
    if len(layers) > _MOST_NAMED:
        found.append(f"and {len(layers) - _MOST_NAMED:,} more layers")
    if emptied := [name for name, row in layers if not row["alive"]]:
        found.append(f"No edge is left in {some(emptied)}.")
    if "model" not in summary:
        return found
    return [
        f"{summary['model_zeros']:.1%} of the {summary['model_weights']:,} values in the weight "
        f"matrices of {summary['model']} are zero.",
        f"Left dense: {some(summary['left_dense']) or 'none'}.",
        *found,
    ]


def some(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def _counts(alive: int, total: int) -> dict[str, Any]:
    return {"sparsity": (total - alive) / max(total, 1), "alive": alive, "total": total}
