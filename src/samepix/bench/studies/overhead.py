"""Measures the cost of a call, an image and a region with very few pixels, in a hot loop.

These are the fixed costs, so image sizes repeat; `novelty` measures new sizes. The rows of
`host-time` are the host's time for a call on CUDA, whose kernels are not waited for.
"""

from dataclasses import replace

from samepix.bench import libraries
from samepix.bench.results import Result
from samepix.bench.runner import RowRunner
from samepix.bench.workload import BenchCase, Feed, Peer, Workload, repeating
from samepix.bench.workloads import imagenet, regions
from samepix.ops import Layout, Normalize, Resize
from samepix.pipeline import Pipeline

_SIDE, _MANY = 4, 257
_SIZES = [(8 + index % 4, 8 + index // 4) for index in range(16)]


def _marginal_cost(case: BenchCase, seconds: float) -> Result:
    many, kind = RowRunner(case), "region" if case.workload.regions else "image"
    one = RowRunner(case._replace(row=replace(case.row, host_batch=1, gpu_batch=1))).ours
    many.time(seconds, one)
    each, one.name = (many.ours.median - one.median) / (many.batch - 1), f"samepix, one {kind}"
    return many.result({f"microseconds for each further {kind}": each * 1e6}, [one])


_CALL = Workload(
    name="overhead",
    pipeline=Pipeline(Resize(_SIDE, filter="bilinear", like="opencv"), Normalize(), Layout("CHW")),
    format="rgb",
    rows=(repeating("array", _SIZES[0], gpu_batch=1, hot=True),),
    time_share=0.5,
)


def _call_on(name: str, feed: Feed, *needs: str) -> Workload:
    row = replace(_CALL.rows[0], name=name, gpu_batch=0)
    call = Peer("samepix", _CALL.pipeline, needs, feed)
    return replace(_CALL, rows=(row,), custom_call=call, needs=needs)


def _host_time(name: str, workload: Workload, row: str) -> Workload:
    hot = replace(workload.row(row), name=name, on_host=False, hot=True, needs_cuda=True)
    return replace(workload.without_peers(), name="host-time", rows=(hot,), time_share=0.5)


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
        rows=(repeating("images", *_SIZES, gpu_batch=_MANY, host_batch=_MANY, hot=True),),
        study=_marginal_cost,
    ),
    replace(
        _CALL,
        pipeline=regions.pipeline(_SIDE),
        format="nv12",
        regions=regions.random_boxes,
        rows=(repeating("regions", (16, 16), gpu_batch=_MANY, host_batch=_MANY, hot=True),),
        study=_marginal_cost,
    ),
    *HOST_TIME,
)
