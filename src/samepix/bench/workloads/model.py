"""Measures the overhead of `Model` over calling its pipeline and its engine directly.

The job is small and the model is the identity, so that their noise does not hide the difference.
"""

from collections.abc import Callable
from typing import Any

from samepix.bench.libraries import LazyModule
from samepix.bench.workload import Peer, Workload, one_size
from samepix.core.dtypes import Array
from samepix.ops import Layout, Normalize, Resize
from samepix.pipeline import Pipeline

_IDENTITY = "samepix.bench.identity_model"
_identity = LazyModule(_IDENTITY)
_PIPELINE = Pipeline(Resize((32, 32), filter="bilinear", like="opencv"), Normalize(), Layout("CHW"))


def _directly(image: Array) -> Any:
    return _identity.session().run(None, {"x": _PIPELINE(image).numpy()})[0][0]


def _through_model(device: str) -> Callable[[Array], Any]:
    model = _identity.model(_PIPELINE, device)
    return lambda image: model(image)["y"]


WORKLOAD = Workload(
    name="model",
    pipeline=_PIPELINE,
    format="rgb",
    rows=(one_size(48, 64),),
    exact=Peer("pipeline, then ONNX Runtime", _directly, (_IDENTITY,)),
    host_call=_through_model,
    needs=(_IDENTITY,),
)
