"""The int64 words that Python and the interpreter share: rows, registers and instructions."""

from enum import IntEnum
from itertools import accumulate

TABLE_ALIGNMENT = 64
_MAX_RANK = 5  # of one row of a result: FDHWC


def _offsets(*lengths: int) -> list[int]:
    """Return where each of these fields starts, and then their total length."""
    return [0, *accumulate(lengths)]


class Row:
    """The columns of a row, which stands for one image or one of its regions.

    Floats are held as their bits.
    """

    (
        TAPE,  # the address of the instructions
        SIGNATURE,  # the key of its `Signature`
        SIZE,  # height, width, depth and frames
        PLANES,  # an address and the strides of NHWCDF; then twice, for chroma, those of NHW
        IMAGE,  # its index along N
        UPLOAD_MODE,  # how the planes are uploaded to a GPU
        # Measuring writes the next seven. Rows are alike if the first two are equal.
        TYPE,  # the rank of SHAPE and the element type, as one number
        SHAPE,
        COUNT,  # of the result's rows: its tiles or patches, or else 1
        GRID,
        BYTES,
        COST,  # roughly, in bytes read and written
        TARGET_STRIDES,  # from one of its rows to the next, and then within a row
        TARGET,  # counted from the replay's `TARGET_BASE`
        BETWEEN,  # memory for intermediate images, unless each thread uses its own
        BETWEEN_BYTES,  # planning writes this and the next
        LEVELS,  # the launches of one level need those of the levels before
        NUMBERS,  # those of its region and then of `PerImage`, as many as there are
    ) = _offsets(1, 1, 4, 15, 1, 1, 1, _MAX_RANK, 1, 3, 1, 1, 1 + _MAX_RANK, 1, 1, 1, 1)


class Register:
    """The first registers. The others follow the row."""

    (
        PURPOSE,  # every tape first pins this: measuring, or planning for one device
        TARGET_BASE,
        STORE_BASE,
        BETWEEN,
        BLOCK,  # the operands of an instruction that has many
        ROW,
    ) = _offsets(1, 1, 1, 1, 128)


class Replay:
    """The state of one thread's replay. Each buffer takes two words: its address and its size."""

    (
        ROWS,
        ROW_BYTES,
        END,  # an item is one part of one row, and threads claim items up to this
        PURPOSE,
        TARGET_BASE,
        STORE,
        COUNTER,  # the address of the next item's number, or 0 if that is the next word
        OWN_COUNTER,
        PARTS,  # of each row, by bands of the result
        LEVEL,  # only launches of this level run, or with -1, all
        MIN_COST,  # rows that cost less than this, or more than the next, are skipped
        MAX_COST,
        ITEM,  # the one that was interrupted, or -1
        STATUS,
        NEED,  # the bytes that were needed
        REGISTERS,
        BETWEEN,
        SCRATCH,
        OUTPUT,  # if there is one, launches are listed there and do not run
        LISTED,  # the bytes of it that are in use
        TOTALS,  # of the rows measured: bytes, rows, cost, the highest cost, and whether any differ
        WORDS,
    ) = _offsets(*[1] * 15, 2, 2, 2, 2, 1, 5)


class Status(IntEnum):
    DONE = 0
    PAUSED = 1  # so that Python sees signals
    NEW_BRANCH = 2
    STORE_FULL = 3
    # Each of these is the index in `Replay` of the buffer that is too small.
    REGISTERS = Replay.REGISTERS
    BETWEEN = Replay.BETWEEN
    SCRATCH = Replay.SCRATCH
    OUTPUT = Replay.OUTPUT


class StoreHeader:
    """The head of a table store, which its hash slots follow."""

    BASE, CAPACITY, FILLED, SLOTS = range(4)
    SLOT_COUNT = 1 << 14


# An instruction is a code, a result register and three operands. Registers are byte offsets. An
# operand is a register, unless its bit above the code says that it is the number itself.
INSTRUCTION_WORDS = 5
IMMEDIATE = 1 << 8
_ON_BOTH_TYPES = ("add", "sub", "mul", "lt", "le", "eq", "ne", "min", "max", "abs")
OPERATIONS = (
    *_ON_BOTH_TYPES,
    *("floordiv", "mod", "lshift", "rshift", "and", "or", "bit length", "select"),
    *[f"float {name}" for name in (*_ON_BOTH_TYPES, "truediv")],
    *("to float", "trunc", "round", "floor", "ceil", "sqrt", "float32"),
    "load",  # an address and an offset
    "pin",  # a number, its value here, and where to go if it has another
    "reserve",  # the bytes of registers that what follows needs
    "block",  # its words, and how many are registers; the words and (place, register) pairs follow
    "table",  # the block is a builder's address, the table's bytes and the builder's arguments
    "measured",  # the block is the row's columns from `TYPE` on
    "room",  # the bytes of kernels' scratch, the bytes between stages, and the levels
    "launch",  # the block is one, as its device lays it out
    "end",
)
CODES = {name: code for code, name in enumerate(OPERATIONS)}
