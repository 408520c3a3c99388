"""Whether the samples of a scene are graphs of their own, or the host mixes them by design."""

import enum
import itertools
from collections.abc import Callable

from sra_patch import nested
from sra_patch.edges.arguments import Apart, Rows
from sra_patch.edges.lab import Lab, Run, Values
from sra_patch.edges.nodes import numberings
from sra_patch.edges.observation import Observation
from sra_patch.edges.proof import is_close, outputs
from sra_patch.edges.scenes import Scenes, Selection
from sra_patch.edges.self_loops import SelfLoops
from sra_patch.edges.splitter import SceneSplitter


class Axis(enum.Enum):
    """What an extra axis of the embedding, such as K or T, is to the graph."""

    # No edge is addressed along it, or its edges are a chain such as time's. It stays whole.
    WHOLE = enum.auto()
    # Each place along it is a graph of its own.
    APART = enum.auto()
    # So it is for the edges, but the host mixes along it by other means, such as a mean.
    MIXED = enum.auto()


def node_axes(observed: Observation, scenes: Scenes) -> Apart:
    """The extra axes that the host flattens into its nodes."""
    agents = sum(scenes.sizes)
    extras = [name for name, size in scenes.extras.items() if size > 1]
    for count in range(len(extras), 0, -1):
        for names in itertools.combinations(extras, count):
            if agents * scenes.size_of(names) in observed.addressed:
                return names
    return ()


def classify(
    name: str,
    lab: Lab,
    scenes: Scenes,
    splitter: SceneSplitter,
    take: Callable[[Selection], Values],
) -> Axis:
    """Runs one scene with one to three places along the axis, each node hearing only itself."""
    scene = scenes.largest_first()[0]
    along = [
        path
        for path, rule in splitter.rules
        if isinstance(rule, Rows) and name in itertools.chain(*rule.layout)
    ]

    def probe(places: list[int], copies: int = 1) -> tuple[Run, SelfLoops]:
        values = take(Selection([scene] * copies, {name: places}))
        followed = [nested.pick(values, path) for path in along]
        observed = SelfLoops(nested.pick(values, lab.embedding), followed)
        return lab.run(values, observed=observed), observed

    (first, one), (both, two) = probe([0]), probe([0, 1])
    try:
        _, wide = probe([0, 1], copies=2)
    except Exception:  # a batch size that we could not tell from 1
        wide = None
    summed = [line for line, sizes in two.contractions.items() if sizes - one.contractions[line]]
    across_scenes = [
        line for line in summed if wide and wide.contractions[line] != two.contractions[line]
    ]
    if two.addressed <= one.addressed:
        return Axis.APART if across_scenes else Axis.WHOLE  # a dense adjacency over all nodes
    (_, double), (_, triple) = probe([0, 0]), probe([0, 0, 0])
    is_chain = triple.traffic - double.traffic == double.traffic - one.traffic > one.traffic
    copies = scenes.select(Selection([scene], {name: [0, 0, 0]}))
    if is_chain and (name.startswith("t") or _are_alike(name, triple, copies)):
        return Axis.WHOLE
    is_pooled = any(
        0 < size == triple.sizes[key] and (wide is None or wide.sizes[key] >= 2 * size)
        for key, size in double.sizes.items()
    )
    pair = scenes.select(Selection([scene], {name: [0, 1]}))
    is_each_as_alone = all(
        is_close(pair.take(tensor, layout, Selection([0], {name: [place]})), alone, path)
        for place, alone in enumerate([first, probe([1])[0]])
        for path, (tensor, layout) in outputs(both.result, pair, (name,)).items()
    )
    is_mixed = is_pooled or summed != across_scenes or not is_each_as_alone
    return Axis.MIXED if is_mixed else Axis.APART


def _are_alike(name: str, observed: Observation, copies: Scenes) -> bool:
    """Whether as many edges lie within each copy along the axis, as they do in a real chain.

    A wrong offset and a mask can add as many edges for each copy too, but pile them up.
    """
    axes = node_axes(observed, copies)
    in_use = observed.edges_among(sum(copies.sizes) * copies.size_of(axes))
    if name not in axes or not in_use:
        return True
    for numbering in numberings(copies, axes):
        places = copies.labels(numbering.layout, (name,))
        source, target = places[in_use[0].cpu()]
        counts = source[source == target].bincount(minlength=copies.extras[name])
        if counts.min() == counts.max():
            return True
    return False
