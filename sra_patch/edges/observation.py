"""Watching a trial call operation by operation: how it uses edges, and what it draws at random."""

import itertools
import math
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sra_patch.memory import address_of
from sra_patch.torch_compat import INDEX_PUT_IMPLEMENTATION, get_schema, get_sparse_indices
from sra_patch.trials import is_host_file

Line = tuple[str, int]
_GATHERS = {"index", "index_select", "gather"}
_SCATTERS = {"index_add", "index_put", INDEX_PUT_IMPLEMENTATION, "index_reduce"}
_SCATTERS |= {"scatter", "scatter_add", "scatter_reduce"}
_STEADY_DRAWS = {"bernoulli": 1, "rand": 0.5, "rand_like": 0.5, "uniform": 0.5, "exponential": 1}


class EdgeUse(NamedTuple):
    """One operation that gathers from `nodes`, or scatters into them."""

    nodes: Tensor
    # By the axis that each addresses. A sparse matrix has its two rows of indices under axis 0.
    indices: dict[int, Tensor]
    gathers: bool
    is_sparse: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.nodes.shape[axis] for axis in self.indices)

    def rows(self) -> Tensor:
        """The one index, without the copies that it may have for each feature."""
        [index] = self.indices.values()
        return index[tuple(slice(None) if stride else slice(1) for stride in index.stride())]


class Observation:
    """Stands in for `Trial.run_operation`.

    `steady` makes random draws constant, so that a batch and one scene can be compared.
    """

    def __init__(self, steady: bool) -> None:
        self._steady = steady
        # How many numbers went along edges, and the sizes of the axes that the edges addressed.
        self.traffic = 0
        self.addressed: set[int] = set()
        self.uses_batch_statistics = self.is_half = False
        # The size of the axis, whether it gathers, and the index.
        self._ends: list[tuple[int, bool, Tensor]] = []
        self._made_at: dict[int, Line] = {}
        self._busiest: tuple[int, Line | None] = 0, None

    @property
    def edges_made_at(self) -> Line | None:
        return self._busiest[1]

    def edges_among(self, nodes: int) -> list[Tensor]:
        """The edge indexes in use: each index, with that of each scatter of as many rows."""
        ends = [(gathers, index) for size, gathers, index in self._ends if size == nodes]
        found = []
        for _, index in ends:
            others = [end for end in ends if len(end[1]) == len(index) and end[1] is not index]
            partners = [each for gathers, each in others if not gathers]
            if not others and len(index) > nodes and len(index) % nodes == 0:
                # Each node has as many neighbours, and they are listed in its order.
                partners = [torch.arange(len(index), device=index.device) // (len(index) // nodes)]
            found += [torch.stack([index, partner]) for partner in partners]
        return found

    def __call__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = get_schema(func).name.partition("::")[2].rstrip("_")
        if func.namespace != "c10d" and (use := _edge_use(name, args)):
            result = self.run_along_edges(use, func, args, kwargs)
            self._count(use, args, result)
        elif self._steady and torch.Tag.nondeterministic_seeded in func.tags:
            result = _steady_draw(name, func, args, kwargs)
        else:
            result = func(*args, **kwargs)
        if "batch_norm" in name and "backward" not in name:
            self.uses_batch_statistics |= any(each is True for each in args)
        if name == "embedding" or func.namespace != "aten":  # such as torch_scatter's kernels
            self._note_opaque([x for x in args if isinstance(x, Tensor) and x.ndim])
        made = result if isinstance(result, (tuple, list)) else [result]
        self.note(name, args, [each for each in made if isinstance(each, Tensor)])
        return result

    def run_along_edges(self, use: EdgeUse, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        for axis, index in use.indices.items():
            # On a GPU, an index that is out of range would end the process rather than raise.
            if not index.is_cpu and (index >= use.nodes.shape[axis]).any():
                raise IndexError(f"an index of {func} is out of range")
        return func(*args, **kwargs)

    def note(self, name: str, args: Any, made: list[Tensor]) -> None:
        for tensor in made[:1]:
            self.is_half |= tensor.dtype in (torch.float16, torch.bfloat16)
            if tensor.dtype == torch.int64 and name not in ("select", "unbind", "expand", "view"):
                self._made_at[address_of(tensor)] = host_line()

    def _count(self, use: EdgeUse, args: Any, result: Tensor) -> None:
        self.addressed.add(use.size)
        index = next(iter(use.indices.values()))
        if use.is_sparse:
            self._ends += [(use.size, False, index[0]), (use.size, True, index[1])]
            moved = index.shape[1] * use.nodes.shape[-1]
        else:
            if len(use.indices) == 1 and index.ndim:
                self._ends.append((use.size, use.gathers, use.rows().flatten().long()))
            sources = [x for x in args[2:] if isinstance(x, Tensor)]
            moved = (result if use.gathers else [index, *sources][-1]).numel()
        self.traffic += moved
        if moved > self._busiest[0]:
            self._busiest = moved, self._made_at.get(address_of(index)) or host_line()

    def _note_opaque(self, operands: list[Tensor]) -> None:
        if any(x.dtype in (torch.int32, torch.int64) for x in operands):
            self.addressed.update(len(x) for x in operands if x.is_floating_point())


def _edge_use(name: str, args: Any) -> EdgeUse | None:
    if name in _GATHERS or name in _SCATTERS:
        is_listed = isinstance(args[1], (list, tuple))
        given = dict(enumerate(args[1])) if is_listed else {args[1]: args[2]}
        indices = {axis: x for axis, x in given.items() if x is not None and x.dtype != torch.bool}
        is_use = indices and args[0].ndim and args[0].is_floating_point()
        return EdgeUse(args[0], indices, name in _GATHERS) if is_use else None
    for matrix, nodes in itertools.pairwise(args) if name.endswith("mm") else ():
        is_sparse = getattr(matrix, "layout", torch.strided) != torch.strided
        if is_sparse and isinstance(nodes, Tensor) and matrix.shape == (len(nodes),) * 2:
            edges = (
                get_sparse_indices(matrix) if matrix.is_sparse else matrix.to_sparse_coo().indices()
            )
            return EdgeUse(nodes, {0: edges}, True, is_sparse=True)
    return None


def _steady_draw(name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if name == "native_dropout":
        return args[0].clone(), torch.ones_like(args[0], dtype=torch.bool)
    names = [argument.name for argument in get_schema(func).arguments]
    if "dropout_p" in names or "dropout" in names:  # attention, or a recurrent layer
        place = names.index("dropout_p" if "dropout_p" in names else "dropout")
        without_dropout = [0.0 if at == place else each for at, each in enumerate(args)]
        return func(*without_dropout, **kwargs)
    result = func(*args, **kwargs)
    if name == "randperm":
        return result.sort().values
    return result.fill_(_STEADY_DRAWS.get(name, 0)) if isinstance(result, Tensor) else result


def host_line() -> Line:
    """The innermost line of the user's own code."""
    frame: Any = sys._getframe(1)
    while frame.f_back:
        filename = frame.f_code.co_filename
        if is_host_file(filename) and "-packages" not in filename and "<sra_patch" not in filename:
            break
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
