"""Recording a sampling pass operation by operation, to run it again under other limits.

Its noise is kept as it was drawn, so the script need neither repeat it nor start again.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sra_patch import nested
from sra_patch.current import HostCall
from sra_patch.edges.knowledge import KnownBuilders
from sra_patch.graph.call import Graph
from sra_patch.identity import iterate_modules
from sra_patch.maths.cap import Limits
from sra_patch.nested import tensors_among
from sra_patch.torch_compat import get_current_dispatch_mode, get_schema, is_any_autocast_enabled
from sra_patch.trials import Trial
from sra_patch.trials.host_state import save_random_streams


class Made(NamedTuple):
    """Stands for a tensor that an earlier entry made."""

    key: int


class Entry(NamedTuple):
    """An operation or a graph call, with the keys of the tensors that it made."""

    run: Callable[..., Any]
    inputs: Any
    made: list[int]


class Tape:
    """What the script has done since the pass began."""

    def __init__(self, builders: KnownBuilders) -> None:
        self._builders = builders
        self.entries: list[Entry] = []
        self.is_recording = True
        # A trial can restore tensors from before the pass, such as the weights and the first noise.
        self._trial = Trial()
        self._trial.run_operation = self._record
        self._keys: Any = torch.utils.weak.WeakIdKeyDictionary()
        self._count = 0
        self._limits: Limits | None = None
        self._trial.__enter__()

    def close(self) -> None:
        if get_current_dispatch_mode() is self._trial:
            self._trial.__exit__(None, None, None)
        self.is_recording = False

    def _record(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if not self.is_recording:
            return result
        inputs = self._referenced((args, kwargs))
        is_draw = torch.Tag.nondeterministic_seeded in func.tags
        # Attention and dropout layers are tagged too, but compute from their inputs.
        if is_draw and not any(word in func.name() for word in ("attention", "dropout", "rnn")):
            drawn = [each.clone() for each in tensors_among((result,))]
            if get_schema(func).is_mutable and not kwargs.get("out"):
                self._add(lambda target, *_, **__: target.copy_(drawn[0]), inputs, result)
            else:
                self._add(lambda *_, **__: [each.clone() for each in drawn], ((), {}), result)
        elif "lift_fresh" in func.name():
            fresh = result.clone()
            self._add(fresh.clone, ((), {}), result)
        else:
            self._add(func, inputs, result)
        return result

    def graph_call(self, graph: Graph, call: HostCall) -> Callable[[Any], None]:
        """Call it as the graph is entered, and what it returns with the graph's result."""
        self.is_recording = False
        # Edges that are passed in are repaired from the arguments that their builder got.
        built = [
            (builder, path, values)
            for builder in self._builders
            for path, edges in nested.tensors(call.inputs)
            if not edges.is_floating_point() and (values := builder.call_behind(edges))
        ]
        arguments = [self._referenced(values) for _, _, values in built]
        args, kwargs = self._referenced(call.inputs)
        inputs = args, kwargs | {"builder arguments": arguments}
        modes = [(module, module.training) for module in iterate_modules(call.module)]
        weights = {parameter: parameter.data for parameter in call.module.parameters()}
        streams = save_random_streams((call.inputs,))
        autocast = _autocast_as_now(call)

        def run(*args: Any, **kwargs: Any) -> Any:
            for (builder, path, _), values in zip(
                built, kwargs.pop("builder arguments"), strict=True
            ):
                builder.remember(nested.pick((args, kwargs), path), values)
            for module, training in modes:
                module.training = training
            for parameter, data in weights.items():  # an EMA may have been swapped in and out
                parameter.data = data
            for put_back in streams:
                put_back()
            with autocast:
                return graph.call_under(self._limits, call.given((args, kwargs)))

        def returned(result: Any) -> None:
            self._add(run, inputs, result)
            self.is_recording = True

        return returned

    def _referenced(self, inputs: Any) -> Any:
        return nested.map_tensors(
            lambda x: Made(self._keys[x]) if x in self._keys else x.detach(), inputs
        )

    def _add(self, run: Callable[..., Any], inputs: Any, result: Any) -> None:
        made = []
        for _, tensor in nested.tensors(result):
            self._count += 1
            self._keys[tensor] = self._count
            made.append(self._count)
        self.entries.append(Entry(run, inputs, made))

    def replay(self, limits: Limits | None, stops: list[int]) -> Iterator[Any]:
        """Yields the inputs of the entries at `stops`. `None` stands for the run's own limits."""
        self._limits, entries = limits, self.entries[: stops[-1] + 1]
        if any("c10d" in getattr(entry.run, "namespace", "") for entry in entries):
            raise ValueError("it communicates with other ranks, so run the doctor on one process")
        uses = [
            [(path, x.key) for path, x in nested.leaves(entry.inputs, _is_made) if _is_made(x)]
            for entry in entries
        ]
        last_use = {key: number for number, used in enumerate(uses) for _, key in used}
        tensors: dict[int, Tensor] = {}
        self._trial.restore()
        for number, (entry, used) in enumerate(zip(entries, uses, strict=True)):
            inputs = entry.inputs
            for path, key in used:
                inputs = nested.replace(inputs, path, tensors[key])
            if number in stops:
                yield inputs
            made = nested.tensors(entry.run(*inputs[0], **inputs[1]))
            tensors |= {k: x for k, (_, x) in zip(entry.made, made, strict=True) if k in last_use}
            for key in {key for _, key in used if last_use[key] == number}:
                del tensors[key]


def _is_made(value: Any) -> bool:
    return isinstance(value, Made)


def _autocast_as_now(call: HostCall) -> contextlib.AbstractContextManager[Any]:
    if not is_any_autocast_enabled():
        return contextlib.nullcontext()
    return torch.autocast(next(call.module.parameters()).device.type)  # it takes the present type
