"""A new size, box or matrix is planned by native code, and so takes no more Python."""

import numpy as np
import pytest

import samepix as sp
from samepix.bench.studies.novelty import python_calls
from tests.support.noise import noise

PIXELS = noise(900, 900, 3)
LINEAR = {"filter": "bilinear", "like": "opencv"}


def usual_calls(run, inputs):
    """The first inputs record their tape, and a rare later one adds a leaf."""
    counts = [python_calls(run, given) for given in inputs]
    return np.percentile(counts[len(counts) // 2 :], 80)


@pytest.mark.parametrize("preset", ["imagenet", "clip", "yolo"])
def test_a_new_size_takes_at_most_45_python_calls(preset, threads):
    threads(1)
    _, *ops = sp.load(preset).ops
    pipe = sp.Pipeline(sp.Convert("rgb", source="rgb"), *ops)
    sizes = np.random.default_rng(0).integers(300, 600, (80, 2))
    assert usual_calls(pipe, [PIXELS[:height, :width] for height, width in sizes]) <= 45


def boxes(random, count):
    starts = random.integers(0, 400, (count, 2))
    return np.hstack([starts, starts + random.integers(40, 400, (count, 2))])


def quads(random, count):
    return np.array([[0, 0], [90, 0], [90, 30], [0, 30]]) + random.uniform(0, 9, (count, 4, 2))


def matrices(random, count):
    return np.eye(2, 3) + random.uniform(0, 0.3, (count, 2, 3))


@pytest.mark.parametrize(
    ("ops", "draw"),
    [
        ([sp.Letterbox(16)], boxes),
        ([sp.CropBoxes(scale=1.1, aspect=1), sp.Resize(16, **LINEAR)], boxes),
        ([sp.Rectify(border="replicate", **LINEAR), sp.Resize(16, **LINEAR)], quads),
        ([sp.Warp(None, 16, border="constant", **LINEAR)], matrices),
    ],
)
def test_more_new_regions_take_no_more_python_calls(ops, draw, threads):
    threads(1)
    pipe, random = sp.Pipeline(*ops), np.random.default_rng(0)
    many, few = (
        usual_calls(lambda given: pipe(PIXELS, regions=given), [draw(random, n) for _ in range(40)])
        for n in (50, 1)
    )
    assert many < few + 40  # memory between stages is replaced when a later region needs more


def test_a_pipeline_with_a_new_matrix_plans_nothing(threads):
    threads(1)

    def run(matrix):
        return sp.Pipeline(sp.Warp(matrix, 16, border="constant", **LINEAR))(PIXELS)

    assert usual_calls(run, matrices(np.random.default_rng(0), 20)) < 500
