"""Runs one of the three networks with its preprocessing, on the CPU or on a GPU."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, cast

import onnx

from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.core.views import HOST, View, on_host
from samepix.devices import get_device
from samepix.errors import SamepixError
from samepix.io.naming import blamed_on
from samepix.models import compatibility
from samepix.models.engine import Settings, load_engine
from samepix.models.native import Native
from samepix.models.onnx_runtime import runtime
from samepix.ocr import rewrites
from samepix.ops import Layout, Op
from samepix.pipeline import Pipeline
from samepix.runtime.threads import parallel_map, thread_count
from samepix.tensor import Batch, Tensor, result_view

# Running lines in parallel scales better than threading one line's layers, but takes more memory.
_MAX_WORKERS = 4


class OcrNetwork:
    """Runs each image alone, at its own size, so that no other can change its result.

    On the host, lines go to several threads. On a GPU, they share launches and one download.
    """

    def __init__(
        self, path: Path, graph: onnx.ModelProto, role: str, ops: Sequence[Op], device: str
    ) -> None:
        self._pipeline, self._device = Pipeline(*ops, Layout("CHW")), device
        self._lines = role != "detector"
        self._workers = min(thread_count(), _MAX_WORKERS) if self._lines else 1
        on_cpu = not traits_of(device).is_gpu
        with blamed_on(path):
            rewrites.optimize(graph, on_cpu, best_class=role == "recogniser")
        name, settings = "samepix", Settings(device, "float32", None, {})
        if on_cpu:
            name, settings = "onnxruntime", Settings(HOST, "float32", None, self._host_options())
        try:
            self._engine = load_engine(name, graph, settings)
            (self._port,) = self._engine.inputs
            compatibility.check_pipeline(self._port, self._pipeline)
        except SamepixError as error:
            raise error._replace(file=path) from error

    def _host_options(self) -> dict[str, Any]:
        return {
            # Memory reuse keeps buffers past their last use, and a pattern is a second arena.
            "enable_mem_pattern": False,
            "enable_mem_reuse": False,
            # The default order starts side branches early, and holds their results.
            "execution_order": runtime().ExecutionOrder.PRIORITY_BASED,
            "intra_op_num_threads": thread_count() - self._workers + 1,
            "session.force_spinning_stop": "1",  # the next network needs the cores
        }

    def __call__(self, images: Batch | Tensor | list[Tensor]) -> list[Array]:
        """Return each image's output, on the host."""
        batch = self._pipeline(images, device=self._device)
        compatibility.check_batch(self._port, batch)
        feeds = [{self._port.name: result_view(image).batched()} for image in batch]
        if not traits_of(self._device).is_gpu:
            return [view.as_array()[0] for view in self._on_threads(feeds)]
        if self._lines:
            runs = cast(Native, self._engine).run_each(feeds)
        else:
            stream = get_device(self._device).stream(None)
            runs = [self._engine.run(each, stream) for each in feeds]
        return _download([view for run in runs for view in run.values()])

    def _on_threads(self, feeds: Sequence[dict[str, View]]) -> list[View]:
        # The largest go first, so that the workers finish together.
        waiting = iter(sorted(range(len(feeds)), key=lambda n: -feeds[n][self._port.name].nbytes))
        outputs: dict[int, View] = {}

        def work(_: int) -> None:
            for index in waiting:
                (outputs[index],) = self._engine.run(feeds[index], None).values()

        parallel_map(work, range(min(self._workers, len(feeds))))
        return [outputs[index] for index in range(len(feeds))]


def _download(views: Sequence[View]) -> list[Array]:
    """Download the views, with one transfer for consecutive ones in the same allocation."""
    arrays = []
    for _, group in groupby(views, key=lambda view: id(view.owner)):
        shared = list(group)
        first = shared[0]
        nbytes = shared[-1].extent()[1] - first.address
        block = on_host(first._replace(shape=(nbytes,), strides=(1,), dtype="uint8")).as_array()
        for view in shared:
            own = block[view.address - first.address :][: view.nbytes]
            arrays.append(own.view(view.dtype).reshape(view.shape)[0])
    return arrays
