"""Contracts: how close `reference` is to a library, and how close each device is to `reference`.

Each op class lists its promises. The tests take their tolerances from them, and
tools/contracts.py writes them to the manual.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import INTEGER_RANGE, Array


@dataclass(frozen=True)
class Bound:
    """How far a value may be from the expected one: whole units, plus a fraction of the range."""

    units: int = 0
    share: float = 0.0
    outliers: float = 0.0  # the fraction of the values that may be any distance away

    @property
    def exact(self) -> bool:
        return not (self.units or self.share or self.outliers)

    def tolerance(self, *values: Array) -> float:
        """Return the largest difference allowed. The range spans zero and the finite ``values``."""
        if not self.share:
            return self.units
        flat = np.concatenate([np.zeros(1), *[np.ravel(array) for array in values]])
        return self.units + self.share * float(np.ptp(flat[np.isfinite(flat)]))

    def __str__(self) -> str:
        terms = [str(self.units)] if self.units else []
        if self.share:
            terms.append(f"{self.share:.0e}".replace("e-0", "e-") + " of the range")
        near = f"within {' plus '.join(terms)}" if terms else "exact"
        return f"{near} in {1 - self.outliers:.1%} of values" if self.outliers else near


EXACT, ONE, FLOAT_SUMS = Bound(), Bound(units=1), Bound(share=1e-5)


class Promise(NamedTuple):
    """How close the reference device is to an oracle in one case."""

    case: str
    against: str  # the oracle
    bound: Bound = EXACT


# The promises that several families of ops share.
COPIES = {"move": Promise("any type", "NumPy")}
_IN_FLOAT64 = "the same sums in float64"
SUMS = {
    "sums-integer": Promise("other cases, to an integer", _IN_FLOAT64, Bound(1, 1e-5)),
    "sums-float32": Promise("other cases, to float32", _IN_FLOAT64, FLOAT_SUMS),
    "sums-float16": Promise("other cases, to float16", _IN_FLOAT64, Bound(share=1e-3)),
    "sums-bfloat16": Promise("other cases, to bfloat16", _IN_FLOAT64, Bound(share=8e-3)),
}


@dataclass(frozen=True)
class Contract:
    """What one op promises for one kind of image on one device."""

    row: str  # the key of the op's promise
    against: str
    reference: Bound  # of the reference device against that oracle
    device: Bound  # of this device against the reference device

    def __str__(self) -> str:
        promise = f"{self.reference} {'against' if self.reference.exact else 'of'} {self.against}"
        if self.device.exact:
            return promise
        link = "against" if self.device.outliers else "of"
        return f"{self.device} {link} reference, which is {promise}"


def sums_key(dtype: str) -> str:
    return "sums-integer" if dtype in INTEGER_RANGE else f"sums-{dtype}"


def rounding_bound(dtype: str) -> Bound:
    """Return how far two float32 sums that differ in their last bits may be in this type."""
    return ONE if dtype in INTEGER_RANGE else SUMS[sums_key(dtype)].bound
