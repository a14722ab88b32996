"""Fusion and the arena, which need no device."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.graphs import graph
from tests.support.networks import gaussian, ppocr, with_weights

onnx = pytest.importorskip("onnx")

from samepix.executor.arena import Lifetime, largest_live_set, plan_arena  # noqa: E402
from samepix.executor.graph import Network  # noqa: E402
from samepix.executor.planning import plan_run  # noqa: E402


def planned(model, shape, half=False):
    return plan_run(Network(model, [model.graph.output[0].name]), {"x": (shape, "float32")}, half)


def test_disjoint_lifetimes_share_memory():
    lifetimes = [Lifetime(4096, 0, 1), Lifetime(1024, 2, 3), Lifetime(512, 3, 4)]
    assert plan_arena(lifetimes).nbytes == largest_live_set(lifetimes) == 4096


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 9), st.integers(0, 4))))
def test_values_that_live_together_never_overlap(values):
    lifetimes = [Lifetime(nbytes, first, first + length) for nbytes, first, length in values]
    arena = plan_arena(lifetimes)
    placed = list(zip(arena.offsets, lifetimes, strict=True))
    assert all(offset + life.nbytes <= arena.nbytes for offset, life in placed)
    for (low, a), (high, b) in combinations(sorted(placed), 2):
        assert a.last_step < b.first_step or b.last_step < a.first_step or low + a.nbytes <= high


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("det", (1, 3, 736, 1280)), ("cls", (6, 3, 48, 192)), ("rec", (6, 3, 48, 320))],
)
def test_the_arena_is_near_the_largest_live_set(kind, shape):
    model = onnx.load(ppocr(kind))
    full, half = planned(model, shape), planned(model, shape, half=True)
    for plan in (full, half):
        assert plan.arena_bytes <= 1.3 * largest_live_set(plan.lifetimes)
    assert half.arena_bytes < 0.6 * full.arena_bytes


def test_batch_norm_activation_and_shortcut_are_one_launch_with_their_convolution():
    model = graph("""(float[] x) => (float[] y) {
        three = Constant<value = float {3}>() six = Add(three, three) zero = Sub(six, six)
        a = Conv(x, w) b = BatchNormalization(a, c, c, c, c) same = Identity(b)
        raised = Add(same, three) ramp = Clip(raised, zero, six) d = Mul(b, ramp) e = Div(d, six)
        y = Add(e, x) }""")
    model = with_weights(model, w=gaussian(8, 8, 1, 1), c=abs(gaussian(8)))
    plan = planned(model, (1, 8, 5, 5))
    assert ([step.core.kind for step in plan.steps], plan.arena_bytes) == (["convolution"], 0)
    assert [storage.count for storage in plan.constants] == [64, 8]
