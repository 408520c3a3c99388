"""Graphs that are composed from drawn parts: each equals its hand edit, or stops."""

import collections
from typing import NamedTuple

import torch
from hand_edit import EDIT, edited
from hypothesis import given, settings
from hypothesis import strategies as st
from support import layer_on
from torch import nn

from sra_patch.console import Stop

D = 4
SUMS = {
    "orig first": lambda orig, res, other: orig + edited(orig, res),
    "res first": lambda orig, res, other: edited(orig, res) + orig,
    "in place": lambda orig, res, other: orig.clone().add_(edited(orig.clone(), res)),
    "function": lambda orig, res, other: torch.add(orig, other=edited(orig, res)),
    "minus": lambda orig, res, other: orig - edited(orig, res),
    "other inside": lambda orig, res, other: orig + edited(orig, other + res),
    "other outside": lambda orig, res, other: other + (edited(orig, res) + orig),
    "left out": lambda orig, res, other: orig,
}
BEFORE = {
    "nothing": lambda x: x,
    "copy": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "norm": lambda x: nn.functional.layer_norm(x, (D,)),
}


class Round(NamedTuple):
    before: str
    # The sum when the branch is not taken, and when it is.
    sums: tuple[str, str]
    is_broadcast: bool
    has_norm_after: bool


rounds = st.builds(
    Round,
    st.sampled_from(list(BEFORE)),
    st.tuples(st.sampled_from(list(SUMS)[:-1]), st.sampled_from(list(SUMS))),
    st.booleans(),
    st.booleans(),
)
switches = st.sampled_from(["flag", "number", "attribute", "counter"])


class Composed(nn.Module):
    def __init__(self, rounds):
        super().__init__()
        self.rounds, self.attribute, self.counter = rounds, False, 0
        self.other, self.gate, self.out_proj = (nn.Linear(D, D) for _ in range(3))

    def forward(self, x, flag=False, number=0):
        branch = bool(flag or number or self.attribute or self.counter)
        for each in self.rounds:
            x = BEFORE[each.before](x)
            other, messages = self.other(x), x.mean(1, True) if each.is_broadcast else x.roll(1, 0)
            res = torch.sigmoid(self.gate(messages)) * self.out_proj(messages)
            x = SUMS[each.sums[branch]](x, res.expand_as(x) if EDIT else res, other)
            x = BEFORE["norm"](x) if each.has_norm_after else x
        return x


def run(rounds, switch, branches):
    torch.manual_seed(0)
    graph = nn.ModuleDict({"future_graph": Composed(rounds)})["future_graph"].double()
    seen = []
    for branch in branches:
        value = branch if switch in ("flag", "attribute") else int(branch)
        options = {switch: value} if switch in ("flag", "number") else {}
        vars(graph).update({} if options else {switch: value})
        x = torch.randn(3, 2, D, dtype=torch.float64, requires_grad=True)
        out = graph(x, **options)
        seen += [out, *torch.autograd.grad((out * x).sum(), x)]
    return seen


def test_every_composed_graph_is_exact_or_stops(small_heap):
    outcomes = collections.Counter()

    @settings(max_examples=150)
    @given(st.lists(rounds, min_size=1, max_size=3), switches, st.permutations([False, True]))
    def check(rounds, switch, branches):
        try:
            with layer_on(SRA_RES_CAP_REL=0.05, SRA_GATE_SCALE=0.9):
                patched = run(rounds, switch, branches * 2)
        except Stop:
            outcomes["stopped"] += 1
            return
        EDIT.update(cap_rel=0.05, scale=0.9)
        try:
            torch.testing.assert_close(patched, run(rounds, switch, branches * 2))
        finally:
            EDIT.clear()
        outcomes["exact"] += 1

    check()
    print(dict(outcomes))
    assert outcomes["exact"] >= 0.9 * outcomes.total()
