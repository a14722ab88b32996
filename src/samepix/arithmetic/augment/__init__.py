"""The arithmetic of training augmentations, in Pillow and in both versions of torchvision.

Each rule is written over an `AugmentMath`, so it is evaluated in NumPy and compiled for kernels.
"""

from collections.abc import Sequence
from typing import Protocol

from samepix.arithmetic.expression import Number, PixelMath

Channels = Sequence[Number]
# Whose arithmetic a step has. The last two are for tensors.
PILLOW, V1, V2 = "pillow", "torchvision-v1", "torchvision"


class AugmentMath(PixelMath, Protocol):
    """The functions that the rules need. Arithmetic follows IEEE 754, and only `fma` is fused."""

    def floor(self, x: Number, /) -> Number: ...
    def rint(self, x: Number, /) -> Number: ...
    def float32(self, x: Number, /) -> Number: ...
    def float64(self, x: Number, /) -> Number: ...
    def int32(self, x: Number, /) -> Number: ...
    def fma(self, a: Number, b: Number, c: Number, /) -> Number: ...
