"""The format of pickles: plain data, and one function that rebuilds each kind of object.

Pickles name this module and its ``load_`` functions, so neither may ever move or change its
arguments. Nothing else of samepix may appear in a pickle. `format_1` reads the older format.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from samepix import errors
from samepix.core.dtypes import Array
from samepix.core.geometry import Blocks, Orientation
from samepix.core.spec import Depth, ImageSpec, Provenance
from samepix.core.trace import Geometry, Move, Run, StoredTraces, Traces
from samepix.core.views import HOST, View, host_view
from samepix.image import FrameInfo, Image, _unpickle, frame_info, make_image, planes_of, spec_of
from samepix.ops import Op
from samepix.pipeline import Pipeline, assembled, planner_of, saved
from samepix.tensor import Batch, Part, Tensor, parts_of, result_view, trace_of, whole_view

if TYPE_CHECKING:
    from samepix.models import Model, Outputs
    from samepix.models.loaded import LoadedModel

FORMAT_VERSION = 2
Reduced = tuple[Callable[..., Any], tuple[Any, ...]]


def _check(version: int) -> None:
    if version > FORMAT_VERSION:
        raise errors.InputError(
            f"the pickle has format {version}, and this samepix reads up to {FORMAT_VERSION}",
            hint="upgrade",
        )


def of_op(op: Op) -> Reduced:
    return load_op, (saved.to_document(Pipeline(op)),)


def load_op(document: Mapping[str, Any]) -> Op:
    return saved.from_document(document).ops[0]


def of_pipeline(pipe: Pipeline) -> Reduced:
    return load_pipeline, (saved.to_document(pipe), planner_of(pipe).assumed)


def load_pipeline(document: Mapping[str, Any], assumed: Sequence[str]) -> Pipeline:
    pipe = saved.from_document(document)
    return assembled(pipe.ops, pipe.orient, assumed, pipe.bits)


def of_image(image: Image) -> Reduced:
    if image.device != HOST:
        raise TypeError(f"an Image on {image.device} cannot be pickled; move it with .to('cpu')")
    arrays = [plane.as_array() for plane in planes_of(image)]
    spec, frame = _plain_spec(spec_of(image)), frame_info(image)
    if frame is None:
        return load_image, (FORMAT_VERSION, spec, arrays, None)
    fields = frame.time, frame.number, frame.color_tags, frame.converted_from, frame.was_yuv
    return load_frame, (FORMAT_VERSION, spec, arrays, fields)


def load_image(version: int, spec: Any, arrays: Sequence[Array], time: float | None) -> Image:
    _check(version)
    return _unpickle(_spec(spec), arrays, time)


def load_frame(version: int, spec: Any, arrays: Sequence[Array], fields: Any) -> Image:
    image = load_image(version, spec, arrays, None)
    return make_image(spec_of(image), planes_of(image), FrameInfo(*fields))


def of_tensor(tensor: Tensor) -> Reduced:
    trace = trace_of(tensor)
    traces = trace and _plain_traces(StoredTraces.of_one(trace))
    return load_tensor, (FORMAT_VERSION, _plain_view(result_view(tensor)), traces, tensor.device)


def load_tensor(version: int, values: Any, traces: Any, device: str) -> Tensor:
    _check(version)
    return Tensor(host_view(*values), traces and _traces(traces).row(0), device)


def of_batch(batch: Batch) -> Reduced:
    """Reduce a batch. A part holds its values, or its row count if the batch is one array."""
    array = whole_view(batch)
    whole = array and _plain_view(array)
    parts = [
        (view.shape[0] if whole else _plain_view(view), traces and _plain_traces(traces))
        for view, traces in parts_of(batch)
    ]
    skipped = vars(batch).get("errors")
    arguments = FORMAT_VERSION, whole, parts, batch.device, batch._source_index, skipped
    return load_batch, arguments if batch.times is None else (*arguments, batch.times)


def load_batch(
    version: int,
    whole: Any,
    parts: Any,
    device: str,
    source_index: Array | None,
    skipped: Any,
    times: Array | None = None,
) -> Batch:
    _check(version)
    parts = [(values, traces and _traces(traces)) for values, traces in parts]
    batch = batch_of(whole, parts, device, source_index, times)
    if skipped is None:
        return batch
    from samepix.pipeline.batches import StreamBatch

    return StreamBatch(batch, batch.source_index, skipped)


def batch_of(
    whole: Any,
    parts: Sequence[tuple[Any, Traces | None]],
    device: str,
    source_index: Array | None,
    times: Array | None = None,
) -> Batch:
    array, start = whole and host_view(*whole), 0
    viewed: list[Part] = []
    for values, traces in parts:
        viewed.append(Part(array.rows(start, values) if array else host_view(*values), traces))
        start += viewed[-1].view.shape[0]
    return Batch(viewed, array, device, source_index, times)


def of_error(error: errors.SamepixError) -> tuple[Any, ...]:
    """An error of an internal class comes back as the public one that it derives from."""
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    fields = error._fields() | {"hint": error.hint and error.hint[:]}
    others = {name: value for name, value in vars(error).items() if name not in fields}
    return load_error, (FORMAT_VERSION, public.__name__, fields), others


def load_error(version: int, kind: str, fields: Mapping[str, Any]) -> errors.SamepixError:
    _check(version)
    error: errors.SamepixError = getattr(errors, kind)(**fields)
    return error


def of_model(model: "LoadedModel") -> Reduced:
    return load_model, (FORMAT_VERSION, model.source, model.arguments)


def load_model(version: int, source: Any, arguments: Mapping[str, Any]) -> "Model":
    from samepix.models import Model

    _check(version)
    return Model(source, **arguments)


def of_outputs(outputs: "Outputs") -> Reduced:
    return load_outputs, (FORMAT_VERSION, dict(outputs), outputs.inputs)


def load_outputs(version: int, outputs: dict[str, Batch], inputs: dict[str, Batch]) -> "Outputs":
    from samepix.models import Outputs

    _check(version)
    return Outputs(outputs, inputs)


def of_processor(
    original: type, device: Any, dtype: Any, attributes: Any, release: str, strict: bool
) -> Reduced:
    """Reduce an accelerated processor of this transformers release."""
    return load_processor, (FORMAT_VERSION, original, device, dtype, attributes, release, strict)


def load_processor(
    version: int,
    original: type,
    device: Any,
    dtype: Any,
    attributes: Any,
    release: str,
    strict: bool = False,
) -> Any:
    from samepix.dropin.transformers.processor import _restored

    _check(version)
    return _restored(original, device, dtype, attributes, release, strict)


def of_transform(original: Any, options: Mapping[str, Any], verified_with: Any) -> Reduced:
    """Reduce an accelerated transform. ``verified_with`` is None, or libraries' versions."""
    return load_transform, (FORMAT_VERSION, original, options, verified_with)


