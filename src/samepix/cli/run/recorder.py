"""Writes a run's rows and its manifest, and saves checkpoints."""

import json
import shutil
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple, TypedDict

from samepix.cli.inputs.items import Input, Position
from samepix.cli.outputs.array_writers import WRITERS, ArrayInfo, Writer
from samepix.cli.outputs.resumable_files import ResumableFiles, Snapshot
from samepix.cli.run.destination import Destination
from samepix.cli.run.journal import Journal
from samepix.core.spec import ImageSpec
from samepix.core.views import View
from samepix.tensor import Batch, result_view

RESULT = "arr"  # the name of a pipeline's rows, as numpy.savez would give it
_MANIFEST_VERSION = 1
_LISTS = ("shards", "errors", "rows")  # of the manifest; each is collected in its own file
_SHARD_BYTES = 1 << 30
_SECONDS_BETWEEN_CHECKPOINTS = 1.0


class Computed(NamedTuple):
    """A chunk's inputs, the pipeline's result for the valid ones, and the arrays to write."""

    inputs: Sequence[Input]
    result: Batch | None = None
    written: Mapping[str, Batch] = {}


class RowShape(TypedDict):
    """The input, shape and type of an array's first row, and whether all its rows match that."""

    origin: str
    shape: list[int]
    dtype: str
    alike: bool


def track_shape(
    shapes: dict[str, RowShape], name: str, origin: object, row: View | ImageSpec, to: Destination
) -> None:
    """Compare a row with the first of its name, and raise if the destination cannot hold it."""
    new = RowShape(origin=str(origin), shape=list(row.shape), dtype=row.dtype, alike=True)
    first = shapes.setdefault(name, new)
    to.check_dtype(new["dtype"])
    if (first["shape"], first["dtype"]) != (new["shape"], new["dtype"]):
        first["alike"] = False
        both = [f"{k['origin']} gives {tuple(k['shape'])} {k['dtype']}" for k in (first, new)]
        to.check_mixed_shapes(" and ".join(both))


@dataclass
class State:
    """The progress of a run. The field names are keys in the checkpoint file."""

    position: Sequence[int] = field(default_factory=Position)
    rows: int = 0
    failures: int = 0
    results: dict[str, RowShape] = field(default_factory=dict)  # the pipeline's result
    written: dict[str, RowShape] = field(default_factory=dict)
    shard: int = 0
    shard_rows: int = 0
    shard_bytes: int = 0
    series: dict[str, ArrayInfo] = field(default_factory=dict)  # the arrays of the open file
    lengths: dict[str, int] = field(default_factory=dict)
    finished: bool = False

    def describe(self, row: RowShape) -> dict[str, Any]:
        shape = (self.rows, *row["shape"]) if row["alike"] else None
        return {"shape": shape, "dtype": row["dtype"]}


