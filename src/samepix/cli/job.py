"""The work of ``samepix run``, once its arguments are known to be sound."""

import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from samepix.cli import batching, journal, survey
from samepix.cli.batching import Input, Position
from samepix.cli.identity import Identity
from samepix.cli.journal import Journal
from samepix.cli.listing import ListedFile, listed, noting_pages
from samepix.cli.overwriting import Source, check_outputs
from samepix.cli.progress import Progress
from samepix.cli.recorder import RESULT, Computed, Recorder, RowShape, State, kind_of, tally
from samepix.cli.target import STANDARD_OUTPUT, Destination, writing
from samepix.cli.terminal import WrongCall, say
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
    from samepix.cli.inference import Inference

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
    target: Destination
    inference: "Inference | None"
    sources: Iterable[Source]  # what it reads besides the images

    def run(self, resume: bool, as_json: bool) -> State:
        """With no rows at all, nothing is written."""
        identity = Identity(self.pipe, self.device, self.target, self.inference)
        with journal.opened(self.target, identity) as book:
            with Progress() as progress:
                book.list(progress.counting("listing", self._entries(), None))
                state = State(**book.resumed()) if resume and book.can_resume else None
                outputs = self.target.outputs(publishing=state is not None and state.finished)
                images = (entry.path for entry in book.entries())
                check_outputs(outputs, chain(self.sources, images))
                pipe = self._surveyed(book, progress)
                if state is None:
                    if book.can_resume:
                        say("starting again, and dropping the unfinished work of an earlier run")
                    book.start()
                    state = State()
                else:
                    say(f"resuming after {state.rows:,} rows")
                with closing(Recorder(self.target, book, state)) as recorder:
                    if not state.finished:
                        self._process(pipe, book, recorder, state, progress)
                    if not state.rows:
                        return state
                    recorder.finish(self._facts(state))
            self.target.publish(book.drafts)
            book.forget()
            if as_json:
                names = {"output": self.target.name, "manifest": self.target.manifest}
                with writing(STANDARD_OUTPUT):
                    recorder.write_manifest(sys.stdout.buffer, names | self._facts(state))
                    sys.stdout.buffer.flush()
        return state

    def _entries(self) -> Iterator[ListedFile]:
        for entry in noting_pages(listed(self.arguments)):
            if entry.error is not None:
                say(f"error: {entry.error}")
            yield entry

    def _surveyed(self, book: Journal, progress: Progress) -> Pipeline:
        """The pipeline for the whole run. What headers show to be wrong is said before the work."""
        entries = progress.counting("measuring", book.entries(), book.count)
        pipe = survey.padded_for_all(self.pipe, entries)
        if self.inference is None and self.target.format in (None, "npz"):
            return pipe
        kinds: dict[str, RowShape] = {}
        entries = progress.counting("checking", book.entries(), book.count)
        for origin, spec in survey.kinds_of_result(pipe, entries):
            if self.inference is None:
                tally(kinds, RESULT, kind_of(origin, spec.shape, spec.dtype), self.target)
            else:
                self.inference.check(origin, spec)
        if self.inference is not None:
            self.inference.follow(pipe)
        return pipe

    def _process(
        self, pipe: Pipeline, book: Journal, recorder: Recorder, state: State, progress: Progress
    ) -> None:
        """Other threads decode the next chunk and write the last, while this one computes."""
        start = Position(*state.position)
        items = batching.unread(pipe, book.entries(), start)
        progress.begin("running", book.count, start.entries)
        written: Future[None] | None = None
        try:
            with (
                ThreadPoolExecutor(1, "samepix-writer") as writer,
                closing(self._chunks(pipe, items)) as chunks,
            ):
                for chunk in chunks:
                    computed = self._computed(pipe, chunk)
                    if written is not None:
                        written.result()
                        progress.show(state.position[0], f"{state.rows:,} rows")
                    written = writer.submit(recorder.add, computed)
                if written is not None:
                    written.result()
        except WrongCall:  # it would come again
            book.forget()
            raise
        except BaseException:
            with suppress(OSError):
                recorder.checkpoint()
            raise

    def _chunks(
        self, pipe: Pipeline, items: Iterable[Input]
    ) -> Generator[Chunk[Input], None, None]:
        """Return the chunks. They are the same whether or not the job is interrupted."""
        size = min(_MAX_IMAGES if self.inference is None else _MAX_IMAGES_FOR_MODEL, LIMITS.batch)
        return read_chunks(
            Loader(pipe),
            map(_key_and_source, items),
            is_full=lambda chunk: len(chunk.keys) == size,
            read_ahead=size,
            max_bytes=min(_MAX_CHUNK_BYTES, LIMITS.output_bytes),
            size_of=lambda loaded: loaded.pixel_bytes + loaded.result_bytes,
            flush_on_error=False,
        )

    def _computed(self, pipe: Pipeline, chunk: Chunk[Input]) -> Computed:
        results, rejected = chunk.run_accepted(partial(self._results, pipe))
        errors = {item: item.error or str(error) for item, error in chunk.errors.items()}
        errors |= {item: f"{item}: {error}" for item, error in rejected.items()}
        inputs = [item._replace(error=errors.get(item)) for item in chunk.keys]
        for item in inputs:
            if item.error is not None and not item.reported:
                say(f"error: {item.error}")
        return Computed(inputs) if results is None else Computed(inputs, *results)

    def _results(self, pipe: Pipeline, images: list[Image]) -> tuple[Batch, dict[str, Batch]]:
        """The pipeline's, and on the host all that is to be written."""
        if self.inference is None:
            result = pipe(images, device=self.device)
            return result, {RESULT: result.to(HOST)}
        outputs = self.inference.run(images)
        (result,) = outputs.inputs.values()
        return result, {name: batch.to(HOST) for name, batch in outputs.items()}

    def _facts(self, state: State) -> dict[str, Any]:
        """The head of the manifest."""
        result = state.results[RESULT]
        facts = {
            "pipeline": to_document(self.pipe),
            "device": self.device,
            **(state.described(result) if result["alike"] else {"shape": None, "dtype": None}),
        }
        if self.inference is not None:
            facts["outputs"] = {name: state.described(kind) for name, kind in state.written.items()}
        return facts


def _key_and_source(item: Input) -> tuple[Input, object]:
    """Return the input without its pixels, and what to load for it."""
    source = item.source if item.error is None else Loaded(error=InputError(item.error))
    return item._replace(image=None), source
