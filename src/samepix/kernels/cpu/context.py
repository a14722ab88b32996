"""What a CPU kernel is given: its form, and the record of one band of one job."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from samepix.kernels.bind import job
from samepix.kernels.bind.variant import Variant
from samepix.kernels.lang.expr import I32, I64, POINTER, Expr
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Module
from samepix.kernels.lang.vectors import VectorFunction

# A record is these int64 words. A band is a range of the content's rows.
RECORD = ("fields", "plane_0", "plane_1", "plane_2", "target", "band_start", "band_end")
# A tape's launch is these words, and then the fields. It makes a record of each band.
LAUNCH = (
    *("kernel", "plane_0", "plane_1", "plane_2", "target", "rows", "level", "images", "slices"),
    *("source_step", "target_step", "source_slice", "target_slice"),
)
FIELDS = (
    *job.FIELDS,
    *("readable_0", "readable_1", "readable_2"),  # bytes from each plane's address to its end
    "overread",  # how far past a row's end the core may read
    *("line_pitch", "ring_pitch", "ring_mask", "slab_mask", "list_pitch", "tile"),
    *("lines", "filtered", "sums", "strip", "ring", "row_weights", "column_weights"),  # in scratch
)


class Fetch(NamedTuple):
    """How the source lies in memory, as far as the code depends on it."""

    kind: str  # "packed", "planar", "yuv" or "strided"
    step: int = 0  # elements from one pixel to the next
    offsets: tuple[int, ...] = ()  # "packed": each channel's element
    chroma_step: int = 0
    shift: int = 0
    phase: int = 0


class KernelKey(NamedTuple):
    """All that shapes a CPU kernel."""

    variant: Variant
    fetch: Fetch
    layout: str  # of the target: "planar", "packed" or "strided"
    affine: str | None  # the arithmetic that stands in for the byte table: "scale" or "whole"
    core: str
    windows: int = 0  # of 128 bytes, that hold the taps of a vector of outputs; 0 if over two
    lanes_per_line: int = 0  # of the cache, in the source
    samples_yuv: bool = False  # whether only the taps are converted, and not whole rows
    keeps_rows: bool = False  # whether neighbouring output rows share their filtered source rows
    vertical_first: bool = False
    narrow_weights: bool = False  # whether they fit int16

    @property
    def direct(self) -> bool:
        """Whether the core can read the source's rows as they are."""
        return (
            self.fetch.kind == "packed"
            and self.variant.source_dtype == "uint8"
            and not self.variant.load_color
        )

    @property
    def pixel_bytes(self) -> int:
        """The size of a pixel in the rows of bytes that a core reads."""
        if self.direct:
            return self.fetch.step
        return 1 if self.variant.core_channels == 1 else 4


class KernelContext(VectorFunction):
    """A function of a record and the thread's scratch memory, and perhaps of more."""

    def __init__(self, module: Module, name: str, isa: Isa, key: KernelKey, more: int = 0) -> None:
        super().__init__(module, name, [POINTER, POINTER, *[I64] * more], isa)
        self.key, self.variant = key, key.variant
        self.record, self._scratch, *self.more = self.arguments
        self._record = {
            name: self.load(self.record + 8 * index, I64 if "band" in name else POINTER)
            for index, name in enumerate(RECORD)
        }
        # Loading all at the entry keeps them out of loops; the unused ones are dropped.
        self._fields = {
            name: self.load(
                self._record["fields"] + 8 * index, POINTER if name in job.TABLE_FIELDS else I64
            )
            for index, name in enumerate(FIELDS)
        }

    def __getitem__(self, name: str) -> Expr:
        return self._record[name] if name in self._record else self._fields[name]

    def section(self, name: str) -> Expr:
        """The address of one of the job's arrays."""
        return self[name]

    def scratch(self, name: str) -> Expr:
        return self._scratch + self[name]

    def constants(self, skip: int = 0) -> Callable[[], Expr]:
        """Reads the job's constants one after another."""
        places = count(skip)
        return lambda: self.load(self.section("constants") + 4 * next(places), I32)

    def tap_cell(self, axis: str, row: Expr | int, column: Expr) -> Expr:
        """An address in the tap table of the ``row`` or the ``column`` axis."""
        return self.section(f"{axis}_table") + self[f"{axis}_pitch"] * row + column * 4

    def call_helper(self, name: str, *more: Expr) -> None:
        arguments = ", ".join(f"i64 {value.text}" for value in more)
        self.perform(f"call void @{name}(ptr %a0, ptr %a1, {arguments})")
