"""Finds the `Geometry` of a row by its tape, so that mapping points back plans nothing."""

import struct
from array import array

from samepix.core.symbolic import Recording, as_float
from samepix.core.trace import Geometry, Move
from samepix.replay.layout import Replay, Row
from samepix.replay.rows import Rows, RowValues
from samepix.replay.runs import Purpose, new_run, replay

# The kinds of move, and the type of their numbers.
_KINDS = (("frame", int), ("turn", bool), ("resize", int), ("warp", float), ("padded warp", float))
_NAMES = [name for name, _ in _KINDS]
_MAX_NUMBERS = 9
# The row, the kind, the size, the count of numbers, and those. The first entry is the source.
_ENTRY = struct.Struct(f"5q{_MAX_NUMBERS}d")


def _record(recording: Recording, row: RowValues) -> None:
    (run,) = row.plan.runs()
    for kind, size, numbers in (Move("resize", run.geometry.source), *run.geometry.moves):
        padded = [*map(as_float, numbers), *[0.0] * (_MAX_NUMBERS - len(numbers))]
        recording.perform("launch", _NAMES.index(kind), *size, len(numbers), *padded)


_TRACING = Purpose(_record)


def geometry_of(rows: Rows, index: int) -> Geometry:
    """Return the geometry of a row that is not split into tiles or patches."""
    own = Rows(rows.words[index * rows.width : (index + 1) * rows.width], 1, rows.signatures)
    own.words[Row.TAPE] = own.signature(0).address
    run, output = new_run(own, _TRACING, 0, 1), array("b", bytes(8 * _ENTRY.size))
    grown: dict[int, object] = {}
    while True:
        run[Replay.OUTPUT], run[Replay.OUTPUT + 1] = output.buffer_info()
        if not replay(run, own, _TRACING, grown):
            break
        output = output * 2
    moves = []
    for _, code, height, width, count, *numbers in _ENTRY.iter_unpack(output[: run[Replay.LISTED]]):
        kind, of_type = _KINDS[code]
        moves.append(Move(kind, (height, width), tuple(map(of_type, numbers[:count]))))
    return Geometry(moves[0].size, tuple(moves[1:]))
