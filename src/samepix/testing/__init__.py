"""Helpers for your own tests: an assertion that explains its failures, and seeded inputs."""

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

    The shapes must be equal, but the types may differ. NaN matches nothing, not even NaN, and an
    infinity matches only itself. Comparing empty arrays fails.

    Args:
        actual: A NumPy array, a torch tensor, any array with DLPack or the CUDA array interface,
            a `Tensor` or a `Batch`, on any device; or a list of arrays that differ in shape.
        expected: The same kinds of value as ``actual``.
        atol: The absolute tolerance.
        rtol: The relative tolerance.
        outliers: The fraction of the values that may differ by any finite amount.
        skip_expected_nan: Whether a NaN in ``expected`` accepts any value at its position.

    Examples:
        >>> sp.testing.assert_close(np.float32([1.0, 2.001]), [1, 2], atol=0.01)
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    tolerance = checked_tolerance(atol, rtol, outliers)
    comparison = Comparison(skip_expected_nan)
    comparison.add(downloaded(actual, "actual"), downloaded(expected, "expected"), tolerance)
    if not (evidence := comparison.evidence()):
        raise AssertionError(str(evidence))
