"""A small pipeline and its expected result, for tests that are not about arithmetic."""

import numpy as np

import samepix as sp
from tests.support.noise import noise

PIPE = sp.Pipeline(sp.Flip("horizontal"), sp.Layout("CHW"))


def photo(seed=0):
    return noise(9, 11, 3, seed=seed)


def answer(seed=0):
    """Return what `PIPE` makes of `photo`, as a batch of one."""
    return np.ascontiguousarray(photo(seed)[None, :, ::-1].transpose(0, 3, 1, 2))