class Recorder:
    def __init__(self, destination: Destination, journal: Journal, state: State) -> None:
        self._destination, self._journal, self._state = destination, journal, state
        self._files = ResumableFiles(journal.drafts)
        self._saved_at = time.monotonic()
        self._saver = ThreadPoolExecutor(1, "samepix-checkpoint")
        self._saving: Future[None] | None = None
        self._between_chunks = True
        if not state.finished:
            if not self._files.restore(state.lengths):
                raise journal.damaged_error()
            for name in (*_LISTS, destination.manifest_draft):
                self._files.close(name)

    def add(self, chunk: Computed) -> None:
        self._between_chunks = False
        state = self._state
        for item in chunk.inputs:
            if item.error is not None:
                self._add_to_manifest("errors", input=item.path, frame=item.frame, error=item.error)
                state.failures += 1
        if chunk.result is not None:
            valid = [item for item in chunk.inputs if item.error is None]
            for index, origin in enumerate(chunk.result.source_index.tolist()):
                row = {name: result_view(batch[index]) for name, batch in chunk.written.items()}
                self._add_row(valid[origin], result_view(chunk.result[index]), row)
        state.position = chunk.inputs[-1].after
        self._between_chunks = True
        if time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_CHECKPOINTS:
            self._start_checkpoint()

    def _add_row(self, item: Input, result: View, row: Mapping[str, View]) -> None:
        state, destination = self._state, self._destination
        track_shape(state.results, RESULT, item, result, Destination(None))
        for name, view in row.items():
            track_shape(state.written, name, item, view, destination)
        location = {}
        if destination.is_folder:
            nbytes = sum(view.nbytes for view in row.values())
            is_full = state.shard_bytes + nbytes > _SHARD_BYTES and destination.shard_rows is None
            if state.shard_rows and (is_full or state.shard_rows == destination.shard_rows):
                self._close_file()
            location = {"shard": state.shard, "index": state.shard_rows}
            state.shard_rows += 1
            state.shard_bytes += nbytes
        if destination.format is not None:
            self._writer(destination.format).append(row)
        origin = {"input": item.path, "frame": item.frame, "time": item.time}
        self._add_to_manifest(
            "rows", row=state.rows, **origin, shape=result.shape, dtype=result.dtype, **location
        )
        state.rows += 1

    def _writer(self, format: str) -> Writer:
        draft = self._destination.draft(self._state.shard)
        return WRITERS[format](self._files, draft, self._state.series)

    def _close_file(self) -> None:
        state, destination = self._state, self._destination
        if destination.format is not None:
            self._writer(destination.format).finish()
        if destination.is_folder:
            name = destination.draft(state.shard).rpartition("/")[2]
            self._add_to_manifest("shards", file=name, rows=state.shard_rows)
        state.shard += 1
        state.shard_rows, state.shard_bytes, state.series = 0, 0, {}

    def _add_to_manifest(self, name: str, /, **fields: object) -> None:
        """Add an object to one of the manifest's lists."""
        file = self._files[name]
        file.write(f"{',' if file.tell() else ''}\n    {json.dumps(fields)}".encode())

    def checkpoint(self) -> None:
        """Save the state, unless a chunk is half written or the run cannot be resumed."""
        if self._between_chunks:
            self._start_checkpoint()
        self._await_checkpoint()

    def _start_checkpoint(self) -> None:
        """Save the state on another thread, so that more rows are written while the disk works."""
        self._await_checkpoint()
        files = self._files.snapshot()
        state = replace(deepcopy(self._state), lengths=files.lengths)
        self._saving = self._saver.submit(self._save, state, files)
        self._saved_at = time.monotonic()

    def _await_checkpoint(self) -> None:
        """Raise again each time if it failed, because a second fsync would not report the loss."""
        if self._saving is not None:
            self._saving.result()

    def _save(self, state: State, files: Snapshot) -> None:
        if self._destination.path is not None and state.rows:
            files.sync()
            self._journal.save(vars(state))
        files.remove_obsolete()

    def finish(self, header: Mapping[str, Any]) -> None:
        if not self._state.finished:
            self._between_chunks = False
            self._close_file()
            for name in _LISTS:
                self._files.close(name)
            if self._destination.manifest is not None:
                self.write_manifest(self._files[self._destination.manifest_draft], header)
                self._files.close(self._destination.manifest_draft)
            self._state.finished = self._between_chunks = True
            self.checkpoint()

    def write_manifest(self, file: BinaryIO, header: Mapping[str, Any]) -> None:
        """Write one JSON object, with a line for each field and for each item of the lists."""
        fields = {"samepix_manifest": _MANIFEST_VERSION, **header}
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items()]
        file.write(("{\n" + ",\n".join(lines)).encode())
        for name in _LISTS:
            if name == "shards" and not self._destination.is_folder:
                continue
            file.write(f',\n  "{name}": ['.encode())
            with (self._files.folder / name).open("rb") as items:
                shutil.copyfileobj(items, file)
            file.write(b"\n  ]")
        file.write(b"\n}\n")

    def close(self) -> None:
        self._saver.shutdown()
        self._files.abandon()
