"""`Model`: a network together with its preprocessing."""

from collections.abc import Mapping, Sequence
from typing import Any

from samepix.models.engine import check_picklable
from samepix.models.loaded import LoadedModel, Outputs
from samepix.pipeline import Pipeline

__all__ = ["Model", "Outputs", "loaded_model_of"]


class Model:
    """Runs a model on its pipeline's result, which the engine reads in place.

    It takes any number of images, whatever batch size the model fixes. The model runs once for
    each image if their results differ in size, or if one of its outputs has no batch axis; such an
    output is returned whole as that image's row. If the declared shapes leave this open, rows of
    zeros are run to find out, but never more of them at once than the call has.

    Threads may share a model. An unpickled model loads its source again, and so does a model on
    the CPU when a forked child first calls it.

    Args:
        source: An ONNX file or ``onnx.ModelProto``, an OpenVINO ``.xml`` file or
            ``openvino.Model``, or a torch module.
        preprocess: A pipeline, or with several inputs a dict of them by input name. An input
            without one takes an array, or a list with one for each row, and passes it unchanged.
        device: Where the pipeline and the model run: ``cpu``, a GPU, or ``reference`` to
            preprocess there. By default ``cpu``, or where a torch module's weights are.
        engine: ``onnxruntime``, ``openvino``, ``torch`` or ``samepix``; by default the first that
            supports the source on that device. Telemetry is turned off.
        precision: ``float32`` never computes in less precision than the model declares.
            ``float16`` and ``bfloat16`` let the engine do so; inputs and outputs keep their types.
        outputs: The names of the values to return, which may be intermediate values. By default,
            the model's own outputs.
        options: Options for the engine. ONNX Runtime takes ``providers`` and session options,
            OpenVINO ``device`` and properties, and torch keyword arguments of ``forward``.

    Examples:
        >>> import torch
        >>> model = sp.Model(torch.nn.Conv2d(3, 8, 1), preprocess=sp.load("imagenet"))
        >>> model("cat.jpg")["output"].shape
        (1, 8, 224, 224)
    """

    def __init__(
        self,
        source: Any,
        *,
        preprocess: Pipeline | Mapping[str, Pipeline] | None = None,
        device: str | None = None,
        engine: str | None = None,
        precision: str = "float32",
        outputs: Sequence[str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._loaded = LoadedModel(source, preprocess, device, engine, precision, outputs, options)

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        check_picklable(self._loaded.source)
        return pickles.of_model(self._loaded)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from samepix.pickles import format_1

        Model.__init__(self, **format_1.model_arguments(state))

    def __call__(self, images: Any, regions: Any = None, stream: Any = None) -> Outputs:
        """Run the pipeline and the model.

        Args:
            images: What a pipeline takes, or with several inputs a dict of that by input name.
            regions: Boxes, quads or matrices, as a pipeline takes them. Each becomes a row. With
                several inputs, a dict of them by input name.
            stream: A CUDA stream. The call runs after its earlier work and before its later work.
        """
        return self._loaded(images, regions, stream)


def loaded_model_of(model: Model) -> LoadedModel:
    return model._loaded