def load_transform(version: int, original: Any, options: Any, verified_with: Any) -> Any:
    from samepix.dropin.torchvision.transform import restored

    _check(version)
    return restored(original, options, verified_with)


def _plain_view(view: View) -> tuple[Array, str]:
    if view.device != HOST:
        raise TypeError(f"a result on {view.device} cannot be pickled; move it with .to('cpu')")
    return view.as_array().copy(), view.dtype


def _plain_spec(spec: ImageSpec) -> tuple[Any, ...]:
    container, mode, depth, _ = spec.provenance
    return (
        (spec.frames, spec.depth, spec.height, spec.width, spec.channels),
        (spec.dtype, spec.format, spec.axes, spec.matrix, spec.range),
        tuple(spec.orientation),
        (container, mode, depth and (depth.dtype, depth.bits, depth.levels)),
    )


def _spec(plain: Any) -> ImageSpec:
    (frames, slices, height, width, channels), names, turn, (container, mode, depth) = plain
    dtype, format, axes, matrix, range = names
    spec = ImageSpec(
        height, width, channels, dtype, format, axes, matrix, range, Orientation(*turn)
    )
    provenance = Provenance(container, mode, depth and Depth(*depth))
    return spec._replace(depth=slices, frames=frames, provenance=provenance)


def _plain_traces(traces: Traces) -> tuple[Any, ...]:
    runs = [
        (source, [tuple(move) for move in moves], rows, blocks and (blocks.size, blocks.merge))
        for (source, moves), rows, blocks in traces.runs()
    ]
    return _plain_spec(traces.result), traces.rows, traces.grid, runs


def _traces(plain: Any) -> StoredTraces:
    result, rows_of_image, grid, plain_runs = plain
    runs = [
        Run(Geometry(source, tuple(map(Move._make, moves))), rows, blocks and Blocks(*blocks))
        for source, moves, rows, blocks in plain_runs
    ]
    return StoredTraces(_spec(result), rows_of_image, grid, runs)
