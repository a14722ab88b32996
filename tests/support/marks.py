"""Helpers that mark only some of a test's cases."""

import pytest


def slow_if(is_slow, *values, id=None):
    """Return one case for ``parametrize``, marked `slow` if ``is_slow`` is true."""
    return pytest.param(*values, id=id, marks=[pytest.mark.slow] if is_slow else [])
