"""Runs the job of ``samepix run``: lists the inputs, computes their rows and writes them."""

import sys
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from samepix.cli.inputs.items import Input, Position, iter_inputs
from samepix.cli.inputs.listing import ListedFile, list_files, warn_about_pages
from samepix.cli.outputs.overwrite_guard import ReadPath, check_outputs
from samepix.cli.run import preflight
from samepix.cli.run.destination import Destination
from samepix.cli.run.fingerprint import Fingerprint
from samepix.cli.run.journal import Journal, open_journal
from samepix.cli.run.progress import Progress
from samepix.cli.run.recorder import RESULT, Computed, Recorder, RowShape, State, track_shape
from samepix.cli.terminal import STANDARD_OUTPUT, UsageError, log, writing
from samepix.core.limits import LIMITS
from samepix.core.views import HOST
from samepix.errors import InputError
from samepix.image import Image
from samepix.pipeline import Pipeline
from samepix.pipeline.chunks import Chunk, read_chunks
from samepix.pipeline.loading import Loaded, Loader
from samepix.pipeline.saved import to_document
from samepix.tensor import Batch

if TYPE_CHECKING:
    from samepix.cli.run.model import ModelRunner

_MAX_IMAGES = 256
_MAX_IMAGES_FOR_MODEL = 16  # a model's activations take far more memory than its input
# This does not scale with the thread count, because the last bits of a model's outputs may depend
# on the chunk size, and a job may resume on another machine.
_MAX_CHUNK_BYTES = 64 << 20


