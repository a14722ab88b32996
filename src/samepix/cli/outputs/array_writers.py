"""Writes array files one row at a time.

NumPy, `zipfile` and safetensors need all the rows, or an index of them, in memory, and cannot
continue a truncated file. The only state of these writers is their files and a few counts.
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

from samepix.cli.outputs.resumable_files import ResumableFiles
from samepix.core.dtypes import ITEMSIZE, STORAGE
from samepix.core.geometry import round_up
from samepix.core.views import View


class ArrayInfo(TypedDict):
    """The number of rows under one name in a file, and the shape and type of the first row."""

    rows: int
    shape: list[int]
    dtype: str


class Writer:
    """Writes one file. Between two rows, it can be recreated from ``arrays`` and ``files``."""

    def __init__(self, files: ResumableFiles, path: str, arrays: dict[str, ArrayInfo]) -> None:
        self._files, self._path, self._arrays = files, path, arrays

    def append(self, row: Mapping[str, View]) -> None:
        """Append one row, which has a host array for each name."""
        if not self._arrays:
            for name, view in row.items():
                self._arrays[name] = ArrayInfo(rows=0, shape=list(view.shape), dtype=view.dtype)
            self._files[self._path].write(self.header())
        for name, view in row.items():
            self._write(name, view, np.ascontiguousarray(view.as_array()).data)
            self._arrays[name]["rows"] += 1

    def finish(self) -> None:
        self._write_end()
        file = self._files[self._path]
        file.seek(0)
        file.write(self.header())
        self._files.close(self._path)

    def header(self) -> bytes:
        """Return the file's header. Its length does not depend on the number of rows."""
        return b""

    def _write(self, name: str, view: View, data: memoryview) -> None:
        self._files[self._path].write(data)

    def _write_end(self) -> None:
        pass

    def _trailer(self, purpose: object) -> str:
        """Return the name of a temporary file for data that is appended after all the rows."""
        return f"aside/{self._path.rpartition('/')[2]}.{purpose}"


def _npy_header(shape: tuple[int, ...], dtype: str) -> bytes:
    """Return a .npy header. NumPy pads it so that the first axis can grow in place."""
    header = io.BytesIO()
    fields = {"descr": STORAGE[dtype].str, "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(header, fields)
    return header.getvalue()


class Npy(Writer):
    def header(self) -> bytes:
        (array,) = self._arrays.values()
        return _npy_header((array["rows"], *array["shape"]), array["dtype"])


class Npz(Writer):
    """An uncompressed ZIP64 archive, with an entry for each row of each name."""

    _VERSION = 45  # the first with ZIP64
    _EPOCH = 0x21  # 1 January 1980, so that equal results give equal files
    _SEE_ZIP64 = 0xFFFFFFFF
    _END = b"PK\5\6" + struct.pack("<4x2H2I2x", 0xFFFF, 0xFFFF, _SEE_ZIP64, _SEE_ZIP64)

    @classmethod
    def wrote(cls, path: Path) -> bool:
        """Return whether the file has this writer's end record. NumPy's has real counts in it."""
        with path.open("rb") as file:
            file.seek(-len(cls._END), os.SEEK_END)
            return file.read() == cls._END

    def _write(self, name: str, view: View, data: memoryview) -> None:
        # Entries are named as by numpy.savez. A model's output names must not become paths.
        entry = f"{quote(name, safe='')}_{self._arrays[name]['rows']}.npy".encode()
        header = _npy_header(view.shape, view.dtype)
        size, checksum = len(header) + data.nbytes, zlib.crc32(data, zlib.crc32(header))
        file, directory = self._files[self._path], self._files[self._trailer("directory")]
        sizes = self._SEE_ZIP64, self._SEE_ZIP64
        fields = struct.pack("<H6xH3IH", self._VERSION, self._EPOCH, checksum, *sizes, len(entry))

        extra = struct.pack("<2H3Q", 1, 24, size, size, file.tell())
        offset = struct.pack("<H10xI", len(extra), self._SEE_ZIP64)
        made_by = struct.pack("<H", self._VERSION)
        directory.write(b"PK\1\2" + made_by + fields + offset + entry + extra)

        extra = struct.pack("<2H2Q", 1, 16, size, size)
        file.write(b"PK\3\4" + fields + struct.pack("<H", len(extra)) + entry + extra + header)
        file.write(data)

    def _write_end(self) -> None:
        file = self._files[self._path]
        start = file.tell()
        self._files.append_to(self._path, self._trailer("directory"))
        end, count = file.tell(), sum(array["rows"] for array in self._arrays.values())
        versions = self._VERSION, self._VERSION
        record = struct.pack("<2H8x4Q", *versions, count, count, end - start, start)
        file.write(b"PK\6\6" + struct.pack("<Q", len(record)) + record)
        file.write(b"PK\6\7" + struct.pack("<4xQI", end, 1))
        file.write(self._END)


class Safetensors(Writer):
    """Writes a tensor for each name: the first in place, and the others appended at the end."""

    _MAX_ROWS = 1 << 64
    _ALIGNMENT = 64
    _MAX_HEADER_BYTES = 1 << 24

    @classmethod
    def wrote(cls, path: Path) -> bool:
        """Return whether the file's header is exactly what this writer would produce."""
        with path.open("rb") as file:
            start = file.read(8)
            header = file.read(min(int.from_bytes(start, "little"), cls._MAX_HEADER_BYTES))
        dtypes = {cls._code(dtype): dtype for dtype in ITEMSIZE}
        arrays = {}
        for name, tensor in json.loads(header).items():
            rows, *shape = tensor["shape"]
            arrays[name] = ArrayInfo(rows=rows, shape=shape, dtype=dtypes[tensor["dtype"]])
        return start + header == cls(ResumableFiles(path.parent), path.name, arrays).header()

    @staticmethod
    def _code(dtype: str) -> str:
        return dtype.replace("uint", "u").replace("int", "i").replace("float", "f").upper()

    def _names(self) -> list[str]:
        """Return the tensors' names, widest type first, which keeps every tensor aligned."""
        return sorted(self._arrays, key=lambda name: -ITEMSIZE[self._arrays[name]["dtype"]])

    def header(self) -> bytes:
        longest = len(self._description(self._MAX_ROWS))
        length = round_up(8 + longest, self._ALIGNMENT) - 8
        rows = next(iter(self._arrays.values()))["rows"]
        return struct.pack("<Q", length) + self._description(rows).ljust(length)

    def _description(self, rows: int) -> bytes:
        tensors, start = {}, 0
        for name in self._names():
            shape, dtype = [rows, *self._arrays[name]["shape"]], self._arrays[name]["dtype"]
            end = start + math.prod(shape) * ITEMSIZE[dtype]
            code = self._code(dtype)
            tensors[name] = {"dtype": code, "shape": shape, "data_offsets": [start, end]}
            start = end
        return json.dumps(tensors).encode()

    def _write(self, name: str, view: View, data: memoryview) -> None:
        index = self._names().index(name)
        self._files[self._trailer(index) if index else self._path].write(data)

    def _write_end(self) -> None:
        for index in range(1, len(self._arrays)):
            self._files.append_to(self._path, self._trailer(index))


WRITERS: dict[str, type[Writer]] = {"npy": Npy, "npz": Npz, "safetensors": Safetensors}
