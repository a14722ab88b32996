"""What a call, an image and a region cost when there are hardly any pixels, in a hot loop.

These are the fixed costs, so image sizes repeat; `novelty` has what a new one adds. The rows of
`host-time` are the host's share of a call on CUDA, whose kernels are not waited for.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle

from samepix.bench import libraries
from samepix.bench.race import Race
from samepix.bench.results import Result
from samepix.bench.workload import Feed, Peer, Scenario, Workload
from samepix.bench.workloads import imagenet, regions
from samepix.ops import Layout, Normalize, Resize
from samepix.pipeline import Pipeline

_SIDE, _MANY = 4, 257
_SIZES = [(8 + index % 4, 8 + index // 4) for index in range(16)]


def _each_further(kind: str) -> Callable[[Workload, Scenario, str, float], Result]:
    def study(workload: Workload, row: Scenario, device: str, seconds: float) -> Result:
        many = Race(workload, row, device)
        one = Race(workload, replace(row, host_batch=1, gpu_batch=1), device).ours
        result = many.run(seconds, [one])
        each = (many.ours.median - one.median) / (many.batch - 1) * 1e6
        return replace(
            result,
            yardsticks=[replace(one.timing(), name=f"samepix, one {kind}")],
            figures={f"microseconds for each further {kind}": round(each, 2)},
        )

    return study


_CALL = Workload(
    name="overhead",
    pipeline=Pipeline(Resize(_SIDE, filter="bilinear", like="opencv"), Normalize(), Layout("CHW")),
    format="rgb",
    rows=(Scenario("array", lambda: cycle(_SIZES[:1]), gpu_batch=1, hot=True),),
    exact=None,
    peers=(),
    needed_bytes=lambda size: size[0] * size[1] * 3,
    share=0.5,
)


def _call_on(name: str, feed: Feed, *needs: str) -> Workload:
    row = replace(_CALL.rows[0], name=name, gpu_batch=0)
    return replace(
        _CALL, rows=(row,), own=Peer("samepix", _CALL.pipeline, needs, feed), needs=needs
    )


def _host_time(name: str, workload: Workload, row: str) -> Workload:
    hot = replace(workload.row(row), name=name, on_host=False, hot=True, needs_cuda=True)
    return replace(workload.without_peers(), name="host-time", rows=(hot,), share=0.5)


HOST_TIME = (
    _host_time("images", imagenet.WORKLOAD, "ragged"),
    _host_time("boxes", regions.WORKLOAD, "1080x1920"),
)
STUDY = (
    _CALL,
    _call_on("pillow", libraries.pillow_image),
    _call_on("tensor", libraries.torch_tensor, "torch"),
    replace(
        _CALL,
        rows=(Scenario("images", lambda: cycle(_SIZES), _MANY, host_batch=_MANY, hot=True),),
        study=_each_further("image"),
    ),
    replace(
        _CALL,
        pipeline=regions.pipeline(_SIDE),
        format="nv12",
        regions=regions.random_boxes,
        rows=(Scenario("regions", lambda: cycle([(16, 16)]), _MANY, host_batch=_MANY, hot=True),),
        study=_each_further("region"),
    ),
    *HOST_TIME,
)
