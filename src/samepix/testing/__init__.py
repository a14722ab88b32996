"""Helpers for your own tests: an assertion that shows its evidence, and seeded inputs."""

from typing import Any

from samepix.testing.evidence import Comparison, checked_tolerance
from samepix.testing.host_arrays import downloaded
from samepix.testing.patterns import constant, gaussian, noise, ramp

__all__ = ["assert_close", "constant", "gaussian", "noise", "ramp"]


def assert_close(
    actual: Any,
    expected: Any,
    *,
    atol: float = 0,
    rtol: float = 0,
    outliers: float = 0.0,
    skip_expected_nan: bool = False,
) -> None:
    """Assert that ``|actual - expected| <= atol + rtol * |expected|``; by default, equality.

    Shapes must be the same, and types need not be. NaN agrees with nothing, not even NaN, and
    an infinity only with itself. To compare no values at all is a failure.

    Args:
        actual: A NumPy array, a torch tensor, any array with DLPack or the CUDA array interface,
            a `Tensor` or a `Batch`, on any device; or a list of arrays that differ in shape.
        expected: Likewise.
        atol: The absolute tolerance.
        rtol: The relative tolerance.
        outliers: The share of the values that may be any finite distance away.
        skip_expected_nan: Whether a NaN in ``expected`` means that any value will do there.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    tolerance = checked_tolerance(atol, rtol, outliers)
    tally = Comparison(skip_expected_nan)
    tally.add(downloaded(actual, "actual"), downloaded(expected, "expected"), tolerance)
    if not (evidence := tally.evidence()):
        raise AssertionError(str(evidence))
