"""Compare the reference device with a library, within the bound in the op's contract."""

import functools
from contextvars import ContextVar

import numpy as np

import samepix as sp
from samepix.ops.interface import contract, op_types, promises_of

ROWS = {key: row for kind in op_types().values() for key, row in promises_of(kind).items()}
WIDE_TYPES = ("uint16", "int16", "int32", "float16", "float32")
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
EVERY_BYTE = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, axis=2)
_checked_rows = ContextVar("the contract rows that the running test has checked")


def enforces(*rows):
    """Mark a test as enforcing these contract rows. It fails unless it checks each of them."""

    def decorate(test):
        @functools.wraps(test)
        def checked(*args, **kwargs):
            rows_checked = set()
            _checked_rows.set(rows_checked)
            test(*args, **kwargs)
            assert rows_checked >= set(rows), f"never checked: {set(rows) - rows_checked}"

        return checked

    return decorate


def run(ops, image):
    """Return one image's result on the reference device, with bfloat16 as float32."""
    batch = sp.Pipeline(*ops)(image, device="reference")
    if isinstance(batch.dtype, str):
        batch = sp.Pipeline(sp.Cast("float32"))(batch, device="reference")
    return batch.numpy()[0]


def assert_matches_library(op, image, expected, row=None):
    """Assert that the op's whole result is within its contract's bound of ``expected``."""
    if not isinstance(image, sp.Image):
        image = sp.Image(image, axes="HWC"[: image.ndim])
    row = row or contract(op, image._spec, "reference").row
    bound, actual = ROWS[row].bound, run([op], image)
    if expected.ndim == 2:
        expected = expected[..., None]
    where = f"{op} on {image}"
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
    if bound.exact:
        np.testing.assert_array_equal(actual, expected, err_msg=where)
    else:
        spanned = [run([], image)] if isinstance(op, sp.Resize | sp.Letterbox) else []
        error = np.abs(actual.astype(np.float64) - expected).max()
        assert error <= bound.tolerance(expected, *spanned), where
    _checked_rows.get(set()).add(row)


def assert_result_matches_library(op, image, actual, expected, *spanned):
    """Assert that ``actual`` is within the op's bound, whose range also covers ``spanned``."""
    row, where = contract(op, image._spec, "reference").row, f"{op} on {image}"
    assert actual.shape == expected.shape, where
    if ROWS[row].bound.exact:
        np.testing.assert_array_equal(actual, expected, err_msg=where, strict=True)
    else:
        error = np.abs(actual.astype(np.float64) - expected).max()
        assert error <= ROWS[row].bound.tolerance(expected, *spanned), where
    _checked_rows.get(set()).add(row)


def size_pairs(random=20):
    """Return pairs of source and target sizes: the libraries' special cases, then random ones."""
    special = [
        ((1, 1), (1, 1)), ((1, 1), (5, 7)), ((7, 5), (1, 1)), ((1, 9), (4, 4)), ((9, 1), (4, 3)),
        ((2, 3), (3, 2)), ((13, 17), (13, 9)), ((13, 17), (20, 17)),  # an axis stays
        ((2, 2), (1, 1)), ((26, 38), (13, 19)), ((13, 19), (26, 38)),  # exactly twice
        ((21, 36), (7, 9)), ((10, 33), (10, 11)), ((98, 49), (2, 1)),  # whole factors
        ((30, 11), (10, 22)), ((11, 30), (22, 10)),  # one axis grows, the other shrinks
        ((64, 48), (38, 38)), ((60, 50), (40, 40)), ((61, 50), (40, 40)),  # Pillow 13's pass order
        ((301, 3), (40, 5)), ((300, 3), (40, 5)),  # Pillow 12.2's
        ((3, 2999), (2, 1301)), ((1777, 2), (2500, 3)),  # float32 positions, far from the origin
    ]  # fmt: skip
    drawn = np.random.default_rng(0).integers(1, 90, (random, 2, 2)).tolist()
    return special + [(tuple(source), tuple(target)) for source, target in drawn]


def source_sizes(count, longest):
    """Return seeded sizes, from thin strips to squares."""
    rng = np.random.default_rng(longest)
    return [(1, 1), *map(tuple, rng.integers(1, longest, (count, 2)).tolist())]


def means_and_stds(count=20):
    drawn = np.random.default_rng(0).uniform(0.05, 1, (count, 2, 3)).tolist()
    return [IMAGENET, CLIP, ((0.5,) * 3, (0.5,) * 3), ((0.0,) * 3, (1.0,) * 3), *drawn]


def shape_after(op, size):
    """Return the op's output size for an image of this size, without running it."""
    return sp.Pipeline(op).shapes(np.broadcast_to(np.uint8(0), size))[0]


def saturated(values, dtype):
    """Round and clamp a library's result in a wider type to ``dtype``."""
    if dtype.startswith("float"):
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    return np.rint(values.astype(np.float64)).clip(limits.min, limits.max).astype(dtype)
