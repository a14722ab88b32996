"""Finds the plans for the rows of a call, and remembers the recent ones."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import floordiv
from typing import Any, NamedTuple, cast

import numpy as np

from samepix.dtypes import Array
from samepix.errors import InputError, PipelineError
from samepix.form import Form
from samepix.geometry import Rect
from samepix.io.source import Source
from samepix.limits import LIMITS
from samepix.ops import Op, Pad
from samepix.ops.base import QuadOp
from samepix.ops.recipe import Region
from samepix.pipeline.regions import checked_regions
from samepix.plan import Plan
from samepix.plan.boxes import BoxPlan, common_resize
from samepix.plan.cuts import CutPlan, cuts_images

Origin = tuple[int, int]  # a source's index, and one of its images
ImagePlan = Plan | CutPlan
RowsPlan = ImagePlan | BoxPlan


class Planned(NamedTuple):
    """A call's rows, in runs that share a plan."""

    plans: Sequence[RowsPlan]
    counts: Sequence[int]  # of rows
    origins: list[Origin] | None = None  # None if each run is one whole source
    source_index: Array | None = None  # of each region

    def one_by_one(self) -> "Planned":
        """With a run for each image, or each region."""
        plans: list[RowsPlan] = []
        origins = []
        for index, (plan, count) in enumerate(zip(self.plans, self.counts, strict=True)):
            for row in range(count // plan.rows):
                plans.append(plan.row(row) if isinstance(plan, BoxPlan) else plan)
                origins.append(self.origins[index] if self.origins else (index, row))
        return self._replace(plans=plans, counts=[plan.rows for plan in plans], origins=origins)

    def index_of_rows(self) -> Array | None:
        """`Batch.source_index`, unless that is each row's own."""
        if not isinstance(self.plans[0], CutPlan):
            return self.source_index
        rows = [plan.rows for plan in self.plans]
        each = np.repeat(rows, list(map(floordiv, self.counts, rows)))
        return np.repeat(
            np.arange(len(each)) if self.source_index is None else self.source_index, each
        )


class Row(NamedTuple):
    """What one plan is for, and how messages name it."""

    source: Source
    image: int
    region: Region | None = None
    number: int | None = None  # of the region, within its image

    def named_in(self, error: PipelineError) -> PipelineError:
        file, form = self.source.name, str(self.source.form)
        return error._replace(image=self.image, region=self.number, file=file, input=form)


class Planner:
    """A sequence of ops that hashes quickly, so that equal pipelines share their plans."""

    __slots__ = (
        *("_hash", "_per_row", "_whole_batch_step"),
        *("assumed", "cuts", "ops", "plans_each_alone"),
    )

    def __init__(self, ops: tuple[Op, ...]) -> None:
        self.ops = ops
        self.assumed: tuple[str, ...] = ()  # defaults that an importer filled in, for `explain`
        self.cuts = cuts_images(ops)
        self._hash = hash(ops)
        self._per_row = any(op._rows() is not None for op in ops)
        self._whole_batch_step = next(
            ((index, op) for index, op in enumerate(ops) if isinstance(op, Pad) and op.to_largest),
            None,
        )
        # Whether an image has one row, which depends on neither its place nor its batch mates.
        self.plans_each_alone = not (self.cuts or self._per_row or self._whole_batch_step)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Planner) and self.ops == other.ops

    def planned(self, sources: Sequence[Source], regions: Any = None) -> Planned:
        planned = self._uncut(sources, regions)
        if not self.cuts:
            return planned
        rows = zip(planned.plans, planned.counts, strict=True)
        return planned._replace(counts=[plan.rows * images for plan, images in rows])

    def _uncut(self, sources: Sequence[Source], regions: Any) -> Planned:
        if regions is None and not self._per_row:
            return Planned(self.plans(sources), [source.images for source in sources])
        origins = [(i, row) for i, source in enumerate(sources) for row in range(source.images)]
        images = [Row(sources[index], image) for image, (index, _) in enumerate(origins)]
        if regions is None:
            return Planned(self._plans_for(images), [1] * len(images), origins)
        forms = [image.source.form for image in images]
        arrays = checked_regions(regions, [form.orientation.size(form.size) for form in forms])
        return self._with_regions(images, origins, arrays)

    def plans(self, sources: Sequence[Source]) -> list[ImagePlan]:
        """One for each source."""
        if self._whole_batch_step is None and not self._per_row:
            try:
                return [
                    _plan(self, source.form, None, LIMITS.side, LIMITS.pixels) for source in sources
                ]
            except PipelineError:
                pass  # raised again below, with the image's name
        return self._plans_for(_rows_of(sources))

    def _sized_for(self, sources: Sequence[Source], index: int, pad: Pad) -> "Planner":
        return self._padded_for(_rows_of(sources), index, pad)

    def _padded_for(self, rows: Sequence[Row], index: int, pad: Pad) -> "Planner":
        results = [plan.result for plan in Planner(self.ops[:index])._plans_for(rows)]
        largest = max(form.height for form in results), max(form.width for form in results)
        return Planner((*self.ops[:index], pad._for_batch(largest), *self.ops[index + 1 :]))

    def _plans_for(self, rows: Sequence[Row]) -> list[ImagePlan]:
        self._check_lengths(len(rows), "region" if rows[0].region else "image")
        if self._whole_batch_step is not None:
            return self._padded_for(rows, *self._whole_batch_step)._plans_for(rows)
        plans = []
        for index, row in enumerate(rows):
            try:
                plans.append(self._for_row(index)._plan(row.source.form, row.region))
            except PipelineError as error:
                raise row.named_in(error) from None
        return plans

    def _plan(self, form: Form, region: Region | None) -> ImagePlan:
        return _plan(self, form, region, LIMITS.side, LIMITS.pixels)

    def _for_row(self, index: int) -> "Planner":
        return Planner(tuple([op._for_row(index) for op in self.ops])) if self._per_row else self

    def _check_lengths(self, rows: int, kind: str) -> None:
        for index, op in enumerate(self.ops if self._per_row else ()):
            if op._rows() not in (None, rows):
                raise PipelineError(
                    f"its PerImage has {op._rows()} values, but the call has {rows} {kind}(s)",
                    hint="give one value for each",
                    step=index + 1,
                    op=op._name,
                )

    def _with_regions(
        self, images: list[Row], origins: list[Origin], arrays: list[Array]
    ) -> Planned:
        counts = [len(array) for array in arrays]
        source_index = np.repeat(np.arange(len(images)), counts)
        takes_quads = any(isinstance(op, QuadOp) for op in self.ops)
        if not takes_quads and any(array.ndim == 3 and len(array) for array in arrays):
            raise InputError("the regions are quads, so the pipeline needs a Rectify")
        if not any(counts):
            self._check_lengths(0, "region")
            whole = images[0]._replace(region=_whole(images[0].source.form, takes_quads))
            return Planned(self._plans_for([whole]), [0], origins[:1], source_index)
        used = [index for index, count in enumerate(counts) if count]
        shared = [self._box_plan(images[index].source.form, arrays[index]) for index in used]
        if all(shared):
            plans = [plan for plan in shared if plan is not None]
            return Planned(
                plans, [counts[i] for i in used], [origins[i] for i in used], source_index
            )
        rows = [
            image._replace(region=_region(numbers), number=number)
            for image, array in zip(images, arrays, strict=True)
            for number, numbers in enumerate(array.tolist())
        ]
        own_origins = [origins[row.image] for row in rows]
        return Planned(self._plans_for(rows), [1] * len(rows), own_origins, source_index)

    def _box_plan(self, form: Form, boxes: Array) -> BoxPlan | None:
        resize = common_resize(self.ops)
        if resize is None or not self.plans_each_alone or form.stacked or boxes.ndim == 3:
            return None
        known = _cases(self, form, LIMITS.side, LIMITS.pixels)
        plan_of = cast(Callable[[Rect], Plan], partial(self._plan, form))
        try:
            return BoxPlan.of(boxes, form, resize, plan_of, known)
        except PipelineError:
            return None  # planning box by box raises it again, with the box's name


def _rows_of(sources: Sequence[Source]) -> list[Row]:
    rows, image = [], 0
    for source in sources:
        rows.append(Row(source, image))
        image += source.images
    return rows


def _region(numbers: list[Any]) -> Region:
    if isinstance(numbers[0], list):
        return tuple([(x, y) for x, y in numbers])
    left, top, right, bottom = numbers
    return Rect(top, left, bottom - top, right - left)


def _whole(form: Form, as_quad: bool) -> Region:
    """The region whose result gives an empty batch its shape."""
    height, width = form.orientation.size(form.size)
    corners = [[0, 0], [width, 0], [width, height], [0, height]]
    return _region(corners if as_quad else [0, 0, width, height])


@lru_cache(maxsize=2048)
def _plan(planner: Planner, form: Form, region: Region | None, *limits_in_force: int) -> ImagePlan:
    return (CutPlan if planner.cuts else Plan)(planner.ops, form, region)


@lru_cache(maxsize=64)
def _cases(planner: Planner, form: Form, *limits_in_force: int) -> dict[int, Plan]:
    """Where a `BoxPlan` keeps the plan of each case."""
    return {}
