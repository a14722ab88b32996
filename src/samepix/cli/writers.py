"""Array files, written a row at a time.

NumPy, `zipfile` and safetensors want all the rows, or an index of them, in memory, and cannot go
on with a file that was cut short. These writers keep nothing but their spools and a few counts.
"""

import io
import json
import math
import os
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote

import numpy as np
from numpy.lib import format as npy

from samepix.cli.resumable_files import ResumableFiles
from samepix.core.dtypes import ITEMSIZE, STORAGE
from samepix.core.views import View


class Series(TypedDict):
    """The rows of one name in a file. Its shape and type are those of the first."""

    rows: int
    shape: list[int]
    dtype: str


class Writer:
    """One file. It can be rebuilt from ``series`` and the spools as they were between two rows."""

    def __init__(self, spools: ResumableFiles, path: str, series: dict[str, Series]) -> None:
        self._spools, self._path, self._series = spools, path, series

    def append(self, row: Mapping[str, View]) -> None:
        """Add a dense host array for each name."""
        if not self._series:
            for name, view in row.items():
                self._series[name] = Series(rows=0, shape=list(view.shape), dtype=view.dtype)
            self._spools[self._path].write(self._header())
        for name, view in row.items():
            self._write(name, view, np.ascontiguousarray(view.as_array()).data)
            self._series[name]["rows"] += 1

    def finish(self) -> None:
        self._write_end()
        file = self._spools[self._path]
        file.seek(0)
        file.write(self._header())
        self._spools.close(self._path)

    def _header(self) -> bytes:
        """Its length does not depend on the number of rows."""
        return b""

    def _write(self, name: str, view: View, data: memoryview) -> None:
        self._spools[self._path].write(data)

    def _write_end(self) -> None:
        pass

    def _aside(self, purpose: object) -> str:
        """The name of a spool for what follows all the rows."""
        return f"aside/{self._path.rpartition('/')[2]}.{purpose}"


def _npy_header(shape: tuple[int, ...], dtype: str) -> bytes:
    """NumPy pads it so that the first axis can grow in place."""
    header = io.BytesIO()
    fields = {"descr": STORAGE[dtype].str, "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(header, fields)
    return header.getvalue()


class Npy(Writer):
    def _header(self) -> bytes:
        (series,) = self._series.values()
        return _npy_header((series["rows"], *series["shape"]), series["dtype"])


class Npz(Writer):
    """An uncompressed ZIP64 archive, with an entry for each row of each name."""

    _VERSION = 45  # the first with ZIP64
    _EPOCH = 0x21  # 1 January 1980, so that equal results give equal files
    _SEE_ZIP64 = 0xFFFFFFFF
    _END = b"PK\5\6" + struct.pack("<4x2H2I2x", 0xFFFF, 0xFFFF, _SEE_ZIP64, _SEE_ZIP64)

    @classmethod
    def wrote(cls, path: Path) -> bool:
        """Return whether the file ends as this writer's do. NumPy's have true counts there."""
        with path.open("rb") as file:
            file.seek(-len(cls._END), os.SEEK_END)
            return file.read() == cls._END

    def _write(self, name: str, view: View, data: memoryview) -> None:
        # The names are numpy.savez's. A model chooses its outputs', which must not become paths.
        entry = f"{quote(name, safe='')}_{self._series[name]['rows']}.npy".encode()
        header = _npy_header(view.shape, view.dtype)
        size, checksum = len(header) + data.nbytes, zlib.crc32(data, zlib.crc32(header))
        file, directory = self._spools[self._path], self._spools[self._aside("directory")]
        sizes = self._SEE_ZIP64, self._SEE_ZIP64
        facts = struct.pack("<H6xH3IH", self._VERSION, self._EPOCH, checksum, *sizes, len(entry))

        extra = struct.pack("<2H3Q", 1, 24, size, size, file.tell())
        place = struct.pack("<H10xI", len(extra), self._SEE_ZIP64)
        made_by = struct.pack("<H", self._VERSION)
        directory.write(b"PK\1\2" + made_by + facts + place + entry + extra)

        extra = struct.pack("<2H2Q", 1, 16, size, size)
        file.write(b"PK\3\4" + facts + struct.pack("<H", len(extra)) + entry + extra + header)
        file.write(data)

    def _write_end(self) -> None:
        file = self._spools[self._path]
        start = file.tell()
        self._spools.append_to(self._path, self._aside("directory"))
        end, count = file.tell(), sum(series["rows"] for series in self._series.values())
        versions = self._VERSION, self._VERSION
        record = struct.pack("<2H8x4Q", *versions, count, count, end - start, start)
        file.write(b"PK\6\6" + struct.pack("<Q", len(record)) + record)
        file.write(b"PK\6\7" + struct.pack("<4xQI", end, 1))
        file.write(self._END)


class Safetensors(Writer):
    """A tensor for each name. The first is written in place, and the others are moved behind it."""

    _MAX_ROWS = 1 << 64
    _ALIGNMENT = 64
    _MAX_HEADER_BYTES = 1 << 24

    @classmethod
    def wrote(cls, path: Path) -> bool:
        """Return whether the file's header is, to the byte, what this writer gives its tensors."""
        with path.open("rb") as file:
            start = file.read(8)
            header = file.read(min(int.from_bytes(start, "little"), cls._MAX_HEADER_BYTES))
        dtypes = {cls._code(dtype): dtype for dtype in ITEMSIZE}
        series = {}
        for name, tensor in json.loads(header).items():
            rows, *shape = tensor["shape"]
            series[name] = Series(rows=rows, shape=shape, dtype=dtypes[tensor["dtype"]])
        return start + header == cls(ResumableFiles(path.parent), path.name, series)._header()

    @staticmethod
    def _code(dtype: str) -> str:
        return dtype.replace("uint", "u").replace("int", "i").replace("float", "f").upper()

    def _names(self) -> list[str]:
        """The widest types come first, which keeps every tensor aligned."""
        return sorted(self._series, key=lambda name: -ITEMSIZE[self._series[name]["dtype"]])

    def _header(self) -> bytes:
        longest = len(self._description(self._MAX_ROWS))
        length = longest + -(longest + 8) % self._ALIGNMENT
        rows = next(iter(self._series.values()))["rows"]
        return struct.pack("<Q", length) + self._description(rows).ljust(length)

    def _description(self, rows: int) -> bytes:
        tensors, start = {}, 0
        for name in self._names():
            shape, dtype = [rows, *self._series[name]["shape"]], self._series[name]["dtype"]
            end = start + math.prod(shape) * ITEMSIZE[dtype]
            code = self._code(dtype)
            tensors[name] = {"dtype": code, "shape": shape, "data_offsets": [start, end]}
            start = end
        return json.dumps(tensors).encode()

    def _write(self, name: str, view: View, data: memoryview) -> None:
        place = self._names().index(name)
        self._spools[self._aside(place) if place else self._path].write(data)

    def _write_end(self) -> None:
        for place in range(1, len(self._series)):
            self._spools.append_to(self._path, self._aside(place))


WRITERS: dict[str, type[Writer]] = {"npy": Npy, "npz": Npz, "safetensors": Safetensors}
