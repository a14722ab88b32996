"""Chooses the form of the kernel for a job, compiles it, and lays out what it reads."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.taps import Sums
from samepix.dtypes import ITEMSIZE, Array
from samepix.kernels.cpu import fixed, jit, linear, separable, stencil, warp, yuv_pairs
from samepix.kernels.cpu.frame import FIELDS, RECORD, Fetch, Form, Frame
from samepix.kernels.cpu.isa import Isa
from samepix.kernels.cpu.llvm import Function, Module
from samepix.kernels.cpu.load import CACHE_LINE
from samepix.kernels.cpu.pairs import WINDOW_BYTES, lanes_per_line, windows_needed
from samepix.kernels.cpu.store import Store
from samepix.kernels.expr import I64, POINTER, Expr
from samepix.kernels.job import Job, Numbers
from samepix.kernels.variant import Variant
from samepix.memory import address_of


class Core(NamedTuple):
    generate: Callable[[Frame, Store], None]
    # The size of each part of the scratch memory. It adds to the fields what it decides.
    scratch: Callable[[dict[str, int], Form, Isa], dict[str, int]]


_CORES = {
    "copy": Core(linear.copy, linear.copy_scratch),
    "linear": Core(linear.linear, linear.linear_scratch),
    "fixed": Core(fixed.fixed, fixed.scratch),
    "paired": Core(separable.separable, separable.scratch),
    "gathered": Core(separable.separable, separable.scratch),
    "stencil": Core(stencil.stencil, stencil.scratch),
    "warp": Core(warp.warp, warp.scratch),
}
_ROWS_SHARED_BELOW = 1.5  # source rows for each output row
_VARYING = ("height", "width", "row_taps", "column_taps", "phase_x")  # between regions


class Launch(NamedTuple):
    """A job that is ready to run on any image with its strides.

    For many regions, the first three are or hold arrays, with an item for each.
    """

    kernel: Numbers
    fields: Numbers  # an address in `memory`
    plane_offsets: tuple[Numbers, ...]
    target_offset: int
    rows: int
    cost: int  # roughly, in bytes read and written
    scratch_bytes: int
    slices: tuple[tuple[int, int], ...]  # the offsets into source and target of each to be run
    memory: tuple[Array, ...]

    @property
    def nbytes(self) -> int:
        return self.memory[0].nbytes


def prepare(job: Job, reach: Sequence[int], isa: Isa) -> Launch:
    """``reach`` is the number of bytes from each plane's address to the end of its first slice."""
    fields, regions = job.fields, job.regions
    largest = fields
    if regions is not None:
        largest = fields | {name: _most(fields[name]) for name in _VARYING if name in fields}
    form, lowest_channel = _form(job, largest, isa)
    offsets = job.plane_offsets[0] + lowest_channel, *job.plane_offsets[1:], 0, 0
    for plane, nbytes in enumerate(reach):
        fields[f"readable_{plane}"] = nbytes - offsets[plane]
    scratch_bytes = _lay_out_scratch(largest, form, isa)
    job.fields = largest | fields
    mapping = job.byte_map and (job.byte_map.affine if form.affine else job.byte_map.table)
    memory = job.packed(FIELDS, "int64", mapping)
    kernel: Numbers = _kernel(form, isa)
    address: Numbers = address_of(memory)
    kept = [memory]
    if regions is not None:
        address = address + 8 * len(FIELDS) * np.arange(regions)
        if form.fetch.phase:
            even = _kernel(form._replace(fetch=form.fetch._replace(phase=0)), isa)
            kernel = np.where(fields["phase_x"], kernel, even)
        if job.sampling.bank is not None:
            kept.append(job.sampling.bank.words)
            headers = memory[: 2 * regions * len(FIELDS)].view(np.int64)
            for name in ("row_table", "column_table"):
                headers[FIELDS.index(name) :: len(FIELDS)] += address_of(kept[-1]) - address
    depth = 1 if job.variant.stencil and job.variant.stencil.volumetric else fields.get("depth", 1)
    return Launch(
        kernel,
        address,
        offsets[:3],
        job.target_offset,
        fields["rows"],
        _cost(largest, job.variant) // depth,
        scratch_bytes,
        tuple(
            [(z * fields.get("source_z", 0), z * fields.get("target_z", 0)) for z in range(depth)]
        ),
        tuple(kept),
    )


def _most(numbers: Numbers) -> int:
    return numbers if type(numbers) is int else int(numbers.max())


def _kernel(form: Form, isa: Isa) -> int:
    return jit.compiled(form, isa, lambda module: _generate(module, form, isa))


def _cost(fields: dict[str, int], variant: Variant) -> int:
    read = min(fields["height"], fields["rows"] * fields.get("row_taps", 1)) * fields["width"]
    written = fields["canvas_rows"] * fields["canvas_columns"] * ITEMSIZE[variant.target_dtype]
    return (read * variant.channels + written * variant.target_channels) * fields.get("depth", 1)


def _generate(module: Module, form: Form, isa: Isa) -> None:
    f = Frame(module, jit.ENTRY, isa, form)
    store = Store(f)
    store.fill_padding()
    _CORES[form.core].generate(f, store)
    f.finish()


