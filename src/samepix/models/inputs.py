"""Checks a pipeline's result or the caller's own arrays, and converts them for an engine."""

from typing import Any

from samepix.core.interop import is_array
from samepix.core.views import HOST, View
from samepix.errors import InputError, PipelineError
from samepix.models import compatibility
from samepix.models.batching import Rows, Runner
from samepix.models.engine import Engine, Port, format_shape
from samepix.models.failures import is_out_of_memory, one_line
from samepix.models.memory import HostMemory, contiguous_view
from samepix.pipeline import Pipeline
from samepix.tensor import Batch, parts_of, whole_view


class InputAdapter:
    """Checks and converts the values for one input."""

    def __init__(self, port: Port, memory: HostMemory) -> None:
        self._port, self._memory = port, memory
        self._last_checked: object = None

    def from_pipeline(self, batch: Batch) -> Rows:
        whole = whole_view(batch)
        if whole is None:
            compatibility.check_batch(self._port, batch)
            views = [part.view for part in parts_of(batch)]
            return [view.rows(i, 1) for view in views for i in range(view.shape[0])]
        kind = whole.shape[1:], whole.dtype
        if kind != self._last_checked and whole.shape[0]:
            compatibility.check_batch(self._port, batch)
            self._last_checked = kind
        return whole

    def unchanged(self, value: Any, runner: Runner, stream: Any) -> tuple[Rows, bool]:
        """Return the rows of an array or a list of arrays, and whether they have the batch axis."""
        if isinstance(value, list | tuple) and not value:
            shape = [n if isinstance(n, int) else 1 for n in (self._port.shape or ())[1:]]
            return self._memory.zeros((0, *shape), self._port.dtype or "float32", stream), True
        ragged = isinstance(value, Batch) and whole_view(value) is None
        if not ragged and not (isinstance(value, list | tuple) and all(map(is_array, value))):
            view = self._viewed(value)
            has_rows = runner.has_rows(self._port, len(view.shape))
            return self._uploaded(view, has_rows, stream), has_rows
        views = [self._viewed(item) for item in value]
        # A row may come with a batch axis of 1, as the model would take it alone.
        rank = len(self._port.shape or ())
        views = [v if len(v.shape) == rank and v.shape[:1] == (1,) else v.batched() for v in views]
        is_dynamic = any(not isinstance(length, int) for length in (self._port.shape or ())[:1])
        if not (is_dynamic or runner.has_rows(self._port, len(views[0].shape))):
            raise InputError(
                f"the model's input {self._port.name!r} is {self._port}, which has no batch axis",
                hint="give it one array, not a list",
            )
        alike = len({(view.shape, view.dtype, view.device) for view in views}) == 1
        if alike and views[0].device == HOST:  # one upload, not one for each row
            return self._uploaded(HostMemory().concatenate(views, None), True, stream), True
        views = [self._uploaded(view, True, stream) for view in views]
        return (self._memory.concatenate(views, stream) if alike else views), True

    def _viewed(self, value: Any) -> View:
        rule = (
            f"the model's input {self._port.name!r} has no pipeline, so it takes an array of "
            "numbers, or a list of them"
        )
        try:
            return contiguous_view(value)
        except InputError as error:
            raise error._replace(reason=f"{rule}: {error.reason}") from error
        except (TypeError, ValueError, RuntimeError, BufferError) as error:
            if is_out_of_memory(error):
                raise MemoryError(one_line(error)) from error
            raise InputError(f"{rule}: {one_line(error)}") from error

    def _uploaded(self, view: View, has_rows: bool, stream: Any) -> View:
        compatibility.check_array(self._port, view.shape, view.dtype, has_rows)
        if view.device == HOST:
            return self._memory.upload(view, stream)
        if view.device != self._memory.name:
            raise InputError(
                f"the array for the input {self._port.name!r} is on {view.device}, but the model "
                f"runs on {self._memory.name}",
                hint="move it there",
            )
        return view


def try_pipeline(
    engine: Engine, runner: Runner, memory: HostMemory, name: str, pipe: Pipeline
) -> None:
    """Reject a pipeline that does not match a model without declared shapes, by running zeros."""
    usual = compatibility.usual_result(pipe)
    if usual is None:
        return
    result, is_fixed = usual
    mismatch = None
    if engine.likely_input is not None:
        try:
            port = engine.likely_input._replace(name=name)
            compatibility.check_pipeline(port, pipe)
            compatibility.check_result(port, result)
        except PipelineError as problem:
            mismatch = problem
    if not (is_fixed or mismatch):  # the model might fail only at this size
        return
    stream = memory.stream(None)
    try:
        runner.try_row({name: memory.zeros((1, *result.shape), result.dtype, stream)}, stream)
    except InputError as error:
        raise mismatch or PipelineError(
            f"the pipeline gives {format_shape(('N', *result.shape))} {result.dtype}, on which "
            f"{error.reason}",
            hint="fix its size with Resize or CenterCrop, its order with Layout, or its type "
            "with Cast",
        ) from error
