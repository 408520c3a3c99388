"""The two checks that a route must pass, on the host's real input.

Alone: some scenes' outputs equal what `forward` gives each of them alone.
Apart: the gradient from some scenes' outputs is exactly zero on every other scene's embedding.
"""

import contextlib
import functools
import itertools
import random
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sra_patch import nested
from sra_patch.edges.arguments import Apart, layout_of
from sra_patch.edges.lab import Lab, Run, Values
from sra_patch.edges.nodes import numberings
from sra_patch.edges.routes import AsWritten, Route
from sra_patch.edges.scenes import Layout, Scenes, Selection
from sra_patch.edges.splitter import SceneSplitter
from sra_patch.edges.subgraph import Subgraph

CROSSING, MISPLACED = "its edges join scenes", "a scene gets other edges in a batch than alone"
_SCENES_ALONE, _SCENES_FOR_GRADIENTS = 8, 4


class Terms(NamedTuple):
    """How a call is cut into the graphs that must be alone and apart."""

    splitter: SceneSplitter
    subgraph: Subgraph | None
    apart: Apart
    # Extra axes that no edge may cross, though the host mixes along them by design.
    mixed: Apart = ()
    # Those that the host flattens into its nodes.
    node_axes: Apart = ()

    def take(self, values: Values, scenes: Scenes, selection: Selection) -> Values:
        values = self.splitter.take(values, scenes, selection)
        return values if self.subgraph is None else self.subgraph.take(values, scenes, selection)


