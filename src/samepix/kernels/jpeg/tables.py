"""Generates the code that builds a file's lookup tables from its header."""

from samepix.kernels.jpeg.layout import (
    COEFFICIENTS,
    DC_SHIFT,
    LOOKUP_BITS,
    MAX_CODE_BITS,
    MAX_COMPONENTS,
    MAX_MAGNITUDE,
    MAX_STEP_BITS,
    MAX_SYMBOLS,
    NEEDS_SLOW_PATH,
    QUANTIZER_ROW,
    SIZE_SHIFT,
    STATE_SHIFT,
    STATES_PER_BLOCK,
    DecodeTables,
    Parameters,
)
from samepix.kernels.jpeg.routine import Record, Routine
from samepix.kernels.lang.expr import Expr

_ZERO_RUN, _MAX_DC_SYMBOL = 0xF0, 15


def value_bits(symbol: Expr) -> Expr:
    return symbol & 15


def lookup_entry(f: Routine, symbol: Expr, is_ac: Expr, consumed: Expr) -> Expr:
    """Return a symbol's part of a step word.

    As in libjpeg, every AC symbol without a value ends the block, except the run of 16 zeros.
    """
    ends_block = is_ac & value_bits(symbol).equals(0) & symbol.differs(_ZERO_RUN)
    advance = f.where(ends_block, COEFFICIENTS, (symbol >> 4) + 1)
    return consumed | value_bits(symbol) << SIZE_SHIFT | advance << STATE_SHIFT


def build_tables(f: Routine, job: Record) -> None:
    parameters, tables = job.follow("parameters", Parameters), job.follow("tables", DecodeTables)
    _build_states(f, parameters, tables, job["mcu_blocks"])
    _build_quantizers(f, parameters, tables, job["mcu_blocks"])
    with f.loop(0, parameters["table_count"]) as index:
        _build_huffman(f, job, parameters.part("huffman").part(index), tables, index)


def _build_states(f: Routine, parameters: Record, tables: Record, mcu_blocks: Expr) -> None:
    """Give each state its Huffman table, and map the states of an ended block to the next one."""
    with f.loop(0, mcu_blocks) as block:
        following = f.where(block + 1 < mcu_blocks, block + 1, 0)

        def at_start_of(block: Expr) -> tuple[Expr, Expr]:
            spec = parameters.part("blocks").part(block)
            word = (block * STATES_PER_BLOCK) << STATE_SHIFT | (spec["component"] + 1) << DC_SHIFT
            return spec["dc_table"], word

        def write(coefficients: Expr | int, table: Expr, word: Expr) -> None:
            entry = tables.part("states").part(block * STATES_PER_BLOCK + coefficients)
            entry["lookup"], entry["word"] = table << LOOKUP_BITS, word

        write(0, *at_start_of(block))
        ac_table, ended = parameters.part("blocks").part(block)["ac_table"], at_start_of(following)
        with f.loop(1, COEFFICIENTS) as coefficients:
            write(coefficients, ac_table, (block * STATES_PER_BLOCK + coefficients) << STATE_SHIFT)
        with f.loop(COEFFICIENTS, STATES_PER_BLOCK) as coefficients:
            write(coefficients, *ended)


def _build_quantizers(f: Routine, parameters: Record, tables: Record, mcu_blocks: Expr) -> None:
    given, block = parameters.part("quantizers"), f.counter()
    with f.loop(0, QUANTIZER_ROW) as column:
        first = parameters.part("blocks").part(block.value)["component"] * COEFFICIENTS
        with f.loop(0, COEFFICIENTS) as index:
            tables.part("quantizers")[index * QUANTIZER_ROW + column] = given[first + index]
        block.value = f.where(block.value + 1 < mcu_blocks, block.value + 1, 0)
    with f.loop(0, COEFFICIENTS) as index:
        largest = f.index(1)
        for component in range(MAX_COMPONENTS):
            largest = f.maximum(largest, given[component * COEFFICIENTS + index])
        tables.part("limits")[index] = f.index(MAX_MAGNITUDE).trunc_div(largest)


def _build_huffman(f: Routine, job: Record, spec: Record, tables: Record, index: Expr) -> None:
    """Assign the canonical codes. Give up on the tables that libjpeg refuses."""
    lookup, long_codes = tables.part("lookups"), tables.part("long_codes").part(index)
    is_ac, first_entry = spec["is_ac"].differs(0), index << LOOKUP_BITS
    code, symbols, filled = f.counter(), f.counter(), f.counter()

    def fill_up_to(end: Expr | int, entry: Expr | int) -> None:
        with f.loop(filled.value, end) as place:
            lookup[first_entry + place] = entry
        filled.value = f.index(end)

    with f.loop(1, MAX_CODE_BITS + 1) as length:
        count = spec.part("counts")[length - 1]
        # The code of all ones is reserved, which also keeps every entry within the lookup table.
        is_overfull = (code.value + count >= 1 << length) | (symbols.value + count > MAX_SYMBOLS)
        f.give_up_if(is_overfull, job)
        long_codes.part("offsets")[length - 1] = symbols.value - code.value
        with f.loop(0, count):
            symbol = spec.part("symbols")[symbols.value]
            f.give_up_if(is_ac.equals(0) & (symbol > _MAX_DC_SYMBOL), job)
            code.value += 1
            symbols.value += 1
            with f.when(length <= LOOKUP_BITS):
                consumed = length + value_bits(symbol)
                entry = lookup_entry(f, symbol, is_ac, consumed)
                entry = f.where(consumed <= MAX_STEP_BITS, entry, NEEDS_SLOW_PATH)
                fill_up_to(code.value << (LOOKUP_BITS - length), entry)
        long_codes.part("limits")[length - 1] = code.value << (MAX_CODE_BITS - length)
        code.value <<= 1
    fill_up_to(1 << LOOKUP_BITS, NEEDS_SLOW_PATH)
