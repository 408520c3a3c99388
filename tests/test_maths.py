"""The tensor maths against plain references, on every device that there is."""

import pytest
import torch
from hand_edit import union
from hypothesis import given
from hypothesis import strategies as st

from sra_patch.maths.cap import Limits, capped_sum, norms
from sra_patch.maths.edges import join_scenes
from sra_patch.maths.magnitude import drop_weakest, keep_at_least, zero_where_pruned
from sra_patch.steps import StepCount

DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available()
everywhere = pytest.mark.parametrize("device", DEVICES)
both_routes = pytest.mark.parametrize("traced", [False, True])
seeds = st.integers(0, 1000)
limits = st.builds(
    Limits, st.sampled_from([0.0, 0.3, 1.0, 2.0]), st.sampled_from([0, 0.5, 3]), st.floats(0.01, 2)
) | st.builds(Limits, st.just(1.0), st.floats(0.1, 5), st.just(0))


def rows(seed, dtype=torch.float64, device="cpu", shape=(3, 5, 6)):
    generator = torch.Generator().manual_seed(seed)
    orig, res, gradient = torch.randn(3, *shape, generator=generator, dtype=torch.float64)
    res = res * 10 ** (3 * torch.rand(*shape[:-1], 1, generator=generator) - 2)
    orig, res, gradient = (x.to(device, dtype) for x in (orig, res, gradient))
    return orig.requires_grad_(), res.requires_grad_(), gradient


def by_the_formula(orig, res, limits):
    size = res.norm(dim=-1, keepdim=True) + 1e-100
    factor = torch.full_like(size, limits.scale)
    if limits.absolute:
        factor = factor.minimum(limits.absolute / size)
    if limits.relative:
        factor = factor.minimum(limits.relative * orig.norm(dim=-1, keepdim=True) / size)
    return orig + res * factor


@everywhere
@both_routes
@given(seed=seeds, limits=limits)
def test_values_and_gradients_follow_the_formula(device, traced, seed, limits):
    orig, res, gradient = rows(seed, device=device)
    ours, theirs = capped_sum(orig, res, limits, traced)[0], by_the_formula(orig, res, limits)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, (orig, res), gradient) for x in (ours, theirs))
    )
    if limits.relative:
        assert ((ours - orig).norm(dim=-1) <= limits.relative * orig.norm(dim=-1) + 1e-12).all()


@both_routes
@pytest.mark.parametrize("limits", [Limits(1, 0, 0.3), Limits(0.7, 0.5, 0.3), Limits(1, 0.5)])
def test_gradcheck(traced, limits):
    inputs = rows(0, shape=(6, 3))[:2]
    assert torch.autograd.gradcheck(lambda *x: capped_sum(*x, limits, traced)[0], inputs)
    assert torch.autograd.gradgradcheck(lambda *x: capped_sum(*x, limits, traced)[0], inputs)


@everywhere
@both_routes
@pytest.mark.parametrize("size", [0.0, 1e-5])
@pytest.mark.parametrize("limits", [Limits(relative=0.03), Limits(absolute=0.5)])
def test_a_small_residual_keeps_its_value_and_gradient(device, traced, size, limits):
    orig, res, gradient = rows(1, torch.float32, device)
    res = (res * size / res.norm(dim=-1, keepdim=True)).detach().requires_grad_()
    out, _ = capped_sum(orig, res, limits, traced)
    assert out.equal(orig + res)
    assert all(x.equal(gradient) for x in torch.autograd.grad(out, (orig, res), gradient))


@both_routes
def test_a_padded_agent_has_finite_gradients(traced):
    orig = torch.zeros(2, 3, requires_grad=True)
    res = torch.tensor([[0.0, 0, 0], [1, 2, 3]], requires_grad=True)
    out, _ = capped_sum(orig, res, Limits(relative=0.1), traced)
    out.sum().backward()
    assert not out.any()
    assert orig.grad.tolist() == [[1] * 3] * 2
    assert res.grad.tolist() == [[1] * 3, [0] * 3]


@everywhere
@both_routes
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("size", [0, 1e-5, 1e-4, 1e-3, 1, 2000])
@pytest.mark.parametrize("orig_is_half", [False, True])
def test_half_precision(device, traced, dtype, size, orig_is_half):
    orig, res, gradient = rows(2, dtype if orig_is_half else torch.float32, device, (9, 128))
    res = (res.detach().float() / res.abs().max() * size).to(dtype).requires_grad_()
    out, _ = capped_sum(orig, res, Limits(relative=0.03), traced)
    assert out.dtype == orig.dtype
    ours = [out, *torch.autograd.grad(out, (orig, res), gradient)]
    precise = [x.detach().double().requires_grad_() for x in (orig, res)]
    out = by_the_formula(*precise, Limits(relative=0.03))
    theirs = [out, *torch.autograd.grad(out, precise, gradient.double())]
    for found, expected in zip(ours, theirs, strict=True):
        # A large residual has a tiny gradient, which a fixed tolerance would let be zero.
        atol = 0.02 * float(expected.detach().abs().max())
        torch.testing.assert_close(found.double(), expected, rtol=0.03, atol=atol)


