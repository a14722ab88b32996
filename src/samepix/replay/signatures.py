"""Row signatures. Rows with one signature differ only in their numbers, and share a tape."""

import struct
from collections import Counter
from functools import lru_cache
from typing import Any

from samepix.core.spec import ImageSpec
from samepix.core.yuv import Planes
from samepix.ops import Op
from samepix.ops.arguments import lifted
from samepix.ops.regions import REGION_KINDS
from samepix.plan.tiling import cuts_images
from samepix.replay.layout import Row
from samepix.replay.tape import Tape

_MAX_SIGNATURES = 64  # for one sequence of ops
# Item n packs the first n words of a row, and zeros from there to the row's numbers.
_HEADS = [
    struct.Struct(f"{given}q{8 * (Row.NUMBERS - given)}x").pack
    for given in range(Row.SIZE, Row.IMAGE + 1)
]


class Signature:
    """Everything that a row's plan depends on, except its sizes and other numbers."""

    # These two are set when a row is first measured. The result's sizes are left out.
    result: ImageSpec
    reduces_depth: bool

    def __init__(self, signatures: "Signatures", spec: ImageSpec) -> None:
        self.ops, self.region = signatures.ops, signatures.region
        self.cuts, self.layout = signatures.cuts, signatures.layout
        self.spec = spec
        self.tape = Tape()
        self.key, self.address = id(self), self.tape.address
        self.seen: set[int] = set()  # the purposes for which its rows share the tape
        self.singles: Counter[int] = Counter()  # for the others, the rows planned so far


class Signatures:
    """The signatures of some `lifted` ops. ``region`` is a key of `REGION_KINDS`, or None."""

    def __init__(self, ops: tuple[Op, ...], region: str | None) -> None:
        self.ops, self.cuts = ops, cuts_images(ops)
        self.region = None if region is None else REGION_KINDS[region]
        types = [*(self.region.types if self.region else ()), *lifted(ops).numbers]
        self.layout = "".join("d" if each is float else "q" for each in types)  # of the numbers
        self._known: dict[object, Signature] = {}

    def head(
        self, traits: tuple[Any, ...], words: tuple[int, ...], used: dict[int, Signature]
    ) -> bytes:
        """Return a row's columns up to its numbers, and add its signature to ``used``.

        Args:
            traits: The fields of an `ImageSpec` after its height and width.
            words: The row's columns from `Row.SIZE` on, up to the last of its `plane_words`.
            used: The call's signatures, by key.
        """
        signature = self._known.get(traits) or self._signature(ImageSpec(1, 1, *traits))
        used[signature.key] = signature
        return _HEADS[len(words)](signature.address, signature.key, *words)

    def _signature(self, spec: ImageSpec) -> Signature:
        provenance = spec.provenance
        if provenance.depth is not None:  # no plan depends on the values
            provenance = provenance._replace(depth=provenance.depth._replace(levels=None))
        spec = spec._replace(depth=1, frames=1, provenance=provenance)
        if (signature := self._known.get(spec[2:])) is None:
            if len(self._known) >= _MAX_SIGNATURES:
                self._known.clear()
            signature = self._known[spec[2:]] = Signature(self, spec)
        return signature


@lru_cache(maxsize=256)
def signatures_of(ops: tuple[Op, ...], region: str | None, *limits_in_force: int) -> Signatures:
    """Return the signatures that pipelines share if they differ only in their lifted numbers."""
    return Signatures(ops, region)


def plane_words(planes: Planes) -> tuple[int, ...]:
    """Return as many of a row's `Row.PLANES` columns as it has."""
    match planes:
        case (plane,):
            return (plane.address,) + plane.strides
        case (y, u, v):
            chroma = u.address, *u.strides[:3], v.address, *v.strides[:3]
            return y.address, *y.strides, 0, 0, *chroma
    return ()