def _form(job: Job, fields: dict[str, int], isa: Isa) -> tuple[Form, int]:
    """The form, and the offset of the channel that it takes for a pixel's start."""
    fetch, lowest_channel = _fetch(job.variant, fields)
    affine = None
    if isa.has_fma and job.byte_map is not None and job.byte_map.affine is not None:
        affine = "scale" if job.byte_map.only_scales else "whole"
    form, sampling = Form(job.variant, fetch, _layout(job), affine, _core(job)), job.sampling
    if form.core in ("linear", "paired"):
        form = _with_pairs(form, sampling.column_scale, isa)
    if form.core == "linear" and job.variant.sums is Sums.LINEAR:
        form = form._replace(keeps_rows=sampling.row_scale < _ROWS_SHARED_BELOW)
    if form.core == "fixed":
        narrow = sampling.narrow_weights and not isa.sums_quads
        form = form._replace(vertical_first=sampling.vertical_first, narrow_weights=narrow)
    return form, lowest_channel


def _with_pairs(form: Form, scale: float, isa: Isa) -> Form:
    """How the taps are picked out of a row."""
    if isa.name == "avx512":
        on_bytes = form.core == "linear" and form.variant.source_dtype == "uint8"
        if on_bytes and yuv_pairs.pays(form.fetch, scale):
            return form._replace(samples_yuv=True)
        form = form._replace(windows=windows_needed(scale, form.pixel_bytes))
    if form.direct:
        form = form._replace(lanes_per_line=lanes_per_line(scale, form.pixel_bytes))
    return form


def _core(job: Job) -> str:
    variant = job.variant
    if variant.sums is None:
        return "stencil" if variant.stencil else "warp" if variant.remap else "copy"
    if variant.sums is Sums.FIXED:
        return "fixed"
    if variant.loaded_dtype != "uint8":
        return "gathered"
    if variant.sums in (Sums.PICK, Sums.LINEAR):
        return "linear"
    return "gathered" if job.sampling.clamps else "paired"


def _fetch(variant: Variant, fields: dict[str, int]) -> tuple[Fetch, int]:
    itemsize = ITEMSIZE[variant.source_dtype]
    step, uneven = divmod(fields["source_x"], itemsize)
    if uneven or not 1 <= step <= 4:
        return Fetch("strided"), 0
    if variant.yuv:
        chroma_step, uneven = divmod(fields["u_x"], itemsize)
        if uneven or step > 2 or chroma_step not in (1, 2, 4) or fields["u_x"] != fields["v_x"]:
            return Fetch("strided"), 0
        return Fetch("yuv", step, (), chroma_step, fields["shift_x"], fields["phase_x"]), 0
    channels = [fields.get(f"channel_{index}", 0) for index in range(variant.channels)]
    lowest = min(channels)
    places = [divmod(channel - lowest, itemsize) for channel in channels]
    if all(place < step and not uneven for place, uneven in places):
        return Fetch("packed", step, tuple([place for place, _ in places])), lowest
    return Fetch("planar", 1) if step == 1 else Fetch("strided"), 0


def _layout(job: Job) -> str:
    itemsize, channels = ITEMSIZE[job.variant.target_dtype], job.variant.target_channels
    strides = job.fields["target_x"], job.fields["target_c"]
    if strides[0] == itemsize:
        return "planar"
    return "packed" if strides == (channels * itemsize, itemsize) else "strided"


def _lay_out_scratch(fields: dict[str, int], form: Form, isa: Isa) -> int:
    unused_taps = fields.get("column_taps", 0) if form.core == "paired" else 0
    fields["overread"] = WINDOW_BYTES + unused_taps * form.pixel_bytes
    line = 4 * (fields["width"] + isa.lanes) + fields["overread"]
    # An odd number of cache lines, so that the lines of a strip do not compete for one set.
    fields["line_pitch"] = (-(-line // CACHE_LINE) | 1) * CACHE_LINE
    total = 0
    for name, nbytes in _CORES[form.core].scratch(fields, form, isa).items():
        fields[name] = total
        total += -(-nbytes // CACHE_LINE) * CACHE_LINE
    return total


@cache
def driver(isa: Isa) -> Callable[[int, int, int], None]:
    """``driver(queue, count, scratch)`` claims and runs records until none is left.

    The queue is a counter and then the records. The call releases the GIL.
    """

    def generate(module: Module) -> None:
        f = Function(module, jit.ENTRY, [POINTER, I64, POINTER])
        queue, count, scratch = f.arguments
        claimed = f.uninitialized(I64)

        def claim() -> Expr:
            claimed.value = f.emit(f"atomicrmw add ptr {queue.text}, i64 1 monotonic", I64)
            return claimed.value < count

        with f.repeat_while(claim):
            record = queue + (claimed.value * len(RECORD) + 1) * 8
            kernel = f.load(record, POINTER)
            f.perform(f"call void {kernel.text}(ptr {record.text}, ptr {scratch.text})")
        f.finish()

    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
    return prototype(jit.compiled("driver", isa, generate))