@everywhere
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradients_of_a_large_tensor(device, dtype):
    orig, res, gradient = rows(4, dtype, device, (5000, 128))
    ours = torch.autograd.grad(
        capped_sum(orig, res, Limits(relative=0.03))[0], (orig, res), gradient
    )
    precise = [x.detach().double().requires_grad_() for x in (orig, res)]
    out = by_the_formula(*precise, Limits(relative=0.03))
    theirs = torch.autograd.grad(out, precise, gradient.double())
    # Row by row and relative: a clipped row's gradient is too small for any absolute tolerance.
    for found, expected in zip(ours, theirs, strict=True):
        errors = (found - expected).norm(dim=-1) / expected.norm(dim=-1)
        assert errors.max() < 4 * torch.finfo(dtype).eps + 1e-5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(5, 7), (3000, 100), (2, 40_001, 7), (1, 300_000)])
def test_half_precision_norms_are_as_exact_as_in_float32(dtype, shape):
    values = rows(6, dtype, shape=shape)[1].detach()
    for each in (values, values.transpose(0, -1)):
        expected = each.double().norm(dim=-1, keepdim=True).float()
        torch.testing.assert_close(norms(each), expected, rtol=2e-5, atol=0)


def test_second_derivatives_are_finite_at_a_zero_residual():
    orig, res, _ = rows(5)
    res = (res * torch.tensor([0.0, 1, 1]).view(3, 1, 1)).detach().requires_grad_()
    out, _ = capped_sum(orig, res, Limits(relative=0.03))
    slopes = torch.autograd.grad(out.square().sum(), (orig, res), create_graph=True)
    curvatures = torch.autograd.grad(sum(x.square().sum() for x in slopes), (orig, res))
    assert all(x.isfinite().all() and x.any() for x in curvatures)


def test_nan_is_not_hidden():
    out, _ = capped_sum(torch.ones(1, 2), torch.tensor([[torch.nan, 1]]), Limits(relative=0.1))
    assert out.isnan().any()


def test_an_embedding_shared_by_all_samples():
    orig, res, _ = rows(3)
    ours, _ = capped_sum(orig[:, :1], res, Limits(relative=0.1))
    torch.testing.assert_close(ours, by_the_formula(orig[:, :1], res, Limits(relative=0.1)))


@given(seed=seeds, scenes=st.integers(1, 5), agents=st.integers(1, 5), edges=st.integers(0, 6))
def test_joined_scenes_are_their_disjoint_union(seed, scenes, agents, edges):
    graphs = torch.randint(
        agents, (scenes, 2, edges), generator=torch.Generator().manual_seed(seed)
    )
    joined = join_scenes(graphs, 1, scenes, agents)
    assert joined.equal(union(graphs, agents))
    assert join_scenes(graphs.mT, 0, scenes, agents).equal(joined.T)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1), st.floats(0, 0.99))
def test_the_weakest_live_edges_go_and_ties_go_by_position(edges, fraction):
    magnitude, alive = (torch.tensor(column) for column in zip(*edges, strict=True))
    living = sorted((size, i) for i, (size, is_alive) in enumerate(edges) if is_alive)
    expected = sorted(i for _, i in living[int(len(living) * fraction) :])
    [kept] = drop_weakest([magnitude.float], [alive], int(len(living) * fraction))
    assert kept.nonzero().flatten().tolist() == expected
    assert keep_at_least(magnitude, alive, 2).tolist() == [a and m >= 2 for m, a in edges]


@pytest.mark.parametrize("shape", [(3, 5), (1100, 1000), (2, 1200, 1000)])
def test_zeroing_clears_even_non_finite_and_leaves_the_rest(shape):
    weight, alive = torch.randn(shape), torch.rand(shape) < 0.5
    expected = weight * alive
    zero_where_pruned(weight.masked_fill_(~alive, torch.nan), alive.view(torch.uint8))
    assert weight.equal(expected)


@given(st.lists(st.tuples(st.booleans(), st.booleans())))
def test_the_clock_counts_real_steps(attempts):
    clock = StepCount()
    for skipped, on_device in attempts:
        clock.tick(torch.tensor([skipped]) if on_device else skipped)
    real = sum(not skipped for skipped, _ in attempts)
    assert clock.at_most >= real == clock.on_device() == clock.exact()
    assert clock.reached(real) and not clock.reached(real + 1)
