"""Selects and compiles the kernel for a job, and lays out its fields and scratch memory."""

from collections.abc import Callable
from typing import NamedTuple

from samepix.arithmetic.resize.taps import Pass, Sums
from samepix.core.dtypes import ITEMSIZE
from samepix.core.geometry import ceil_div, round_up
from samepix.core.symbolic import maximum, minimum
from samepix.core.views import View
from samepix.kernels.bind.job import Job, bind
from samepix.kernels.bind.sampling import Sampling
from samepix.kernels.bind.tables import Tables
from samepix.kernels.bind.variant import Variant
from samepix.kernels.cpu import (
    augment,
    copying,
    fixed,
    linear,
    sample,
    separable,
    small_stencil,
    stencil,
    stencil_sums,
    transpose,
    warp,
    wide_rows,
    yuv_pairs,
)
from samepix.kernels.cpu.adjusting import store_for
from samepix.kernels.cpu.context import CACHE_LINE, FIELDS, LAUNCH, Fetch, KernelContext, KernelKey
from samepix.kernels.cpu.pairs import (
    WINDOW_BYTES,
    lanes_per_line,
    quad_windows_needed,
    windows_needed,
)
from samepix.kernels.cpu.store import PixelStore, streams_blocks
from samepix.kernels.lang import jit
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Module
from samepix.ops.steps import Round, Stencil
from samepix.plan.stage import Stage
from samepix.plan.tasks import Placed


class Core(NamedTuple):
    generate: Callable[[KernelContext, PixelStore], None]
    # Returns the size of each part of the scratch memory, and adds the core's own fields.
    scratch: Callable[[dict[str, int], KernelKey, Isa], dict[str, int]]


_CORES = {
    "copy": Core(copying.copy, copying.scratch),
    "move": Core(copying.move, copying.scratch),
    "linear": Core(linear.linear, linear.scratch),
    "fixed": Core(fixed.fixed, fixed.scratch),
    "paired": Core(separable.separable, separable.scratch),
    "gathered": Core(separable.separable, separable.scratch),
    "stencil": Core(stencil.stencil, stencil.scratch),
    "small stencil": Core(small_stencil.small_stencil, small_stencil.scratch),
    "warp": Core(warp.warp, warp.scratch),
    "relevel": Core(augment.relevel, augment.scratch),
    "sharpen": Core(augment.sharpen, augment.scratch),
    "sample": Core(sample.sample, augment.scratch),
}
_MAX_SCALE_TO_KEEP_ROWS = 1.5  # source rows for each output row


class CpuLaunch(NamedTuple):
    words: list[int]  # the values of `LAUNCH`, followed by those of `FIELDS`
    scratch_bytes: int


def launches(placed: Placed, tables: Tables, isa: Isa) -> list[CpuLaunch]:
    source_strides = [plane.strides for plane in placed.planes]
    jobs = bind(placed.stage, source_strides, placed.target.strides, tables, flat_casts=True)
    return [_launch(job, placed, tables, isa) for job in jobs]


def _launch(job: Job, placed: Placed, tables: Tables, isa: Isa) -> CpuLaunch:
    planes, target, fields, variant = placed.planes, placed.target, job.fields, job.variant
    key, lowest_channel = _key(job, placed.stage, isa)
    if variant.blocked:
        key = key._replace(streams=streams_blocks(key, fields, target.shape, isa))
    offsets = job.plane_offsets[0] + lowest_channel, *job.plane_offsets[1:]
    for index, (plane, offset) in enumerate(zip(planes, offsets, strict=False)):
        fields[f"plane_{index}"] = plane.address + offset
        fields[f"readable_{index}"] = _readable_bytes(plane) - offset
    if job.byte_map is not None:
        mapping = job.byte_map.affine if key.affine else job.byte_map.table
        assert mapping is not None
        fields["byte_table"] = tables.constant(mapping)
    scratch_bytes = _lay_out_scratch(fields, key, isa)
    fields |= {
        "kernel": jit.compiled(key, isa, lambda module: _generate(module, key, isa)),
        "target": target.address + job.target_offset,
        "clamps": job.sampling.clamps if key.core == "gathered" else 0,
        "level": placed.level,
        "images": target.shape[0],
        "slices": 1 if variant.stencil and variant.stencil.volumetric else fields.get("depth", 1),
        "source_step": planes[0].strides[0],
        "target_step": target.strides[0],
        "source_slice": fields.get("source_z", 0),
        "target_slice": fields.get("target_z", 0),
    }
    return CpuLaunch([fields.get(name, 0) for name in (*LAUNCH, *FIELDS)], scratch_bytes)


