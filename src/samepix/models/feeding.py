"""From a pipeline's result, or the caller's own arrays, to what an engine reads."""

from typing import Any

from samepix.core.interop import is_array
from samepix.core.views import HOST, View
from samepix.errors import InputError, PipelineError
from samepix.models import fit
from samepix.models.batching import Rows, Runner
from samepix.models.engine import Engine, Port, one_line, spelt
from samepix.models.failures import is_out_of_memory
from samepix.models.places import Host, dense_view
from samepix.pipeline import Pipeline
from samepix.tensor import Batch, parts_of, traced, whole_view


class Feeder:
    """Checks what is given for one input."""

    def __init__(self, port: Port, place: Host) -> None:
        self._port, self._place = port, place
        self._last_fit: object = None

    def from_pipeline(self, batch: Batch) -> Rows:
        whole = whole_view(batch)
        if whole is None:
            self._check(batch)
            return [
                part.view.rows(i, 1) for part in parts_of(batch) for i in range(part.view.shape[0])
            ]
        kind = whole.shape[1:], whole.dtype
        if kind != self._last_fit and whole.shape[0]:
            self._check(batch)
            self._last_fit = kind
        return whole

    def _check(self, batch: Batch) -> None:
        for result in dict.fromkeys(traced(part.trace).result for part in parts_of(batch)):
            fit.check_result(self._port, result)

    def unchanged(self, value: Any, runner: Runner, stream: Any) -> tuple[Rows, bool]:
        """An array, or a list with one for each row; and whether it has the batch axis."""
        if isinstance(value, list | tuple) and not value:
            shape = [n if isinstance(n, int) else 1 for n in (self._port.shape or ())[1:]]
            return self._place.zeros((0, *shape), self._port.dtype or "float32", stream), True
        ragged = isinstance(value, Batch) and whole_view(value) is None
        if not (
            ragged or (isinstance(value, list | tuple) and value and all(map(is_array, value)))
        ):
            view = self._viewed(value)
            has_rows = runner.has_rows(self._port, len(view.shape))
            return self._brought(view, has_rows, stream), has_rows
        views = [self._viewed(item) for item in value]
        # A row may come with a batch axis of 1, as the model would take it alone.
        rank = len(self._port.shape or ())
        views = [v if len(v.shape) == rank and v.shape[:1] == (1,) else v.batched() for v in views]
        is_free = any(not isinstance(length, int) for length in (self._port.shape or ())[:1])
        if not (is_free or runner.has_rows(self._port, len(views[0].shape))):
            raise InputError(
                f"the model's input {self._port.name!r} is {self._port}, which has no batch axis",
                hint="give it one array, not a list",
            )
        alike = len({(view.shape, view.dtype, view.device) for view in views}) == 1
        if alike and views[0].device == HOST:  # one upload, not one for each row
            return self._brought(Host().joined(views, None), True, stream), True
        views = [self._brought(view, True, stream) for view in views]
        return (self._place.joined(views, stream) if alike else views), True

    def _viewed(self, value: Any) -> View:
        takes = (
            f"the model's input {self._port.name!r} has no pipeline, so it takes an array of "
            "numbers, or a list of them"
        )
        try:
            return dense_view(value)
        except InputError as error:
            raise error._replace(reason=f"{takes}: {error.reason}") from error
        except (TypeError, ValueError, RuntimeError, BufferError) as error:
            if is_out_of_memory(error):
                raise MemoryError(one_line(error)) from error
            raise InputError(f"{takes}: {one_line(error)}") from error

    def _brought(self, view: View, has_rows: bool, stream: Any) -> View:
        fit.check_array(self._port, view.shape, view.dtype, has_rows)
        if view.device == HOST:
            return self._place.brought(view, stream)
        if view.device != self._place.name:
            raise InputError(
                f"the array for the input {self._port.name!r} is on {view.device}, but the model "
                f"runs on {self._place.name}",
                hint="move it there",
            )
        return view


def try_pipeline(engine: Engine, runner: Runner, place: Host, name: str, pipe: Pipeline) -> None:
    """Refuse a pipeline that does not fit a model that declares nothing, by running a blank row."""
    usual = fit.usual_result(pipe)
    if usual is None:
        return
    result, is_fixed = usual
    misfit = None
    if engine.likely_input is not None:
        try:
            port = engine.likely_input._replace(name=name)
            fit.check_pipeline(port, pipe)
            fit.check_result(port, result)
        except PipelineError as fault:
            misfit = fault
    if not (is_fixed or misfit):  # it might fail at this size alone
        return
    stream = place.stream(None)
    try:
        runner.try_row({name: place.zeros((1, *result.shape), result.dtype, stream)}, stream)
    except InputError as error:
        raise misfit or PipelineError(
            f"the pipeline gives {spelt(('N', *result.shape))} {result.dtype}, on which "
            f"{error.reason}",
            hint="mend its size with Resize or CenterCrop, its order with Layout, or its type "
            "with Cast",
        ) from error
