"""A Ray Data stage that runs a pipeline or a model over a data set, on any number of machines."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.core.limits import LIMITS, set_limits
from samepix.devices import canonical_name, get_device
from samepix.errors import DeviceError, InputError, PipelineError, brief, install_hint
from samepix.image import Image
from samepix.models import Model, loaded_model_of
from samepix.ops import Cast
from samepix.pipeline import Pipeline, planner_of
from samepix.pipeline.batches import check_batch_size
from samepix.pipeline.chunks import Chunk
from samepix.pipeline.loading import Loaded, Loader
from samepix.runtime.threads import parallel_map, set_threads
from samepix.tensor import Batch, whole_view

try:
    from ray import cloudpickle, get_runtime_context, is_initialized
    from ray.data import ActorPoolStrategy
except ImportError as error:
    raise DeviceError("samepix.ray needs Ray Data", hint=install_hint("ray")) from error

__all__ = ["apply"]

_PIXELS, _ERROR = "pixel_values", "error"
Block = Mapping[str, Array]


def apply(
    dataset: Any,
    subject: Pipeline | Model | Callable[[], Model],
    *,
    column: str = "bytes",
    device: str | None = None,
    batch_size: int = 64,
    actors: int | tuple[int, int] | None = None,
    **options: Any,
) -> Any:
    """Replace a column of images with a pipeline's or a model's results.

    A pipeline's result is the column ``pixel_values``, and a model's outputs keep their names.
    Every row comes out once. Its ``error`` is empty, or says why that row has no results.

    Args:
        dataset: A ``ray.data.Dataset``. Its other columns pass through.
        subject: A pipeline, a model with one input, or a function that loads the model. Each
            actor builds it once. Use a function if this machine lacks the model's GPU.
        column: The column of images: encoded bytes, paths that every node can read, or arrays.
        device: Where a pipeline runs, or where the function's model does; by default ``cpu``, or
            a model's own. On a GPU, each actor reserves one.
        batch_size: The number of rows in one call.
        actors: The number of actors, or its minimum and maximum. By default Ray decides.
        options: Passed to ``Dataset.map_batches``. Each actor uses ``num_cpus`` threads.

    Examples:
        >>> import ray, samepix.ray
        >>> images = ray.data.from_numpy(np.zeros((3, 300, 400, 3), np.uint8))
        >>> results = samepix.ray.apply(images, sp.load("imagenet"), column="data", actors=1)
        >>> [(row["pixel_values"].shape, row["error"]) for row in results.take(1)]
        [((3, 224, 224), '')]
    """
    check_batch_size(batch_size, "batch_size")
    if isinstance(subject, Pipeline | Model):
        Loader(_pipeline_of(subject))  # raises now if it would fail in every actor
    elif not callable(subject):
        raise InputError(
            "apply takes a Pipeline, a Model or a function that returns a Model, "
            f"not a {type(subject).__name__}"
        )
    if isinstance(subject, Pipeline) and Cast("bfloat16") in subject.ops:
        raise PipelineError(
            "Ray Data has no bfloat16", hint="cast to float16, or cast where it is read"
        )
    device = _device_of(subject, device)
    if actors is not None:
        low, high = actors if isinstance(actors, tuple) else (actors, actors)
        options = {"compute": ActorPoolStrategy(min_size=low, max_size=high)} | options
    return dataset.map_batches(
        _Stage,
        # Pickled, so that a model is loaded only after its actor has set its thread count.
        fn_constructor_args=(cloudpickle.dumps(subject), column, device, dict(vars(LIMITS))),
        batch_size=batch_size,
        batch_format="numpy",
        **{"num_cpus": 1, "num_gpus": int(traits_of(device).is_gpu)} | options,
    )


def _device_of(subject: Any, asked: str | None) -> str:
    own = loaded_model_of(subject).device if isinstance(subject, Model) else None
    device = canonical_name(asked or own or "cpu")
    if own not in (None, device):
        raise DeviceError(
            f"the model is on {own}, and device is {device!r}", hint="make them the same"
        )
    return device


def _pipeline_of(subject: Any) -> Pipeline:
    if isinstance(subject, Pipeline):
        return subject
    if not isinstance(subject, Model):
        raise InputError(f"the function must return a Model, not a {type(subject).__name__}")
    model = loaded_model_of(subject)
    if len(model.pipelines) != 1 or len(model.required) != 1:
        raise InputError("the model must have one input, and a pipeline for it in preprocess=")
    pipe: Pipeline = next(iter(model.pipelines.values()))
    return pipe


def _assigned_threads() -> int:
    """Return a thread for each whole CPU that Ray reserved for this actor, and at least one."""
    resources = get_runtime_context().get_assigned_resources() if is_initialized() else {}
    return max(int(resources.get("CPU", 1)), 1)


class _Stage:
    """The callable that each actor runs on its blocks of rows."""

    def __init__(self, pickled: bytes, column: str, device: str, limits: Mapping[str, int]) -> None:
        set_limits(**limits)
        set_threads(_assigned_threads())
        subject = cloudpickle.loads(pickled)
        self._subject = subject if isinstance(subject, Pipeline | Model) else subject()
        self._pipe = _pipeline_of(self._subject)
        self._column, self._device = column, get_device(_device_of(self._subject, device)).name
        self._loader = Loader(self._pipe, self._device)

    def __call__(self, block: Block) -> Iterator[Block]:
        """Yield the results, and then the failed rows separately, since arrays cannot be null."""
        if self._column not in block:
            raise InputError(
                f"there is no column {brief(self._column)}",
                hint=f"the data has {brief(list(block))}",
            )
        chunk: Chunk[int] = Chunk()
        for row, loaded in enumerate(parallel_map(self._load, list(block[self._column]))):
            chunk.add(row, loaded)
        batches, rejected = chunk.run_accepted(self._run)
        errors = {row: str(error) for row, error in (chunk.errors | rejected).items()}
        if batches is not None:
            results = {name: self._by_image(batch.to("cpu")) for name, batch in batches.items()}
            yield self._rows(block, {row: "" for row in chunk.keys if row not in errors}, results)
        if errors:
            yield self._rows(block, errors, {})

    def _load(self, item: Any) -> Loaded:
        if isinstance(item, np.ndarray) and item.ndim > 3:
            return Loaded(error=InputError(f"a row holds one image, not an array of {item.shape}"))
        return self._loader.load(item)

    def _run(self, images: list[Image]) -> Mapping[str, Batch]:
        if isinstance(self._subject, Model):
            return self._subject(images)
        return {_PIXELS: self._subject(images, device=self._device)}

    def _by_image(self, batch: Batch) -> Array:
        """Return an array for each image. An image's tiles or patches stay together."""
        if planner_of(self._pipe).cuts:
            firsts = np.flatnonzero(np.diff(batch.source_index)) + 1
            return _ragged(np.split(batch.numpy(), firsts))
        if whole_view(batch) is None:
            return _ragged([row.numpy() for row in batch])
        return batch.numpy()

    def _rows(self, block: Block, errors: Mapping[int, str], results: Block) -> Block:
        others = {name: values for name, values in block.items() if name != self._column}
        for name in others.keys() & {*results, _ERROR}:
            raise InputError(
                f"the data already has a column {name!r}", hint="rename or drop it first"
            )
        kept = {name: values[list(errors)] for name, values in others.items()}
        return {**kept, **results, _ERROR: np.array(list(errors.values()), object)}


def _ragged(arrays: Sequence[Array]) -> Array:
    return np.fromiter(arrays, object, len(arrays))