class Proof:
    """The checks of one call. Each check raises whatever the host's code raises."""

    def __init__(
        self, lab: Lab, scenes: Scenes, terms: Terms, values: Values, call: int = 0
    ) -> None:
        self._lab, self._scenes, self._terms, self._values = lab, scenes, terms, values
        self._random = random.Random(call)
        # A later check costs a running job, and another follows it.
        self._call, self._is_brief = call, call > 0
        by_size = scenes.largest_first()
        self._main_scene = (
            self._random.choice(by_size[: len(by_size) // 2 + 1]) if call else by_size[0]
        )
        self._is_training = torch.is_grad_enabled()

    def fault(self, route: Route) -> str | None:
        """What the checks found, or None if the route passes."""
        if not self.is_apart(route) or (self._terms.mixed and not self.keeps_samples_apart(route)):
            return CROSSING
        if self.is_alone(route):
            return None
        # Kernels order near ties in different ways. A nudge parts those, and leaves a real fault.
        values = nested.map_tensors(_nudged, self._values)
        nudged = Proof(self._lab, self._scenes, self._terms, values, self._call)
        return None if nudged.is_alone(route) else MISPLACED

    def is_alone(self, route: Route) -> bool:
        scenes, terms = self._scenes, self._terms
        samples = scenes.size_of(terms.apart)
        units = scenes.units(terms.apart)
        numbers = {(self._main_scene + 1) * samples - 1}
        if not self._is_brief:
            numbers |= {*self._random.sample(range(units), min(units, _SCENES_ALONE))}
        chosen = [
            scenes.unit(n, terms.apart) for n in sorted(numbers) if scenes.sizes[n // samples]
        ]
        # With its samples in it, a scene alone would still meet the builder's bug.
        reference = route if terms.mixed and route.repairs_samples else AsWritten()
        alone = [self._run(reference, selection) for selection in chosen]
        return self._agree(route, chosen, alone)

    def keeps_samples_apart(self, route: Route) -> bool:
        """Where the host mixes samples by design, only the edges in use show that none crosses."""
        scenes, node_axes = self._scenes, self._terms.node_axes
        apart = tuple(name for name in node_axes if name in self._terms.apart + self._terms.mixed)
        if route.runs_whole_batch:
            run = self._run(route)
        else:
            unit = scenes.unit(
                self._main_scene * scenes.size_of(self._terms.apart), self._terms.apart
            )
            run, scenes = self._run(AsWritten(), unit), scenes.select(unit)
        found = run.observed.edges_among(sum(scenes.sizes) * scenes.size_of(node_axes))
        if not found:  # they pass through a kernel that we cannot look into
            strict = self._terms._replace(apart=self._terms.apart + self._terms.mixed, mixed=())
            return not Proof(self._lab, self._scenes, strict, self._values, self._call).fault(route)
        return any(
            not any(
                each.crossing_share(x, scenes, apart) or each.is_piled(x, scenes, apart)
                for x in found
            )
            for each in numberings(scenes, node_axes)
        )

    def _part(self, selection: Selection | None) -> tuple[Values, Scenes]:
        if selection is None:
            return self._values, self._scenes
        values = self._terms.take(self._values, self._scenes, selection)
        return values, self._scenes.select(selection)

    def _run(self, route: Route, selection: Selection | None = None) -> Run:
        values, scenes = self._part(selection)
        return self._lab.run(values, functools.partial(route.run_plainly, scenes=scenes))

    def _agree(self, route: Route, chosen: list[Selection], alone: list[Run]) -> bool:
        first, second = self._run(route), None
        for path, (tensor, layout) in outputs(
            first.result, self._scenes, self._terms.apart
        ).items():
            for selection, run in zip(chosen, alone, strict=True):
                ours = self._scenes.take(tensor, layout, selection)
                if not is_close(ours, run, path):
                    # Sums on a GPU come in no fixed order, so two runs differ too.
                    second = second or self._run(route)
                    if not is_close(
                        ours, run, path, _gap(tensor, nested.pick(second.result, path))
                    ):
                        return False
        return True

    def is_apart(self, route: Route) -> bool:
        scenes = self._scenes
        # In evaluation or a higher precision, a whole batch's gradients may not fit in memory.
        takes_a_sample = self._is_brief or self._lab.is_widened or not self._is_training
        if takes_a_sample and scenes.count > _SCENES_FOR_GRADIENTS:
            some = {
                self._main_scene,
                *self._random.sample(range(scenes.count), _SCENES_FOR_GRADIENTS - 1),
            }
            with contextlib.suppress(Exception):
                return self._is_apart(route, Selection(sorted(some), {}))
        return self._is_apart(route, None)

    def _is_apart(self, route: Route, selection: Selection | None) -> bool:
        values, scenes = self._part(selection)
        apart = self._terms.apart
        units, samples = scenes.units(apart), scenes.size_of(apart)
        if units < 2:
            return True
        # A chequerboard parts all neighbours, and a random half parts the rest.
        board = torch.tensor(
            [(n // samples + n % samples) % 2 == 1 for n in range(units)], device="cpu"
        )
        coin = torch.tensor([self._random.random() < 0.5 for _ in range(units)], device="cpu")
        halves = [board] if self._is_brief else [board, ~board if units < 8 else coin]
        generator = torch.Generator().manual_seed(0)

        def losses(result: Any) -> list[Tensor]:
            totals = []
            for half in halves:
                terms = []
                for tensor, layout in outputs(result, scenes, apart).values():
                    inside = half[scenes.labels(layout, apart)].reshape(-1, 1)
                    rows = tensor.reshape(len(inside), -1)
                    # Unequal weights, since the plain sum of a norm's output has no gradient.
                    weights = torch.randn(rows.shape[1], generator=generator, device="cpu")
                    terms.append(((rows * weights.to(rows)).sum(1, True) * inside.to(rows)).sum())
                totals.append(sum(terms[1:], terms[0]))
            return totals

        runner = functools.partial(route.run_plainly, scenes=scenes)
        gradients = self._lab.gradients(values, runner, losses, route.edge_source(scenes))
        labels = scenes.labels(scenes.layout, apart)
        return not any(
            (gradient.nan_to_num(0, 0, 0).any(-1).cpu() & ~half[labels]).any()
            for half, gradient in zip(halves, gradients, strict=True)
        )


def outputs(result: Any, scenes: Scenes, apart: Apart) -> dict[nested.Path, tuple[Tensor, Layout]]:
    """The results that have rows for each graph, with their layouts."""
    floats = [(path, x) for path, x in nested.tensors(result) if x.is_floating_point() and x.ndim]
    rows, found = scenes.shape_of(scenes.layout), {}
    for path, tensor in floats:
        layout = layout_of(tensor.shape[:-1], scenes, scenes.orders()[0])
        names = {*itertools.chain(*layout or ())}
        if layout and names >= {*apart} and names & {"a", "n"}:
            found[path] = tensor, layout
    for path, tensor in () if found else floats[:1]:  # its agents may be joined to its features
        found[path] = tensor.reshape(*rows, -1), scenes.layout
    if not found:
        raise ValueError("it returns no tensor with a row for each agent")
    return found


def is_close(ours: Tensor, alone: Run, path: nested.Path, noise: float = 0.0) -> bool:
    theirs = nested.pick(alone.result, path)
    allowed = _allowance(theirs, alone.embedding, alone.observed.is_half) + 4 * noise
    return ours.numel() == theirs.numel() and _gap(ours, theirs) <= allowed


def _nudged(tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point() or (tensor == tensor.round()).all():  # it may be a mask
        return tensor
    noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return tensor * (1 + max(4 * torch.finfo(tensor.dtype).eps, 1e-4) * noise).to(tensor)


def _gap(ours: Tensor, theirs: Tensor) -> float:
    ours, theirs = ours.flatten().float(), theirs.flatten().float()
    is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    gaps = (ours - theirs).abs().nan_to_num(torch.inf, torch.inf).masked_fill(is_same, 0)
    return float(gaps.max()) if gaps.numel() else 0.0


def _allowance(result: Tensor, embedding: Tensor, is_half: bool) -> float:
    """Rounding, and a small share of what the graph adds: kernels differ with the batch's size."""
    finite = result.flatten().float().nan_to_num(0, 0, 0)
    effect = finite - embedding.flatten() if finite.numel() == embedding.numel() else finite
    is_coarse = is_half or (result.is_cuda and torch.backends.cuda.matmul.allow_tf32)
    rounding = 4 * max(torch.finfo(result.dtype).eps, 1e-6) * float(finite.abs().max())
    return rounding + (0.1 if is_coarse else 3e-3) * float(effect.square().mean().sqrt())
