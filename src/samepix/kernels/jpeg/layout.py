"""The constants and records that the JPEG decoder's Python and generated code share."""

from ctypes import Structure, c_char_p, c_int16, c_int32, c_int64, c_uint8, c_uint16, c_void_p
from enum import IntEnum
from typing import Literal, NamedTuple

BLOCK_SIDE, COEFFICIENTS = 8, 64
MAX_COMPONENTS, MAX_MCU_BLOCKS, MAX_TABLES = 3, 6, 6
MAX_CODE_BITS, MAX_SYMBOLS = 16, 256
MAX_VECTOR_BYTES = 64

# A symbol is decoded by one lookup if its code and its value fit in these many bits. Three such
# symbols fit in the 56 bits that one load provides.
LOOKUP_BITS, MAX_STEP_BITS, STEPS_PER_LOAD = 11, 18, 3

# The Huffman decoder's state is `block * STATES_PER_BLOCK + coefficients`, where `block` counts
# within the MCU. A block with 64 or more coefficients has ended.
STATES_PER_BLOCK = 2 * COEFFICIENTS
STATES = MAX_MCU_BLOCKS * STATES_PER_BLOCK

# A *step word* is the sum of a `StateEntry.word` and an entry of a lookup table. From its low end,
# it has the bits that the step consumed (6), the component plus 1 of a DC symbol (2), the bits of
# the value (4), two flags, and the next state.
DC_SHIFT, SIZE_SHIFT, STATE_SHIFT = 6, 8, 16
AFTER_RESTART, INVALID = 1 << 14, 1 << 15
NEEDS_SLOW_PATH = -(1 << 31)

# A *token* is two int16: `zigzag index * BLOCK_PITCH + block`, with the same two flags, and the
# coefficient's value. `block` is the number of DC symbols in the segment up to and with this one.
BLOCK_PITCH = 256
TOKEN_BYTES, SEGMENT_TOKENS = 4, 128
SEGMENT_BLOCKS = SEGMENT_TOKENS // 2  # a block has at least two symbols
CHUNK_BLOCKS = BLOCK_PITCH - SEGMENT_BLOCKS  # transformed together; a whole number of any MCU

LANES = 6  # pieces of the scan that one thread decodes in step
MAX_GROUPS = 256  # of `LANES` pieces, in one round
SEGMENTS_PER_CLAIM = 8 * LANES
MAX_ROUNDS = 16
# A join costs as much as about 1 kB of a piece. Long pieces differ more in their symbols, and the
# lanes of a group all wait for the slowest.
MIN_PIECE_BYTES, USUAL_PIECE_BYTES = 4 << 10, 32 << 10

# In the unstuffed stream, a restart marker is 16 one bits, which are never a code, and its number.
MARKER_BYTES = 6
# A segment that starts within the stream ends within this padding, and so do its loads.
STREAM_PADDING = SEGMENT_TOKENS * (MARKER_BYTES + 5) + MAX_VECTOR_BYTES

# A larger dequantised coefficient or intermediate value might overflow libjpeg-turbo's 16-bit sums.
MAX_MAGNITUDE = (1 << 14) - 1
QUANTIZER_ROW = MAX_VECTOR_BYTES // 2 + 8  # a vector of int16, starting at any block of an MCU
# A row is written in aligned vectors, so junk may precede and follow the wanted pixels.
ALIGNED_PIXELS, OVERRUN_PIXELS = 16, MAX_VECTOR_BYTES


# A span starts less than a pitch before or after a chunk's first block, and a token's place has
# 16 bits. So no token can be written outside this, though only the first 32 kB are in use.
CHUNK_OFFSET = 2 * BLOCK_PITCH
COEFFICIENT_BYTES = 2 * CHUNK_OFFSET + (2 << 16)
PLANE_MARGIN = MAX_VECTOR_BYTES  # before each row's first sample


