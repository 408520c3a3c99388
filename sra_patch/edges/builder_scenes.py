"""The scenes of a builder's call that comes from outside the graph's forward."""

import math
from typing import Any

from sra_patch import nested
from sra_patch.edges import holders
from sra_patch.edges.arguments import Count, Holder, Rows
from sra_patch.edges.scenes import Scenes
from sra_patch.edges.splitter import SceneSplitter


def scenes_in(
    values: Any, splitter: SceneSplitter, agents_at: nested.Path | None, latest: Scenes
) -> Scenes | None:
    """What its arguments do not say is as in the graph's latest call."""
    given = [(rule, nested.pick(values, path)) for path, rule in splitter.rules]
    if latest.ragged_sizes is not None:
        return _from_holder(given, latest)
    products: list[tuple[tuple[str, ...], int]] = []
    if agents_at is not None:
        products.append((("a",), nested.pick(values, agents_at)))
    for rule, value in given:
        if isinstance(rule, Count):
            # On a batch of one scene, K could not be told from B times K.
            wider = [names for names in rule.others if {*names} >= {*rule.names}]
            products.append((max(wider, key=len, default=rule.names), value))
        elif isinstance(rule, Rows):
            products += zip(rule.layout, value.shape, strict=False)
    known = {names[0]: size for names, size in products if len(names) == 1}
    factors = latest.factors | known
    for names, size in products:
        if "b" in names and "b" not in known:  # only the product of B and K matters
            factors |= {name: 1 for name in names if name != "a" and name not in known}
            factors["b"] = size // max(math.prod(factors[name] for name in names), 1)
    extras = {name: factors[name] for name in latest.extras}
    return Scenes(factors["b"], factors["a"], extras, latest.layout)


def _from_holder(given: list[tuple[Any, Any]], latest: Scenes) -> Scenes | None:
    for rule, value in given:
        if isinstance(rule, Holder) and not rule.per:
            found = holders.read(value, rule.form, None)
        elif rule == Rows((("n",),), ()):
            found = holders.read(value, holders.VECTOR, len(value))
        else:
            continue
        return found and Scenes(len(found[0]), found[0], latest.extras, latest.layout, found[1])
    return latest
