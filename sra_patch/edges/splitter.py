"""Cutting a function's arguments into scenes, and running it on each."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sra_patch import nested
from sra_patch.edges import holders
from sra_patch.edges.arguments import Apart, Count, Each, Rows, Rule, one_by_one, rules_for
from sra_patch.edges.other_nodes import OtherNodes
from sra_patch.edges.scenes import Scenes, Selection
from sra_patch.identity import iterate_modules
from sra_patch.torch_compat import (
    add_batch_dimension,
    enter_vmap_level,
    exit_vmap_level,
    is_batched_tensor,
    is_compiling,
    remove_batch_dimension,
)

_MOST_TRIED = 64
Tensors = tuple[Tensor, ...]
# A group's results: stacked, with one entry if all its graphs have the same; or listed one by one.
GroupResult = Tensors | list[Tensors]


class SceneSplitter(NamedTuple):
    """A rule for each argument that grows with the batch.

    The last of the values is a dict of counts that the function reads from `self` or its module.
    """

    rules: tuple[tuple[nested.Path, Rule], ...]
    implicit: tuple[str, ...]

    def fits(self, values: Any, scenes: Scenes) -> bool:
        try:
            for path, rule in self.rules:
                if not rule.fits(_given(values, path, rule), scenes):
                    return False
        except (LookupError, AttributeError, TypeError):
            return False
        return True

    def take(self, values: Any, scenes: Scenes, selection: Selection) -> Any:
        taken = values
        for path, rule in self.rules:
            part = rule.take(_given(values, path, rule), scenes, selection)
            taken = nested.replace(taken, path, part)
        return taken

    def keeping_numbers(self) -> "SceneSplitter":
        """Its batch vectors give each scene the number that it has in the batch, rather than 0."""
        rules = dict(self.rules)
        for path, rule in self.rules:
            if isinstance(rule, Rows):
                rules[path] = rule._replace(numbers=None)
            elif isinstance(rule, OtherNodes) and not rule.is_ptr:
                rules[path] = rule._replace(renumbers=False)
        return self._replace(rules=tuple(rules.items()))

    def map(
        self,
        function: Callable[[Any], Tensors],
        values: Any,
        scenes: Scenes,
        apart: Apart,
        batched: bool,
    ) -> list[GroupResult]:
        """`function` on each graph alone. With `batched`, those of one size go through vmap."""
        columns = [
            one_by_one(rule, _given(values, path, rule), scenes, apart)
            if isinstance(rule, OtherNodes)
            else rule.by_group(nested.pick(values, path), scenes, apart)
            for path, rule in self.rules
        ]
        results = []
        for number, group in enumerate(scenes.groups):
            shared, paths, stacks = values, [], []
            for (path, _), column in zip(self.rules, columns, strict=True):
                if isinstance(part := column[number], Each):
                    paths.append(path)
                    stacks.append(part.values)
                else:
                    shared = nested.replace(shared, path, part)
            count = group.members * scenes.size_of(apart)
            results.append(_map_group(function, shared, paths, stacks, count, batched))
        return results


def _given(values: Any, path: nested.Path, rule: Rule) -> Any:
    value = nested.pick(values, path)
    return (value, nested.pick(values, rule.holder)) if isinstance(rule, OtherNodes) else value


def _map_group(
    function: Callable[[Any], Tensors],
    shared: Any,
    paths: list[nested.Path],
    stacks: list[Any],
    count: int,
    batched: bool,
) -> GroupResult:
    def one_graph(*parts: Any) -> Tensors:
        values = shared
        for path, part in zip(paths, parts, strict=True):
            values = nested.replace(values, path, part)
        return function(values)

    if not stacks and batched:
        return tuple([tensor[None] for tensor in one_graph()])
    if not batched:
        # Indexing would cost a full-sized gradient for each graph.
        columns = [x.unbind() if isinstance(x, Tensor) else x for x in stacks]
        return [one_graph(*[column[number] for column in columns]) for number in range(count)]
    if is_compiling():
        return torch.vmap(one_graph, randomness="different")(*stacks)
    return _vmap(one_graph, stacks, count)


def _vmap(function: Callable[..., Tensors], stacks: list[Tensor], count: int) -> Tensors:
    """`torch.vmap` without its handling of nested values, which costs more than a small graph."""
    level = enter_vmap_level(count, "different")
    try:
        results = function(*[add_batch_dimension(x, 0, level) for x in stacks])
        return tuple([remove_batch_dimension(x, level, count, 0) for x in results])
    finally:
        exit_vmap_level()


def can_batch(attempt: Callable[[], object], owner: Any) -> bool:
    """Whether vmap runs it, with no slow fallback and none of its tensors left on `owner`."""
    torch.vmap(torch.neg)(torch.ones(1))  # its first call loads some of its rules
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*batching rule.*")
            attempt()
    except Exception:  # vmap refuses shapes and branches that depend on the data
        return False
    modules = iterate_modules(owner) if isinstance(owner, nn.Module) else [owner]
    kept = nested.tensors([getattr(module, "__dict__", None) for module in modules])
    return not any(is_batched_tensor(tensor) for _, tensor in kept)


class Outcome(NamedTuple):
    """How a function ran on single graphs."""

    has_links: bool
    # For each of them: its edges times the number of graphs, over the batch's edges.
    shares: list[float]


def find_splitter(
    values: Any,
    scenes: Scenes,
    apart: Apart,
    order: Sequence[str],
    run_alone: Callable[[SceneSplitter], Outcome | None],
    fixed: dict[nested.Path, Rule | None],
) -> tuple[SceneSplitter, bool] | None:
    """The likeliest splitter under which the function runs, and whether its graphs had links.

    A count that equals the batch size may be something else, so it is cut only if it must be.
    Data is cut in the likeliest way under which the function runs at all.
    """
    tries = itertools.count()
    for splitters in _candidates(values, scenes, apart, order, fixed):
        found: list[tuple[bool, bool, int, SceneSplitter]] = []
        for splitter in itertools.takewhile(lambda _: next(tries) < _MOST_TRIED, splitters):
            if (outcome := run_alone(splitter)) is None:
                continue
            # A whole multiple of its share of the edges shows a batch size that was left as it was.
            share, is_even = outcome.shares[0], len({*outcome.shares}) == 1
            is_repeated = scenes.ragged_sizes is None and is_even and share >= 2 and share % 1 == 0
            if outcome.has_links and not is_repeated:
                return splitter, True
            found.append((is_repeated, not outcome.has_links, len(found), splitter))
        if found:
            return min(found)[3], not min(found)[1]
        if next(tries) >= _MOST_TRIED:
            break
    return None


def _candidates(
    values: Any,
    scenes: Scenes,
    apart: Apart,
    order: Sequence[str],
    fixed: dict[nested.Path, Rule | None],
) -> Iterator[Iterator[SceneSplitter]]:
    """For each way to cut the data, every way to cut the counts."""
    options: dict[nested.Path, list[Rule | None]] = {}

    positional = values[0] if len(values) == 3 and isinstance(values[1], dict) else None

    def is_leaf(value: Any) -> bool:
        if not isinstance(value, (list, tuple)) or value is values or value is positional:
            return False
        is_data = isinstance(value, list) and not nested.tensors(value[:1])
        return (is_data or holders.is_whole_numbers(value)) and rules_for(
            value, "", scenes, apart, order
        ) != [None]

    for path, leaf in nested.leaves(values, is_leaf):
        is_fixed = path in fixed
        options[path] = (
            [fixed[path]] if is_fixed else rules_for(leaf, str(path[-1]), scenes, apart, order)
        )
    counts = {path: rules for path, rules in options.items() if rules[0] is None}
    for data in _departures({path: rules for path, rules in options.items() if path not in counts}):
        yield (_splitter(data | each, len(values) - 1) for each in _departures(counts))


def _departures(
    options: dict[nested.Path, list[Rule | None]],
) -> Iterator[dict[nested.Path, Rule | None]]:
    """Fewest departures from the likeliest rules first."""
    others = [(path, rule) for path, rules in options.items() for rule in rules[1:]]
    for size in range(len(others) + 1):
        for chosen in itertools.combinations(others, size):
            if len(dict(chosen)) == size:
                yield {path: rules[0] for path, rules in options.items()} | dict(chosen)


def _splitter(rules: dict[nested.Path, Rule | None], last: int) -> SceneSplitter:
    kept, taken = [], set()
    for path, rule in rules.items():
        if isinstance(rule, Count) and rule.names in taken:  # B and K are equal, and B came first
            rule = rule._replace(names=next((n for n in rule.others if n not in taken), rule.names))
        if rule is not None:
            kept.append((path, rule))
            taken.add(getattr(rule, "names", None))
    return SceneSplitter(tuple(kept), tuple(path[1] for path, _ in kept if path[0] == last))


def share_of(alone: int, batch: int, units: int) -> float:
    return alone * units / batch if batch else math.nan
