"""The inputs of a CPU kernel: its key, and the record of one band of one job."""

from typing import NamedTuple

from samepix.arithmetic.filters import Taps
from samepix.core.geometry import Size
from samepix.kernels.bind import job
from samepix.kernels.bind.variant import Variant
from samepix.kernels.lang.expr import I32, I64, POINTER, Expr, Operand
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Module
from samepix.kernels.lang.vectors import VectorFunction

CACHE_LINE = 64
# A record is these int64 words. A band is a range of the content's rows.
RECORD = ("fields", "plane_0", "plane_1", "plane_2", "target", "band_start", "band_end")
# A launch on a tape is these words, followed by the fields. It yields one record for each band.
LAUNCH = (
    *("kernel", "plane_0", "plane_1", "plane_2", "target", "rows", "level", "images", "slices"),
    *("source_step", "target_step", "source_slice", "target_slice"),
)
FIELDS = (
    *job.FIELDS,
    *("readable_0", "readable_1", "readable_2"),  # bytes from each plane's address to its end
    "clamps",  # whether a horizontal tap may lie outside the source
    "overread",  # how far past a row's end the core may read
    *("line_pitch", "ring_pitch", "ring_mask", "slab_mask", "list_pitch", "tile"),
    *("lines", "filtered", "sums", "strip", "ring", "row_weights", "column_weights"),  # in scratch
    *("block_pitch", "block_tag", "block_rows"),  # see `transpose`
)


class Fetch(NamedTuple):
    """The properties of the source's memory layout that a kernel's code depends on."""

    kind: str  # "packed", "planar", "yuv" or "strided"
    step: int = 0  # elements from one pixel to the next
    offsets: tuple[int, ...] = ()  # "packed": each channel's element
    chroma_step: int = 0
    shift: int = 0
    phase: int = 0
    direction: str = "right"  # in which a row runs through memory: "right", "left" or "down"

    @property
    def signed_step(self) -> int:
        return -self.step if self.direction == "left" else self.step


class KernelKey(NamedTuple):
    """Everything that determines a CPU kernel's code."""

    variant: Variant
    fetch: Fetch
    layout: str  # the target's: "planar", "packed" or "strided"
    affine: str | None  # the arithmetic that replaces the byte table: "cast", "scale" or "whole"
    core: str
    mirrored: bool = False  # whether the target's rows run to the left
    interleaved: bool = False  # whether vectors hold consecutive values, and not a channel each
    streams: bool = False  # whether whole vectors are stored past the cache
    windows: int = 0  # the wide loads that hold a vector's or a quad's taps; 0 if more than two
    lanes_per_line: int = 0  # the distance between the lanes whose taps are prefetched
    samples_yuv: bool = False  # whether only the taps are converted, and not whole rows
    keeps_rows: bool = False  # whether neighbouring output rows share their filtered source rows
    vertical_first: bool = False
    narrow_weights: bool = False  # whether the weights fit int16
    mixed_digits: bool = False  # whether the horizontal weights are an int16 and a byte
    estimates: bool = False  # whether the horizontal sums are first estimated in float32
    few_taps: int = 0  # how many taps a resize unrolls, if no output has more
    term_windows: tuple[Size, ...] = ()  # each term's, if a filter's taps are unrolled
    known_taps: tuple[tuple[Taps, Taps], ...] = ()  # each term's, if they are constants too
    fixed_point: bool = False  # whether a filter is OpenCV's Gaussian of bytes
    gathers_words: bool = False  # whether a pixel at any position is loaded as one word

    @property
    def direct(self) -> bool:
        """Whether the core can read the source's rows without converting them."""
        return (
            self.fetch.kind == "packed"
            and self.fetch.direction == "right"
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
    """A function whose arguments are a record, the thread's scratch memory and ``extra`` int64s."""

    def __init__(self, module: Module, name: str, isa: Isa, key: KernelKey, extra: int = 0) -> None:
        super().__init__(module, name, [POINTER, POINTER] + [I64] * extra, isa)
        self.key, self.variant = key, key.variant
        self.record, self._scratch, *self.extra = self.arguments
        self._record = {
            name: self.load(self.record + 8 * index, I64 if "band" in name else POINTER)
            for index, name in enumerate(RECORD)
        }
        # Loading all fields at the entry keeps the loads out of loops. LLVM drops the unused ones.
        self._fields = {
            name: self.load(
                self._record["fields"] + 8 * index, POINTER if name in job.TABLE_FIELDS else I64
            )
            for index, name in enumerate(FIELDS)
        }

    def __getitem__(self, name: str) -> Expr:
        return self._record[name] if name in self._record else self._fields[name]

    def redefine(self, name: str, value: Expr) -> None:
        """Give a field or a word of the record another value, for the code that follows."""
        (self._record if name in self._record else self._fields)[name] = value

    def scratch(self, name: str) -> Expr:
        return self._scratch + self[name]

    def constant_at(self, index: Operand) -> Expr:
        return self.load(self["constants"] + 4 * index, I32)

    def tap_cell(self, axis: str, row: Expr | int, column: Expr) -> Expr:
        """Return an address in the tap table of the ``row`` or the ``column`` axis."""
        return self[f"{axis}_table"] + self[f"{axis}_pitch"] * row + column * 4

    def call_helper(self, name: str, *extra: Expr) -> None:
        arguments = ", ".join(f"i64 {value.text}" for value in extra)
        self.perform(f"call void @{name}(ptr %a0, ptr %a1, {arguments})")
