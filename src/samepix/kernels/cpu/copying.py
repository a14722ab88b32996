"""The cores that read each pixel once: `copy` applies steps to it, and `move` only reorders it."""

import math
from functools import partial

from samepix.core.dtypes import ITEMSIZE
from samepix.kernels.cpu import transpose
from samepix.kernels.cpu.context import CACHE_LINE, KernelContext, KernelKey
from samepix.kernels.cpu.load import PixelLoader, load_items
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import Expr
from samepix.kernels.lang.isa import Isa
from samepix.kernels.pixel import Channels
from samepix.runtime.cpu_cache import cache_bytes

_TARGET_AHEAD = 2048  # bytes
_PREFETCH_BYTES = 4096  # how far ahead the source is prefetched


def scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> dict[str, int]:
    if not key.variant.blocked:
        return {}
    fields["ring_pitch"] = 4 * (fields["columns"] + 2 * isa.lanes)
    return {"ring": key.variant.core_channels * fields["ring_pitch"]}


def _rows_ahead(f: KernelContext) -> Expr:
    row_bytes = f["width"] * (max(f.key.fetch.step, 1) * ITEMSIZE[f.variant.source_dtype])
    return f.index(_PREFETCH_BYTES).trunc_div(row_bytes) + 1


def _join_rows(f: KernelContext, store: PixelStore) -> None:
    """Treat the band as one long row if no gaps separate its rows, in the source or the target."""
    fetch = f.key.fetch
    if fetch.kind not in ("packed", "planar") or fetch.direction != "right":
        return
    is_dense = f["source_y"].equals(f["width"] * f["source_x"])
    is_dense &= f["target_y"].equals(f["columns"] * f["target_x"])
    rows = f.where(is_dense, f["band_end"] - f["band_start"], 1)
    f.redefine("band_end", f["band_end"] - (rows - 1))
    for name in ("width", "columns"):
        f.redefine(name, f[name] * rows)


def copy(f: KernelContext, store: PixelStore) -> None:
    if f.variant.blocked:
        _copy_to_blocks(f, store)
        return
    loader, ahead = PixelLoader(f), _rows_ahead(f)
    _join_rows(f, store)
    with f.loop(f["band_start"], f["band_end"]) as y:
        target = store.row_address(y)

        def write(x: Expr, values: Channels) -> None:
            if store.itemsize == 1 and not f.key.streams:  # wider results are faster without it
                store.prefetch(target + _TARGET_AHEAD, x)
            store.write(target, x, values)

        loader.sweep(y, y + ahead, write, consume_run=partial(store.write_run, target))


def _copy_to_blocks(f: KernelContext, store: PixelStore) -> None:
    """Copy each row through planar scratch memory, where a vector can start at a block's edge."""
    loader, ahead = PixelLoader(f), _rows_ahead(f)
    planes = [f.scratch("ring") + c * f["ring_pitch"] for c in range(f.variant.core_channels)]

    def keep(x: Expr, values: Channels) -> None:
        for plane, value in zip(planes, values, strict=True):
            f.store(plane + 4 * x, value)

    def kept(x: Expr) -> Channels:
        return [f.load(plane + 4 * x, loader.value_type) for plane in planes]

    with f.loop(f["band_start"], f["band_end"]) as y:
        loader.sweep(y, y + ahead, keep)
        store.write_row(store.row_address(y), kept, any_column=True)


def can_move(key: KernelKey, columns: int) -> bool:
    """Return whether a copy changes no value, and its rows hold a step of `move`."""
    variant = key.variant
    return bool(
        not (variant.load_color or variant.store_steps or variant.mapped or variant.blocked)
        and key.fetch.kind in ("packed", "planar")
        and key.layout != "strided"
        and not key.mirrored
        and columns >= CACHE_LINE // ITEMSIZE[variant.source_dtype]
    )


def can_stay_interleaved(key: KernelKey) -> bool:
    """Return whether a copy between packed pixels has no step that needs separate channels."""
    variant = key.variant
    return bool(
        key.fetch.kind == key.layout == "packed"
        and ITEMSIZE[variant.target_dtype] > 1  # packing to bytes interleaves them for nothing
        and not (variant.load_color or variant.blocked or key.mirrored)
        and all(step.kind in ("round", "rescale") for step in variant.store_steps)
        and (key.affine or not variant.mapped)
    )


def should_stream(key: KernelKey, fields: dict[str, int], isa: Isa) -> bool:
    """Return whether the result cannot stay in the cache, so that reading its lines is a waste."""
    variant = key.variant
    if not (isa.is_x86_vector and cache_bytes()) or variant.blocked:
        return False
    pixel_bytes = variant.target_channels * ITEMSIZE[variant.target_dtype]
    if fields["rows"] * fields["columns"] * pixel_bytes <= cache_bytes():
        return False
    # `move` aligns each row's stores. `copy` does not, so its rows should be joined.
    is_one_row = key.fetch.direction == "right" and fields["columns"] == fields["canvas_columns"]
    return key.core == "move" or bool(is_one_row)


def move(f: KernelContext, store: PixelStore) -> None:
    """Shuffle a cache line of each channel at a time, without widening its elements."""
    loader, fetch, ahead = PixelLoader(f), transpose.upright(f.key.fetch), _rows_ahead(f)
    pixels, channels = CACHE_LINE // store.itemsize, store.channels
    by_channel = [loader.items(channel, pixels) for channel in channels]
    planes, pixel_bytes = by_channel, store.itemsize
    if f.key.layout == "packed":
        pixel_bytes *= len(channels)
        planes = [[item for pixel in zip(*by_channel, strict=True) for item in pixel]]
    bounds = loader.bounds(pixels)
    per_vector = f.vector_bytes // store.itemsize
    _join_rows(f, store)
    is_upside_down = f["source_y"] < 0  # memory is fastest when it is read upwards
    ahead = f.where(is_upside_down, 0 - ahead, ahead)
    with f.loop(f["band_start"], f["band_end"]) as index:
        y = f.where(is_upside_down, f["band_start"] + f["band_end"] - 1 - index, index)
        rows, target = loader.rows(y), store.row_address(y)
        next_rows = loader.rows_to_prefetch(y + ahead, f.index(0), f["width"])
        with f.loop(0 - _misalignment(f, target, pixel_bytes), f["columns"], pixels) as column:
            x = f.clip(column, 0, f["columns"] - pixels)  # the first and the last step overlap
            loader.prefetch(next_rows, column, pixels)
            sources = [row + x * (fetch.signed_step * store.itemsize) for row in rows]
            for plane, items in enumerate(planes):
                address = target + (x * pixel_bytes + f["target_c"] * plane)
                for item in range(0, len(items), per_vector):
                    wanted = items[item : item + per_vector]
                    vector = load_items(f, sources, wanted, bounds, store.element)
                    store.put(address + item * store.itemsize, vector)


def _misalignment(f: KernelContext, address: Expr, pixel_bytes: int) -> Expr:
    """Return how many pixels before ``address`` a pixel would start a cache line."""
    shared = math.gcd(pixel_bytes, CACHE_LINE)
    period = CACHE_LINE // shared
    steps = f.address_value(address) >> (shared.bit_length() - 1)
    return (steps * pow(pixel_bytes // shared, -1, period)) & (period - 1)
