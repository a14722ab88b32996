"""What `Model` adds to its pipeline and engine: its time less that of the two called by hand.

The job is small and the model is the identity, so that their noise does not hide the difference.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from samepix.bench.workload import Peer, Workload, one_size
from samepix.core.dtypes import Array
from samepix.ops import Layout, Normalize, Resize
from samepix.pipeline import Pipeline

_IDENTITY = "samepix.bench.identity"
_PIPELINE = Pipeline(Resize((32, 32), filter="bilinear", like="opencv"), Normalize(), Layout("CHW"))


def _by_hand(image: Array) -> Any:
    session = sys.modules[_IDENTITY].session()
    return session.run(None, {"x": _PIPELINE(image).numpy()})[0][0]


def _through_model(device: str) -> Callable[[Array], Any]:
    model = importlib.import_module(_IDENTITY).model(_PIPELINE, device)
    return lambda image: model(image)["y"]


WORKLOAD = Workload(
    name="model",
    pipeline=_PIPELINE,
    format="rgb",
    rows=(one_size(48, 64),),
    exact=Peer("pipeline, then ONNX Runtime", _by_hand, (_IDENTITY,)),
    peers=(),
    needed_bytes=lambda size: size[0] * size[1] * 3,
    host_call=_through_model,
    needs=(_IDENTITY,),
)