class McuFormat(NamedTuple):
    """The shape of an MCU and the kind of pixels that are wanted, which select the kernel.

    Attributes:
        down: The rows of luma blocks in an MCU. Each other component has one block.
        output: ``luma`` is one byte a pixel. The others are four: converted, or stored as RGB.
    """

    components: int
    down: int
    across: int
    output: Literal["luma", "converted", "stored"]

    @property
    def mcu_blocks(self) -> int:
        return self.down * self.across + self.components - 1

    @property
    def mcu_height(self) -> int:
        return self.down * BLOCK_SIDE

    @property
    def mcu_width(self) -> int:
        return self.across * BLOCK_SIDE

    @property
    def pixel_bytes(self) -> int:
        return 1 if self.output == "luma" else 4

    @property
    def block_components(self) -> list[int]:
        return [0] * (self.down * self.across) + [*range(1, self.components)]

    @property
    def ring_rows(self) -> int:
        """The rows of each plane's ring: two rows of MCUs, since upsampling reaches across them."""
        return 2 * self.mcu_height

    @property
    def plane_rows(self) -> int:
        """The rows of all the rings, and one of column sums for each chroma component."""
        return self.components * self.ring_rows + self.components - 1

    def plane_pitch(self, width: int) -> int:
        """Return the bytes between the rows of the planes, for a rectangle of this width."""
        row = PLANE_MARGIN + width + 2 * self.mcu_width + 2 * MAX_VECTOR_BYTES
        return (row // MAX_VECTOR_BYTES | 1) * MAX_VECTOR_BYTES  # odd, to use all cache sets


class DecodeStatus(IntEnum):
    DONE = 0
    MORE = 1  # another round of pieces must be decoded
    IRREGULAR = 2


class Phase(IntEnum):
    """What a call of the entropy stage does."""

    PREPARE = 0
    DECODE = 1  # the only phase that several threads may run at once
    JOIN = 2
    ALL = 3


class HuffmanSpec(Structure):
    """A Huffman table as a file states it."""

    _fields_ = (
        ("is_ac", c_uint8),
        ("counts", c_uint8 * MAX_CODE_BITS),  # of the codes of each length
        ("symbols", c_uint8 * MAX_SYMBOLS),
    )


class BlockSpec(Structure):
    """One block of an MCU. Its tables are indices into `Parameters.huffman`."""

    _fields_ = (("component", c_uint8), ("dc_table", c_uint8), ("ac_table", c_uint8))


class Parameters(Structure):
    """The tables of a file's header."""

    _fields_ = (
        ("quantizers", c_uint16 * (MAX_COMPONENTS * COEFFICIENTS)),  # in zigzag order
        ("blocks", BlockSpec * MAX_MCU_BLOCKS),
        ("table_count", c_uint8),
        ("huffman", HuffmanSpec * MAX_TABLES),
    )


class StateEntry(Structure):
    _fields_ = (
        ("lookup", c_int32),  # where its table starts in `DecodeTables.lookups`
        ("word", c_int32),  # equal for equivalent states
    )


class LongCodes(Structure):
    """For each code length, what decodes a symbol without a lookup table."""

    _fields_ = (
        ("limits", c_int32 * MAX_CODE_BITS),  # the first 16 bits that start a longer code
        ("offsets", c_int32 * MAX_CODE_BITS),  # from a code to its symbol's index
    )


class DecodeTables(Structure):
    """What is built from `Parameters`."""

    _fields_ = (
        ("states", StateEntry * STATES),
        ("lookups", c_int32 * (MAX_TABLES << LOOKUP_BITS)),
        ("long_codes", LongCodes * MAX_TABLES),
        ("quantizers", c_int16 * (COEFFICIENTS * QUANTIZER_ROW)),  # for consecutive blocks
        ("limits", c_int16 * COEFFICIENTS),  # of the magnitudes before dequantisation
        ("first_segments", c_int32 * (MAX_GROUPS * LANES)),  # of this round's pieces, or -1
    )


class Segment(Structure):
    """Up to `SEGMENT_TOKENS` symbols, decoded from a state that may have been a guess."""

    _fields_ = (
        ("start", c_int64),  # in bits of the unstuffed stream
        ("end", c_int64),
        ("start_word", c_int32),  # `StateEntry.word` before the first symbol
        ("end_word", c_int32),
        ("next", c_int32),  # the following segment of its piece, or -1
        ("count", c_int16),
        ("blocks", c_int16),  # that start in it
        ("flags", c_int32),  # of all its tokens
        ("dc_sums", c_int32 * MAX_COMPONENTS),
    )


class Span(Structure):
    """A segment that is known to be right, with its place in the image."""

    _fields_ = (
        ("segment", c_int32),
        ("count", c_int32),
        ("first_block", c_int32),  # the first that starts in it
        ("predictions", c_int32 * MAX_COMPONENTS),  # the DC values before that block
    )


class DecodeJob(Structure):
    """One decode. Python sets the fields up to `status`, and the rest start at zero."""

    _fields_ = (
        ("scan", c_void_p),  # the file's bytes from the start of its coded data
        ("parameters", c_char_p),
        ("tables", c_void_p),
        ("stream", c_void_p),  # the coded data without its stuffed zeros
        ("markers", c_void_p),  # the int64 offset in the stream of each restart, and one more
        ("tokens", c_void_p),
        ("segments", c_void_p),
        ("spans", c_void_p),
        ("scan_bytes", c_int64),
        ("marker_count", c_int64),
        ("capacity", c_int64),  # of the last three buffers, in segments
        ("height", c_int64),
        ("width", c_int64),
        ("mcu_blocks", c_int64),
        ("total_blocks", c_int64),
        ("needed_blocks", c_int64),
        ("restart_blocks", c_int64),  # between two markers
        ("threads", c_int64),
        ("status", c_int64),
        ("stream_bits", c_int64),
        ("claimed_segments", c_int64),
        # The current round covers the stream from `position` to `round_end`.
        ("round_end", c_int64),
        ("groups", c_int64),
        ("claimed_groups", c_int64),
        # How far the stream is known to be right.
        ("position", c_int64),
        ("word", c_int64),
        ("blocks", c_int64),
        ("restarts", c_int64),
        ("span_count", c_int64),
        ("predictions", c_int32 * MAX_COMPONENTS),
    )


class PixelRequest(Structure):
    """A rectangle to reconstruct. Its bottom and its right are excluded."""

    _fields_ = (
        ("top", c_int64),
        ("left", c_int64),
        ("bottom", c_int64),
        ("right", c_int64),
        ("target", c_void_p),  # where the image's first pixel would be
        ("target_pitch", c_int64),
        ("coefficients", c_void_p),
        ("planes", c_void_p),
        ("plane_pitch", c_int64),
    )
