"""Groups a stream of inputs into chunks, each of which is one call of a pipeline or a model.

`Pipeline.batches`, ``samepix run`` and the Ray stage all process their inputs this way.
"""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import Any, Generic, TypeVar

from samepix.errors import InputError, PipelineError, SamepixError
from samepix.image import Image
from samepix.pipeline.loading import Loaded, Loader
from samepix.runtime.prefetch import Reserve, prefetched

Key = TypeVar("Key")
Result = TypeVar("Result")


class Chunk(Generic[Key]):
    """Consecutive inputs, under keys that the caller chooses.

    Attributes:
        keys: The keys of all the inputs, in order.
        loaded: The inputs that are decoded and have not been run yet.
        errors: Why each of the other inputs could not be loaded.
        was_split: Whether the chunk ended early because the next input did not fit in it.
    """

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.loaded: dict[Key, Loaded] = {}
        self.errors: dict[Key, SamepixError] = {}
        self.was_split = False

    def add(self, key: Key, loaded: Loaded) -> None:
        self.keys.append(key)
        if loaded.error is None:
            self.loaded[key] = loaded
        else:
            self.errors[key] = loaded.error

    def images(self, keys: Iterable[Key]) -> list[Image]:
        return [image for key in keys for image in self.loaded[key].images]

    def run_accepted(
        self, run: Callable[[list[Image]], Result]
    ) -> tuple[Result | None, dict[Key, SamepixError]]:
        """Call ``run`` on the loaded inputs that it accepts, and release their pixels.

        Returns:
            The result, or None if no input was accepted, and the error for each rejected input.
        """
        try:
            with suppress(InputError, PipelineError):
                return run(self.images(self.loaded)) if self.loaded else None, {}
            rejected: dict[Key, SamepixError] = {}
            for key in self.loaded:
                try:
                    run(self.images([key]))
                except (InputError, PipelineError) as error:
                    rejected[key] = error._replace(image=None)
            accepted = [key for key in self.loaded if key not in rejected]
            return run(self.images(accepted)) if accepted else None, rejected
        finally:
            self.loaded.clear()


def read_chunks(
    loader: Loader,
    inputs: Iterable[tuple[Key, Any]],
    *,
    is_full: Callable[[Chunk[Key]], bool],
    read_ahead: int,
    max_bytes: int,
    size_of: Callable[[Loaded], int],
    flush_on_error: bool,
) -> Generator[Chunk[Key], None, None]:
    """Decode inputs on other threads, and yield them in chunks. Closing this stops the threads.

    Args:
        loader: Decodes each input.
        inputs: Pairs of a unique key and anything that `Loader.load` takes.
        is_full: Is called after each input is added, and says whether the chunk ends there.
        read_ahead: How many decoded inputs may wait for the next chunk.
        max_bytes: The size limit of a chunk, and also of the inputs that wait. A larger input is
            a chunk by itself. Chunks are not split if the pipeline pads to the largest image.
        size_of: Returns how many bytes an input counts towards ``max_bytes``.
        flush_on_error: Whether an exception from ``inputs`` or from a device is raised only after
            the incomplete chunk before it has been yielded.
    """

    def load(pair: tuple[Key, Any], reserve: Reserve) -> tuple[Key, Loaded]:
        key, item = pair
        return key, loader.load(item, lambda header: reserve(size_of(header)))

    chunk: Chunk[Key] = Chunk()
    nbytes = 0
    with closing(prefetched(load, inputs, read_ahead, max_bytes)) as stream:
        while True:
            try:
                key, loaded = next(stream)
            except StopIteration:
                break
            except Exception:
                if chunk.keys and flush_on_error:
                    yield chunk
                raise
            if chunk.keys and nbytes + size_of(loaded) > max_bytes and not loader.needs_whole_batch:
                chunk.was_split = True
                yield chunk
                chunk, nbytes = Chunk(), 0
            chunk.add(key, loaded)
            nbytes += size_of(loaded)
            del loaded  # so that the pixels are released with the chunk's
            if is_full(chunk):
                yield chunk
                chunk, nbytes = Chunk(), 0
    if chunk.keys:
        yield chunk
