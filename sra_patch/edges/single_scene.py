"""Finding how to call the graph's forward on a single scene."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sra_patch import nested
from sra_patch.edges import holders, other_nodes
from sra_patch.edges.arguments import Apart, Rows, Rule
from sra_patch.edges.lab import Lab, Run, Values
from sra_patch.edges.proof import Terms, is_close, outputs
from sra_patch.edges.readings import AGENT_COUNT, Reading, named_leaves
from sra_patch.edges.scenes import Layout, Scenes
from sra_patch.edges.splitter import Outcome, SceneSplitter, find_splitter, share_of
from sra_patch.edges.subgraph import Subgraph
from sra_patch.errors import CannotFixEdges

_SCENES_TRIED_FOR_LINKS = 4


class SingleScene(NamedTuple):
    """How the graph runs on one scene."""

    splitter: SceneSplitter
    # The extra axes along which it takes a single place, too.
    resizable: Apart
    # Whether the scene's agents hear one another. If not, the checks show little.
    has_links: bool
    # Whether those of the largest scene do so only once they are brought nearer.
    is_out_of_reach: bool
    # Whether it looks something up by a scene's number, which must then stay as it is.
    uses_numbers: bool


class SingleSceneSearch:
    """Tries ways to cut `values`. `whole` is the run of all of them."""

    def __init__(
        self, lab: Lab, values: Values, scenes: Scenes, subgraph: Subgraph | None, whole: Run
    ) -> None:
        self._lab, self._values, self._scenes = lab, values, scenes
        self._subgraph, self._whole = subgraph, whole
        self._error: Exception | None = None
        self._within_reach: list[SceneSplitter] = []

    def find(self, reading: Reading, edge_paths: list[nested.Path]) -> SingleScene:
        scenes = self._scenes
        others = other_nodes.rules(list(named_leaves(self._lab.call)), scenes, bool(reading.holder))
        fixed = others | self._fixed_rules(reading) | dict.fromkeys(edge_paths)
        extras = [name for name, size in scenes.extras.items() if size > 1]
        for count in range(len(extras), -1, -1):
            for apart in itertools.combinations(extras, count):
                run = functools.partial(self._run_alone, apart)
                if found := find_splitter(
                    self._values, scenes, apart, scenes.orders()[0], run, fixed
                ):
                    splitter, has_links = found
                    is_out_of_reach = splitter not in self._within_reach
                    if uses_numbers := self._uses_numbers(splitter, apart):
                        splitter = splitter.keeping_numbers()
                    return SingleScene(splitter, apart, has_links, is_out_of_reach, uses_numbers)
        raise CannotFixEdges(
            f"it cannot run on one scene alone, so nothing can be checked ({self._error!r})",
            "Give forward its sizes and masks as arguments, or set SRA_SCENES if "
            f"'{reading.line}' is not how its scenes lie",
        )

    def _uses_numbers(self, splitter: SceneSplitter, apart: Apart) -> bool:
        """As `self.context[batch]` does. Numbered 0, every scene would get the first one's."""
        scenes, kept = self._scenes, splitter.keeping_numbers()
        if kept == splitter:
            return False
        last = scenes.unit(scenes.units(apart) - 1, apart)
        path = next(iter(outputs(self._whole.result, scenes, apart)))
        try:
            as_first, as_last = (
                self._lab.run(Terms(each, self._subgraph, apart).take(self._values, scenes, last))
                for each in (splitter, kept)
            )
        except Exception:  # it takes the numbers for offsets, or counts the scenes by them
            return False
        return not is_close(nested.pick(as_first.result, path), as_last, path)

    def _fixed_rules(self, reading: Reading) -> dict[nested.Path, Rule | None]:
        fixed: dict[nested.Path, Rule | None] = {reading.embedding: Rows(self._scenes.layout)}
        if reading.holder is not None:
            path, form = reading.holder
            if form == holders.VECTOR and isinstance(nested.pick(self._values, path), Tensor):
                fixed[path] = Rows((("n",) if self._scenes.ragged_sizes else ("b", "a"),), ())
            return fixed
        # A scene alone has as many agents as ever.
        names = {path: name.rpartition(".")[2] for path, name, _ in named_leaves(self._lab.call)}
        names |= {(2, name): name for name in self._values[2]}
        for path, name in names.items():
            if AGENT_COUNT.fullmatch(name) and holders.is_count(nested.pick(self._values, path)):
                fixed[path] = None
        for name, source in reading.known:
            if name == "a" and source.path is not None and source.axis is None:
                fixed[source.path] = None
        return fixed

    def _run_alone(self, apart: Apart, splitter: SceneSplitter) -> Outcome | None:
        scenes, terms = self._scenes, Terms(splitter, self._subgraph, apart)
        samples = scenes.size_of(apart)
        largest = scenes.largest_first()[:_SCENES_TRIED_FOR_LINKS]
        chosen = [scenes.unit(s * samples + n % samples, apart) for n, s in enumerate(largest)]
        try:
            path, (whole, layout) = next(iter(outputs(self._whole.result, scenes, apart).items()))
            parts = [
                (terms.take(self._values, scenes, each), scenes.select(each)) for each in chosen
            ]
            runs = [self._lab.run(values) for values, _ in parts[:2]]
            result = nested.pick(runs[0].result, path)
            if result.numel() != scenes.take(whole, layout, chosen[0]).numel():
                raise ValueError(f"its result for one scene has the shape {tuple(result.shape)}")
            tries = [
                (each, alone)
                for values, alone in parts
                for each in (values, *nearer(values, self._lab.embedding))
            ]
            if has_links := self._has_links(*tries[0], path, layout):
                self._within_reach.append(splitter)
            else:
                has_links = any(self._has_links(*each, path, layout) for each in tries[1:])
        except Exception as error:
            self._error = self._error or error
            return None
        batch, units = self._whole.observed.traffic, scenes.units(apart)
        return Outcome(has_links, [share_of(run.observed.traffic, batch, units) for run in runs])

    def _has_links(self, values: Values, alone: Scenes, path: nested.Path, layout: Layout) -> bool:
        """Whether a change to some agents' embeddings reaches the others."""
        if alone.sizes[0] < 2:
            return False
        lab = self._lab
        embedding, before = nested.pick(values, lab.embedding), self._result(values, path)
        rounding = 4 * torch.finfo(before.dtype).eps * before.abs().max()
        change = torch.linspace(-1, 2, embedding.shape[-1]).to(embedding)
        change *= embedding.abs().mean() + 0.1
        for parity in (0, 1):
            moved = embedding + change * (_agents(alone, alone.layout) % 2 == parity).to(embedding)
            after = self._result(nested.replace(values, lab.embedding, moved), path)
            others = (_agents(alone, layout) % 2 != parity).to(before.device)
            if ((after - before).reshape(*others.shape[:-1], -1).abs() * others > rounding).any():
                return True
        return False

    def _result(self, values: Values, path: nested.Path) -> Any:
        return nested.pick(self._lab.run(values).result, path).nan_to_num(0, 0, 0)


def nearer(values: Values, embedding: nested.Path) -> Iterator[Values]:
    """Brings agents that are out of each other's reach within it, in two stages."""
    values = nested.map_tensors(_shrunk, values)
    yield values
    # Not the embedding again, or its messages would be lost in rounding.
    yield nested.replace(
        nested.map_tensors(_shrunk, values), embedding, nested.pick(values, embedding)
    )


def _shrunk(tensor: Tensor) -> Tensor:
    return tensor / 64 if tensor.is_floating_point() else tensor


def _agents(alone: Scenes, layout: Layout) -> Tensor:
    """The agent that each row of one scene belongs to."""
    names = list(itertools.chain(*layout))
    numbers = torch.arange(alone.sizes[0], device="cpu")
    numbers = numbers.view([-1 if name in ("a", "n") else 1 for name in names])
    return numbers.expand([alone.factors[name] for name in names]).reshape(
        *alone.shape_of(layout), 1
    )