def _readable_bytes(plane: View) -> int:
    """Return the bytes from a plane's address to the end of its first slice."""
    axes = zip(plane.shape[1:4], plane.strides[1:4], strict=True)
    return ITEMSIZE[plane.dtype] + sum([(length - 1) * maximum(step, 0) for length, step in axes])


def _generate(module: Module, key: KernelKey, isa: Isa) -> None:
    f = KernelContext(module, jit.ENTRY, isa, key)
    transpose.prepare(f)
    store = store_for(f)
    store.fill_padding()
    _CORES[key.core].generate(f, store)
    if key.streams:
        f.fence()
    f.finish()


def _key(job: Job, stage: Stage, isa: Isa) -> tuple[KernelKey, int]:
    """Return the kernel's key, and the byte offset of the channel that starts a pixel."""
    fields = job.fields
    fetch, lowest_channel = _fetch(job.variant, fields)
    affine = None
    if isa.has_fma and job.byte_map is not None and job.byte_map.affine is not None:
        affine = "scale" if job.byte_map.only_scales else "whole"
        affine = "cast" if all(isinstance(step, Round) for step in stage.values) else affine
    (layout, mirrored), sampling = _layout(job), job.sampling
    key = KernelKey(job.variant, fetch, layout, affine, _core(job), mirrored)
    if key.core == "copy" and copying.can_move(key, fields["columns"]):
        key = key._replace(core="move")
    if key.core in ("copy", "move"):
        key = key._replace(streams=copying.should_stream(key, fields, isa))
    if key.core == "copy":
        key = key._replace(interleaved=copying.can_stay_interleaved(key))
    if key.core in ("sample", "warp") and job.variant.source_dtype == "uint8" and fetch.step >= 3:
        # The source must hold a whole word, and offsets must fit an int32.
        height, width = fields["height"], fields["width"]
        reach = height * abs(fields["source_y"]) + width * abs(fields["source_x"])
        fits = (minimum(height, width) > 1) & (reach < 1 << 31)
        has_words = key.direct or (key.core == "warp" and fetch.offsets)
        key = key._replace(gathers_words=bool(has_words and fits))
    if key.core in ("linear", "paired"):
        key = _with_pairs(key, sampling, isa)
    if key.core == "linear" and job.variant.sums is Sums.LINEAR:
        key = key._replace(keeps_rows=bool(sampling.row_scale < _MAX_SCALE_TO_KEEP_ROWS))
    if key.core == "fixed":
        assert isinstance(stage.core, Pass)
        key = key._replace(
            vertical_first=sampling.vertical_first, narrow_weights=sampling.narrow_weights
        )
        rule, taps = stage.core.columns, fields["column_taps"]
        key = fixed.with_horizontal_method(key, rule, sampling.column_scale, taps, isa)
    if key.core in ("paired", "gathered"):
        key = key._replace(few_taps=separable.few_taps(fields))
    if key.core == "gathered":
        key = key._replace(windows=wide_rows.windows_needed(key, sampling, isa))
    if isinstance(stage.core, Stencil):
        key = key._replace(fixed_point=stencil_sums.is_fixed_point(stage, stage.core))
        key = small_stencil.if_small(key, stage.core)
    return key, lowest_channel


