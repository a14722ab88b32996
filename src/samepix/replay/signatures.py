"""Kinds of row. The rows of one kind differ only in their numbers, and share a tape."""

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

_MAX_KINDS = 64  # of input, for one sequence of ops
# For each number of words given, what packs a row up to its numbers. The rest are zeros.
_HEADS = [
    struct.Struct(f"{given}q{8 * (Row.NUMBERS - given)}x").pack
    for given in range(Row.SIZE, Row.IMAGE + 1)
]


class Signature:
    """All that a row's plan depends on, apart from the row's numbers. Its sizes are not used."""

    result: (
        ImageSpec  # this and the next are known once a row has been measured; sizes are left out
    )
    reduces_depth: bool

    def __init__(self, kinds: "Signatures", spec: ImageSpec) -> None:
        self.ops, self.region, self.cuts, self.spec = kinds.ops, kinds.region, kinds.cuts, spec
        self.layout = kinds.layout
        self.tape = Tape()
        self.key, self.address = id(self), self.tape.address
        self.seen: set[int] = set()  # the purposes for which its rows share the tape
        self.singles: Counter[int] = Counter()  # for the others, the rows planned so far


class Signatures:
    """The kinds of row of some `lifted` ops, with the name of one of `REGION_KINDS` or None."""

    def __init__(self, ops: tuple[Op, ...], region: str | None) -> None:
        self.ops, self.cuts = ops, cuts_images(ops)
        self.region = None if region is None else REGION_KINDS[region]
        types = [*(self.region.types if self.region else ()), *lifted(ops).numbers]
        self.layout = "".join("d" if each is float else "q" for each in types)  # of the numbers
        self._known: dict[object, Signature] = {}

    def head(
        self, traits: tuple[Any, ...], words: tuple[int, ...], used: dict[int, Signature]
    ) -> bytes:
        """Return a row's columns up to its numbers, and add its kind to ``used``.

        Args:
            traits: A form after its height and width.
            words: The row's columns from `Row.SIZE` on, up to the last of its `plane_words`.
        """
        kind = self._known.get(traits) or self._kind(ImageSpec(1, 1, *traits))
        used[kind.key] = kind
        return _HEADS[len(words)](kind.address, kind.key, *words)

    def _kind(self, spec: ImageSpec) -> Signature:
        provenance = spec.provenance
        if provenance.depth is not None:  # no plan depends on the values
            provenance = provenance._replace(depth=provenance.depth._replace(levels=None))
        spec = spec._replace(depth=1, frames=1, provenance=provenance)
        if (kind := self._known.get(spec[2:])) is None:
            if len(self._known) >= _MAX_KINDS:
                self._known.clear()
            kind = self._known[spec[2:]] = Signature(self, spec)
        return kind


@lru_cache(maxsize=256)
def kinds_of(ops: tuple[Op, ...], region: str | None, *limits_in_force: int) -> Signatures:
    """Pipelines that differ only in their lifted numbers share their tapes."""
    return Signatures(ops, region)


def plane_words(planes: Planes) -> tuple[int, ...]:
    """Return as many of a row's `Row.PLANES` columns as it has."""
    match planes:
        case (plane,):
            return (plane.address,) + plane.strides
        case (y, u, v):
            return (
                y.address,
                *y.strides,
                0,
                0,
                u.address,
                *u.strides[:3],
                v.address,
                *v.strides[:3],
            )
    return ()
