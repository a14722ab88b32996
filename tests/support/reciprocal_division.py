"""A pytest plugin that renders WGSL's ``a / b`` as ``a * (1 / b)``, as most real GPUs compute it.

Mesa's software drivers divide exactly, so without this the tests would not exercise the bounds.
"""

import pytest

from samepix.kernels.lang.dialects import DIALECTS, WgslKernel


class ReciprocalKernel(WgslKernel):
    def binary(self, symbol, a, b):
        if symbol != "/" or not self._unified(a, b)[0].type.is_float:
            return super().binary(symbol, a, b)
        return super().binary("*", a, super().binary("/", 1.0, self._unified(a, b)[1]))


@pytest.fixture(scope="session", autouse=True)
def reciprocal_division():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(DIALECTS, "wgsl", ReciprocalKernel)
        yield