def _with_pairs(key: KernelKey, sampling: Sampling, isa: Isa) -> KernelKey:
    """Return the key with the method for loading pairs of taps from a row."""
    scale = sampling.column_scale
    if isa.permutes_bytes:
        on_bytes = key.core == "linear" and key.variant.source_dtype == "uint8"
        if on_bytes and yuv_pairs.is_worthwhile(key.fetch, scale):
            return key._replace(samples_yuv=True)
        key = key._replace(windows=windows_needed(scale, key.pixel_bytes))
    elif isa.is_x86_vector:
        error = sampling.position_error
        key = key._replace(windows=quad_windows_needed(scale, error, key.pixel_bytes))
    if key.direct:
        key = key._replace(lanes_per_line=lanes_per_line(scale, key.pixel_bytes))
    return key


def _core(job: Job) -> str:
    variant = job.variant
    if variant.augment is not None:
        return variant.augment.kind if variant.augment.kind in _CORES else "sample"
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
    strides = {"right": fields["source_x"]}
    if not variant.yuv:
        strides |= {"left": -fields["source_x"], "down": abs(fields["source_y"])}
    for direction, stride in strides.items():
        step, remainder = divmod(stride, itemsize)
        if not remainder and 1 <= step <= 4:
            if variant.yuv:
                return _yuv_fetch(fields, int(step), itemsize), 0
            fetch, lowest = _color_fetch(variant, fields, int(step), direction)
            if variant.remap and direction != "right":  # it then loads pixels one by one
                fetch = fetch._replace(kind="strided", direction="right")
            return fetch, lowest
    return Fetch("strided"), 0


def _yuv_fetch(fields: dict[str, int], step: int, itemsize: int) -> Fetch:
    chroma_step, remainder = divmod(fields["u_x"], itemsize)
    if remainder or step > 2 or chroma_step not in (1, 2, 4) or fields["u_x"] != fields["v_x"]:
        return Fetch("strided")
    shift, phase = fields["shift_x"], int(fields["phase_x"])
    return Fetch("yuv", step, chroma_step=int(chroma_step), shift=shift, phase=phase)


def _color_fetch(
    variant: Variant, fields: dict[str, int], step: int, direction: str
) -> tuple[Fetch, int]:
    channels = [fields.get(f"channel_{index}", 0) for index in range(variant.channels)]
    lowest = minimum(*channels)
    positions = [divmod(channel - lowest, ITEMSIZE[variant.source_dtype]) for channel in channels]
    if all(element < step and not remainder for element, remainder in positions):
        offsets = tuple([int(element) for element, _ in positions])
        return Fetch("packed", step, offsets, direction=direction), lowest
    return Fetch("planar", 1, direction=direction) if step == 1 else Fetch("strided"), 0


def _layout(job: Job) -> tuple[str, bool]:
    """Return the target's layout, and whether its rows run to the left."""
    itemsize, channels = ITEMSIZE[job.variant.target_dtype], job.variant.target_channels
    step, mirrored = abs(job.fields["target_x"]), job.fields["target_x"] < 0
    if step == itemsize:
        return "planar", bool(mirrored)
    if (step, job.fields["target_c"]) == (channels * itemsize, itemsize):
        return "packed", bool(mirrored)
    return "strided", False


def _lay_out_scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> int:
    unused_taps = (key.few_taps or fields["column_taps"]) if key.core == "paired" else 0
    fields["overread"] = WINDOW_BYTES + unused_taps * key.pixel_bytes
    line = 4 * (fields["width"] + isa.lanes) + fields["overread"]
    # An odd number of cache lines, so that a strip's rows do not compete for one cache set.
    fields["line_pitch"] = (ceil_div(line, CACHE_LINE) | 1) * CACHE_LINE
    total = 0
    parts = transpose.scratch(fields, key) | _CORES[key.core].scratch(fields, key, isa)
    for name, nbytes in parts.items():
        fields[name] = total
        total += round_up(nbytes, CACHE_LINE)
    return total