@dataclass(frozen=True)
class RunJob:
    pipe: Pipeline
    arguments: Sequence[str]
    device: str
    destination: Destination
    model: "ModelRunner | None"
    read_paths: Iterable[ReadPath]  # what it reads besides the images
    video_options: Mapping[str, Any]  # for `read_video`

    def run(self, resume: bool, as_json: bool) -> State:
        """Run the job, and return its final state. If there are no rows, nothing is written."""
        fingerprint = Fingerprint(
            self.pipe, self.device, self.destination, self.model, self.video_options
        )
        with open_journal(self.destination, fingerprint) as journal:
            with Progress() as progress:
                journal.save_entries(progress.track("listing", self._entries(), None))
                state = State(**journal.load_state()) if resume and journal.can_resume else None
                outputs = self.destination.outputs(publishing=state is not None and state.finished)
                images = (entry.path for entry in journal.entries())
                check_outputs(outputs, chain(self.read_paths, images))
                pipe = self._preflight(journal, progress)
                if state is None:
                    if journal.can_resume:
                        log("starting again, and discarding the unfinished work of an earlier run")
                    journal.start()
                    state = State()
                else:
                    log(f"resuming after {state.rows:,} rows")
                with closing(Recorder(self.destination, journal, state)) as recorder:
                    if not state.finished:
                        self._process(pipe, journal, recorder, state, progress)
                    if not state.rows:
                        return state
                    recorder.finish(self._manifest_header(state))
            self.destination.publish(journal.drafts)
            journal.delete_checkpoint()
            if as_json:
                names = {"output": self.destination.name, "manifest": self.destination.manifest}
                with writing(STANDARD_OUTPUT):
                    recorder.write_manifest(sys.stdout.buffer, names | self._manifest_header(state))
                    sys.stdout.buffer.flush()
        return state

    def _entries(self) -> Iterator[ListedFile]:
        for entry in warn_about_pages(list_files(self.arguments)):
            if entry.error is not None:
                log(f"error: {entry.error}")
            yield entry

    def _preflight(self, journal: Journal, progress: Progress) -> Pipeline:
        """Return the pipeline for the whole run, and raise any error that the headers reveal."""
        entries = progress.track("measuring", journal.entries(), journal.count)
        pipe = preflight.with_fixed_padding(self.pipe, entries, self.video_options)
        if self.model is None and self.destination.format in (None, "npz"):
            return pipe
        shapes: dict[str, RowShape] = {}
        entries = progress.track("checking", journal.entries(), journal.count)
        for origin, spec in preflight.result_specs(pipe, entries, self.video_options):
            if self.model is None:
                track_shape(shapes, RESULT, origin, spec, self.destination)
            else:
                self.model.check(origin, spec)
        if self.model is not None:
            self.model.loaded.set_pipelines(pipe)
        return pipe

    def _process(
        self, pipe: Pipeline, journal: Journal, recorder: Recorder, state: State, progress: Progress
    ) -> None:
        """Compute each chunk, while other threads decode the next and write the previous one."""
        start = Position(*state.position)
        items = iter_inputs(pipe, journal.entries(), start, self.video_options)
        progress.begin("running", journal.count, start.entries)
        written: Future[None] | None = None
        try:
            with (
                ThreadPoolExecutor(1, "samepix-writer") as writer,
                closing(self._chunks(pipe, items)) as chunks,
            ):
                for chunk in chunks:
                    computed = self._compute(pipe, chunk)
                    if written is not None:
                        written.result()
                        progress.show(state.position[0], f"{state.rows:,} rows")
                    written = writer.submit(recorder.add, computed)
                if written is not None:
                    written.result()
        except UsageError:  # resuming would raise it again
            recorder.close()  # which may still be saving a checkpoint
            journal.delete_checkpoint()
            raise
        except BaseException:
            with suppress(OSError):
                recorder.checkpoint()
            raise

    def _chunks(
        self, pipe: Pipeline, items: Iterable[Input]
    ) -> Generator[Chunk[Input], None, None]:
        """Return the chunks. They are the same whether or not the job is interrupted."""
        size = min(_MAX_IMAGES if self.model is None else _MAX_IMAGES_FOR_MODEL, LIMITS.batch)
        return read_chunks(
            Loader(pipe, self.device),
            map(_key_and_source, items),
            is_full=lambda chunk: len(chunk.keys) == size,
            read_ahead=size,
            max_bytes=min(_MAX_CHUNK_BYTES, LIMITS.output_bytes),
            size_of=lambda loaded: loaded.pixel_bytes + loaded.result_bytes,
            flush_on_error=False,
        )

    def _compute(self, pipe: Pipeline, chunk: Chunk[Input]) -> Computed:
        results, rejected = chunk.run_accepted(partial(self._results, pipe))
        errors = {item: item.error or str(error) for item, error in chunk.errors.items()}
        errors |= {item: f"{item}: {error}" for item, error in rejected.items()}
        inputs = [item._replace(error=errors.get(item)) for item in chunk.keys]
        for item in inputs:
            if item.error is not None and not item.reported:
                log(f"error: {item.error}")
        return Computed(inputs) if results is None else Computed(inputs, *results)

    def _results(self, pipe: Pipeline, images: list[Image]) -> tuple[Batch, dict[str, Batch]]:
        """Return the pipeline's result, and the arrays to write, on the host."""
        if self.model is None:
            result = pipe(images, device=self.device)
            return result, {RESULT: result.to(HOST)}
        outputs = self.model.loaded(images)
        (result,) = outputs.inputs.values()
        return result, {name: batch.to(HOST) for name, batch in outputs.items()}

    def _manifest_header(self, state: State) -> dict[str, Any]:
        result = state.results[RESULT]
        header = {
            "pipeline": to_document(self.pipe),
            "device": self.device,
            **(state.describe(result) if result["alike"] else {"shape": None, "dtype": None}),
        }
        if self.model is not None:
            header["outputs"] = {name: state.describe(row) for name, row in state.written.items()}
        return header


def _key_and_source(item: Input) -> tuple[Input, object]:
    """Return the input without its pixels, and what to load for it."""
    source = item.source if item.error is None else Loaded(error=InputError(item.error))
    return item._replace(image=None), source
