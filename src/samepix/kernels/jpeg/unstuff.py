"""Generates the pass that removes a scan's stuffed zeros and finds its markers."""

from ctypes import c_int64

from samepix.kernels.jpeg.layout import MARKER_BYTES, STREAM_PADDING
from samepix.kernels.jpeg.routine import Record, Routine
from samepix.kernels.lang.expr import Expr, Type

_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9
_NO_MARKER = 1 << 56


def marker_offsets(f: Routine, job: Record) -> Record:
    return Record(f, c_int64 * 1, job["markers"])


def unstuff(f: Routine, job: Record) -> None:
    """Copy the scan to the stream, and give up unless it has exactly the expected markers.

    The whole scan is checked, however few rows are wanted, so that a truncated file is noticed.
    The stream grows only at a restart marker, and has room for as many as are expected.
    """
    scan, stream, nbytes = job["scan"], job["stream"], job["scan_bytes"]
    read, written, markers, marker = f.counter(), f.counter(), f.counter(), f.counter()

    def copy_to_next_0xff() -> None:
        found = f.counter()
        last_vector = nbytes - f.vector_bytes
        with f.repeat_while(lambda: found.value.equals(0) & (read.value <= last_vector)):
            vector = f.load(scan + read.value, f.bytes)
            f.store(stream + written.value, vector)
            found.value = f.lane_bits(vector.equals(-1))
            read.value += f.vector_bytes
            written.value += f.vector_bytes
        with f.if_else(found.value.differs(0)) as otherwise:
            excess = f.vector_bytes - f.trailing_zeros(found.value)
            read.value -= excess
            written.value -= excess
            otherwise()
            with f.repeat_while(lambda: byte_at(read.value).differs(0xFF)):
                f.store(stream + written.value, f.load(scan + read.value, Type("i8")))
                read.value += 1
                written.value += 1

    def byte_at(offset: Expr) -> Expr:
        f.give_up_if(offset >= nbytes, job)
        return f.load_byte(scan + offset)

    def write_restart() -> None:
        is_expected = marker.value.equals(_FIRST_RESTART + (markers.value & 7))
        f.give_up_if(is_expected.equals(0) | (markers.value >= job["marker_count"]), job)
        marker_offsets(f, job)[markers.value] = written.value
        f.store(stream + written.value, f.constant(-1, Type("i16")))
        f.store(stream + written.value + 2, f.convert(markers.value, "i32"))
        markers.value += 1
        written.value += MARKER_BYTES

    with f.repeat_while(lambda: marker.value.differs(_END_OF_IMAGE)):
        copy_to_next_0xff()
        marker.value = byte_at(read.value + 1)
        read.value += 2
        with f.if_else(marker.value.equals(0)) as otherwise:
            f.store(stream + written.value, f.constant(-1, Type("i8")))
            written.value += 1
            otherwise()
            with f.repeat_while(lambda: marker.value.equals(0xFF)):  # fill bytes before a marker
                marker.value = byte_at(read.value)
                read.value += 1
            with f.when(marker.value.differs(_END_OF_IMAGE)):
                write_restart()
    f.give_up_if(markers.value.differs(job["marker_count"]), job)
    marker_offsets(f, job)[markers.value] = _NO_MARKER
    f.fill(stream + written.value, 0, STREAM_PADDING)
    job["stream_bits"] = 8 * written.value
