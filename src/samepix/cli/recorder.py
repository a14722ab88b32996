"""Writes a run's rows and its manifest, and saves how far it has come."""

import json
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple, TypedDict

from samepix.cli.batching import Input, Position
from samepix.cli.journal import Journal
from samepix.cli.resumable_files import ResumableFiles
from samepix.cli.target import Destination
from samepix.cli.writers import WRITERS, Series, Writer
from samepix.core.views import View
from samepix.tensor import Batch, result_view

RESULT = "arr"  # the name of a pipeline's rows, as numpy.savez would give it
_MANIFEST_VERSION = 1
_SHARD_BYTES = 1 << 30
_SECONDS_BETWEEN_CHECKPOINTS = 1.0


class Computed(NamedTuple):
    """A chunk's inputs, the pipeline's result for those that have one, and what is written."""

    inputs: Sequence[Input]
    result: Batch | None = None
    written: Mapping[str, Batch] = {}


class RowShape(TypedDict):
    """The first of some rows, and whether all are like it."""

    origin: str
    shape: list[int]
    dtype: str
    alike: bool


def tally(kinds: dict[str, RowShape], name: str, new: RowShape, target: Destination) -> None:
    """Count in a row, and refuse it if the target cannot hold it."""
    first = kinds.setdefault(name, new)
    target.needs_type(new["dtype"])
    if (first["shape"], first["dtype"]) != (new["shape"], new["dtype"]):
        first["alike"] = False
        both = [f"{k['origin']} gives {tuple(k['shape'])} {k['dtype']}" for k in (first, new)]
        target.needs_one_shape(" and ".join(both))


def kind_of(origin: object, shape: Sequence[int], dtype: str) -> RowShape:
    return RowShape(origin=str(origin), shape=list(shape), dtype=dtype, alike=True)


@dataclass
class State:
    """All that a checkpoint holds."""

    position: Sequence[int] = field(default_factory=Position)
    rows: int = 0
    failures: int = 0
    results: dict[str, RowShape] = field(default_factory=dict)  # of the pipeline
    written: dict[str, RowShape] = field(default_factory=dict)
    shard: int = 0
    shard_rows: int = 0
    shard_bytes: int = 0
    series: dict[str, Series] = field(default_factory=dict)  # of the open file
    lengths: dict[str, int] = field(default_factory=dict)
    finished: bool = False

    def described(self, kind: RowShape) -> dict[str, Any]:
        shape = (self.rows, *kind["shape"]) if kind["alike"] else None
        return {"shape": shape, "dtype": kind["dtype"]}


class Recorder:
    def __init__(self, target: Destination, journal: Journal, state: State) -> None:
        self._target, self._journal, self._state = target, journal, state
        self._spools = ResumableFiles(journal.drafts)
        self._saved_at = time.monotonic()
        self._between_chunks = True
        if not state.finished:
            if not self._spools.restore(state.lengths):
                raise journal.damaged()
            for name in ("rows", "errors", "shards", target.manifest_draft):
                self._spools.close(name)

    def add(self, chunk: Computed) -> None:
        self._between_chunks = False
        state = self._state
        for item in chunk.inputs:
            if item.error is not None:
                self._note("errors", input=item.path, frame=item.frame, error=item.error)
                state.failures += 1
        if chunk.result is not None:
            sound = [item for item in chunk.inputs if item.error is None]
            for index, origin in enumerate(chunk.result.source_index.tolist()):
                row = {name: result_view(batch[index]) for name, batch in chunk.written.items()}
                self._add_row(sound[origin], result_view(chunk.result[index]), row)
        state.position = chunk.inputs[-1].after
        self._between_chunks = True
        if time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_CHECKPOINTS:
            self.checkpoint()

    def _add_row(self, item: Input, result: View, row: Mapping[str, View]) -> None:
        state, target = self._state, self._target
        tally(state.results, RESULT, kind_of(item, result.shape, result.dtype), Destination(None))
        for name, view in row.items():
            tally(state.written, name, kind_of(item, view.shape, view.dtype), target)
        place = {}
        if target.is_folder:
            nbytes = sum(view.nbytes for view in row.values())
            is_full = state.shard_bytes + nbytes > _SHARD_BYTES and target.shard_rows is None
            if state.shard_rows and (is_full or state.shard_rows == target.shard_rows):
                self._close_file()
            place = {"shard": state.shard, "index": state.shard_rows}
            state.shard_rows += 1
            state.shard_bytes += nbytes
        if target.format is not None:
            self._writer(target.format).append(row)
        origin = {"input": item.path, "frame": item.frame, "time": item.time}
        self._note(
            "rows", row=state.rows, **origin, shape=result.shape, dtype=result.dtype, **place
        )
        state.rows += 1

    def _writer(self, format: str) -> Writer:
        draft = self._target.draft(self._state.shard)
        return WRITERS[format](self._spools, draft, self._state.series)

    def _close_file(self) -> None:
        state, target = self._state, self._target
        if target.format is not None:
            self._writer(target.format).finish()
        if target.is_folder:
            name = target.draft(state.shard).rpartition("/")[2]
            self._note("shards", file=name, rows=state.shard_rows)
        state.shard, state.shard_rows, state.shard_bytes, state.series = state.shard + 1, 0, 0, {}

    def _note(self, spool: str, /, **facts: object) -> None:
        """Add an object to one of the manifest's lists."""
        file = self._spools[spool]
        file.write(f"{',' if file.tell() else ''}\n    {json.dumps(facts)}".encode())

    def checkpoint(self) -> None:
        """Save the state, unless a chunk is half written or nothing could resume."""
        state = self._state
        if not self._between_chunks:
            return
        if self._target.path is not None and state.rows:
            state.lengths = self._spools.lengths()
            self._journal.save(vars(state))
        self._spools.remove_spent()
        self._saved_at = time.monotonic()

    def finish(self, facts: Mapping[str, Any]) -> None:
        if not self._state.finished:
            self._between_chunks = False
            self._close_file()
            for name in ("rows", "errors", "shards"):
                self._spools.close(name)
            if self._target.manifest is not None:
                self.write_manifest(self._spools[self._target.manifest_draft], facts)
                self._spools.close(self._target.manifest_draft)
            self._state.finished = self._between_chunks = True
            self.checkpoint()

    def write_manifest(self, file: BinaryIO, facts: Mapping[str, Any]) -> None:
        """One JSON object, with a line for each fact and for each item of the long lists."""
        head = {"samepix_manifest": _MANIFEST_VERSION, **facts}
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in head.items()]
        file.write(("{\n" + ",\n".join(lines)).encode())
        for name in ["shards"] * self._target.is_folder + ["errors", "rows"]:
            file.write(f',\n  "{name}": ['.encode())
            with (self._spools.folder / name).open("rb") as items:
                shutil.copyfileobj(items, file)
            file.write(b"\n  ]")
        file.write(b"\n}\n")

    def close(self) -> None:
        self._spools.abandon()
