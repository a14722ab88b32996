"""Lays a call out as rows, one for each image or region, and measures their results."""

import struct
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.limits import LIMITS
from samepix.errors import PipelineError
from samepix.io.source import Source
from samepix.ops import Op, Pad
from samepix.ops.arguments import lifted
from samepix.ops.crop_pad import with_batch_size
from samepix.ops.interface import for_image, name_of, per_image_count
from samepix.pipeline.regions import Regions, kinds_taken, regions_for
from samepix.plan import Plan
from samepix.plan.tiling import cuts_images
from samepix.replay.layout import Row
from samepix.replay.rows import RefusedRow, Rows
from samepix.replay.signatures import Signature, Signatures, signatures_of
from samepix.runtime.fork_safety import lazy


class Planned(NamedTuple):
    """A call's measured rows. An empty call has one placeholder row, which gives it a shape."""

    rows: Rows
    bounds: list[int]  # the first row of each source, and then the number of rows
    regions: Regions | None
    planner: "Planner"

    @property
    def cuts(self) -> bool:
        return self.planner.cuts

    def index_of_rows(self) -> Array | None:
        """Return `Batch.source_index`, or None if each image has exactly one row."""
        if self.regions is None and not self.planner.cuts:
            return None
        count = self.bounds[-1]
        index = np.arange(count) if self.regions is None else self.regions.images
        return index.repeat(self.rows.table[:count, Row.COUNT]) if self.cuts else index

    def located_error(self, refusal: RefusedRow, sources: Sequence[Source]) -> PipelineError:
        """Return a row's error, with the image, region and file that it is about."""
        image, region = refusal.index, None
        if self.regions is not None and self.bounds[-1]:
            image = int(self.regions.images[refusal.index])
            region = refusal.index - sum(self.regions.counts[:image])
        source = sources[bisect_right(self.bounds, refusal.index) - 1 if self.bounds[-1] else 0]
        spec = str(source.spec)
        return refusal.error._replace(image=image, region=region, file=source.name, input=spec)


class _RowOps(NamedTuple):
    """The ops of some rows, split into their signatures and their numeric arguments."""

    signatures: Signatures
    numbers: bytes  # the rows' last columns, with zeros for those of the region


class Planner:
    """A sequence of ops, and what every call needs to know about them."""

    _plan = Plan  # pickles of format 1 look this name up

    def __init__(self, ops: tuple[Op, ...]) -> None:
        self.ops = ops
        self.assumed: tuple[str, ...] = ()  # defaults that an importer filled in, for `explain`
        self.cuts = cuts_images(ops)
        self._per_row = max([per_image_count(op) or 0 for op in ops], default=0)
        self.whole_batch_step = next(
            ((index, op) for index, op in enumerate(ops) if isinstance(op, Pad) and op.to_largest),
            None,
        )
        self._row_ops_cache: dict[object, list[_RowOps]] = {}

    def planned(self, sources: Sequence[Source], regions: Any = None) -> Planned:
        given = None if regions is None else regions_for(self._kinds_taken, regions, sources)
        return self.measured(sources, given)

    @lazy
    def _kinds_taken(self) -> tuple[str, ...]:
        return kinds_taken(self.ops)

    def sized_for(self, sources: Sequence[Source], regions: Regions | None = None) -> "Planner":
        """Return this planner with the largest size written into its first ``to_largest``."""
        assert self.whole_batch_step is not None
        index, pad = self.whole_batch_step
        largest = self.before_padding.measured(sources, regions).rows.largest_size()
        return Planner((*self.ops[:index], with_batch_size(pad, largest), *self.ops[index + 1 :]))

    @lazy
    def before_padding(self) -> "Planner":
        """The ops before ``Pad(to_largest=True)``, whose results depend on no other image."""
        step = self.whole_batch_step
        return self if step is None else Planner(self.ops[: step[0]])

    def measured(self, sources: Sequence[Source], regions: Regions | None) -> Planned:
        if self._per_row:
            count = sum([x.images for x in sources]) if regions is None else len(regions.images)
            self._check_lengths(count, "image" if regions is None else "region")
        if self.whole_batch_step is not None:
            return self.sized_for(sources, regions).measured(sources, regions)
        rows, bounds = self._rows(sources, regions)
        planned = tuple.__new__(Planned, (rows, bounds, regions, self))
        try:
            rows.measure()
        except RefusedRow as refusal:
            raise planned.located_error(refusal, sources) from None
        return planned

    def only_row(self, source: Source) -> Rows | None:
        """Return a lone image's row, not yet measured, or None if the ops depend on the batch."""
        if self._per_row or self.whole_batch_step is not None:
            return None
        return self._rows((source,), None)[0]

    def _rows(self, sources: Sequence[Source], regions: Regions | None) -> tuple[Rows, list[int]]:
        """Return the rows, and `Planned.bounds`."""
        key = regions and regions.kind, LIMITS.side, LIMITS.pixels, LIMITS.batch
        row_ops = self._row_ops_cache.get(key) or self._new_row_ops(key)
        (signatures, numbers), counts = row_ops[0], regions and iter(regions.by_source)
        used: dict[int, Signature] = {}
        words, bounds, end, has_batches = array("q"), [0], 0, False
        for source in sources:
            images, traits, given = source.images, source.traits, source.words
            count = next(counts) if counts else images
            if self._per_row:
                for signatures, numbers in row_ops[end : end + count]:
                    words.frombytes(signatures.head(traits, given, used) + numbers)
            elif count == 1:
                words.frombytes(signatures.head(traits, given, used) + numbers)
            elif end and count:
                words.frombytes((signatures.head(traits, given, used) + numbers) * count)
            elif count:  # a large batch is not copied
                words = array("q", signatures.head(traits, given, used) + numbers) * count
            end += count
            bounds.append(end)
            has_batches |= images > 1
        if not end:
            words.frombytes(signatures.head(sources[0].traits, sources[0].words, used) + numbers)
        rows = Rows(words, end or 1, used)
        if regions is not None:
            rows.table[:, Row.NUMBERS : Row.NUMBERS + regions.numbers.shape[1]] = regions.numbers
        if (layouts := sources[0].layouts) is not None:
            columns = rows.table.T
            columns[Row.SIZE : Row.SIZE + 2], columns[Row.PLANES] = layouts.sizes, layouts.addresses
            columns[Row.PLANES + 2 : Row.PLANES + 5] = layouts.strides
        elif has_batches and end:
            within = np.concatenate([np.arange(source.images) for source in sources])
            rows.table[:, Row.IMAGE] = within if regions is None else within[regions.images]
        return rows, bounds

    def _new_row_ops(self, key: tuple[Any, ...]) -> list[_RowOps]:
        """Return one entry for all rows, or with `PerImage`, one for each row."""
        found = []
        for index in range(self._per_row or 1):
            ops, numbers = lifted([for_image(op, index) for op in self.ops])
            signatures = signatures_of(ops, *key)
            region = [0] * (len(signatures.layout) - len(numbers))
            found.append((signatures, struct.pack(signatures.layout, *region, *numbers)))
        nbytes = max([len(packed) for _, packed in found])
        row_ops = [_RowOps(signatures, packed.ljust(nbytes, b"\0")) for signatures, packed in found]
        self._row_ops_cache[key] = row_ops
        return row_ops

    def _check_lengths(self, rows: int, kind: str) -> None:
        for index, op in enumerate(self.ops):
            if (count := per_image_count(op)) not in (None, rows):
                raise PipelineError(
                    f"its PerImage has {count} values, but the call has {rows} {kind}(s)",
                    hint="give one value for each",
                    step=index + 1,
                    op=name_of(op),
                )
