"""Drawn layouts, sizes, builders and bugs: each equals the scene-by-scene reference, or stops.

EXAMPLES=2000 scripts/test.sh tests/test_edge_properties.py -n 0 -s gives the shares of a long run.
"""

import collections
import importlib
import os

import drawn_hosts
import torch
from drawn_hosts import BUGS, EQUAL_LAYOUTS, HOLDERS, SINGLE_GRAPHS, Drawn
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import layer_on
from torch import nn

from sra_patch.console import Stop

calls = st.tuples(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(1, 4))
hosts = st.builds(
    Drawn,
    st.sampled_from(EQUAL_LAYOUTS + HOLDERS),
    st.sampled_from(list(SINGLE_GRAPHS)),
    st.sampled_from(BUGS),
    st.booleans(),
    st.lists(calls, min_size=3, max_size=3),
)


SECOND_BUG_HIDDEN_AT_FIRST = Drawn(
    "seq_start_end", "nearest", "unpermuted", True, [([2, 1, 1], 1), ([4, 6, 2, 2], 1)]
)
ALL_ROWS_COUNTED_AS_AGENTS = Drawn("(b k a)", "pairs", "one big graph", True, [([3], 2)])
ONE_LONE_AGENT_AT_FIRST = Drawn(
    "(b a) k t", "ring", "one big graph", False, [([1], 4), ([3, 3], 2)]
)

LOOKS_LIKE_A_CHAIN = Drawn("padded", "radius", "index offset", False, [([5], 3)])


def run(drawn, seed, forward):
    """The outputs and gradients of each call."""
    torch.manual_seed(seed)
    kind = drawn_hosts.RaggedGraph if drawn.layout in HOLDERS else drawn_hosts.EqualGraph
    graph = nn.ModuleDict({"future_graph": kind(drawn)})["future_graph"]
    seen = []
    for sizes, samples in drawn.calls:
        inputs = drawn_hosts.make_call(drawn, sizes, samples)
        out = forward(graph, *inputs)
        seen += [out, *torch.autograd.grad(out.square().sum(), [inputs[0], *graph.parameters()])]
    return seen


def test_every_drawn_host_is_exact_or_stops(small_heap):
    importlib.reload(drawn_hosts)  # or the search would not find its builders
    outcomes = collections.Counter()

    @settings(max_examples=int(os.environ.get("EXAMPLES", 25)))
    @given(hosts, st.integers(0, 1000))
    @example(SECOND_BUG_HIDDEN_AT_FIRST, 1085)
    @example(ALL_ROWS_COUNTED_AS_AGENTS, 0)
    @example(ONE_LONE_AGENT_AT_FIRST, 0)
    @example(LOOKS_LIKE_A_CHAIN, 579)
    def check(drawn, seed):
        try:
            with layer_on(SRA_EDGE_FIX=1):
                patched = run(drawn, seed, nn.Module.__call__)
        except Stop:
            assert drawn.bug is not None
            outcomes["stopped"] += 1
            return
        expected = run(drawn, seed, drawn_hosts.scene_by_scene)
        torch.testing.assert_close(patched, expected, rtol=1e-4, atol=1e-4)
        if drawn.bug is None:
            assert all(map(torch.equal, patched, run(drawn, seed, nn.Module.__call__)))
        outcomes["exact"] += 1

    check()
    print(dict(outcomes))
    assert outcomes["exact"] >= 0.9 * outcomes.total()
