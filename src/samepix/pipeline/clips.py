"""Runs a pipeline on clips that are lists of video frames, without stacking the frames.

Each frame has its own memory, and a kernel needs one stride between frames. So the ops that move
pixels run on the frames as a batch, straight from the decoder's planes. Their result is contiguous,
and is the clip for the remaining ops.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from samepix.core.geometry import UPRIGHT
from samepix.core.views import View
from samepix.errors import InputError
from samepix.image import planes_of, spec_of
from samepix.io.source import Source
from samepix.ops import Cast, Layout, Normalize, Op, Patchify
from samepix.ops.lowering import Applied, GivenSteps
from samepix.ops.steps import Relabel, Step
from samepix.pipeline.planning import Planned, Planner

RunBatch = Callable[[Planner, Sequence[Source]], View]


def has_clips(sources: Sequence[Source]) -> bool:
    return any(source.frame is not None and source.frame.clip for source in sources)


def run_frames(
    sources: Sequence[Source], planned: Planned, run: RunBatch
) -> tuple[list[Source], Planned]:
    """Run the first ops on each clip's frames. Return the results, planned for the other ops."""
    ops = planned.planner.ops
    split = _first_clip_op(ops)
    clips = []
    for index, (start, end) in enumerate(pairwise(planned.bounds)):
        info = sources[index].frame
        if info is None or not info.clip:
            raise InputError(
                "a call with lists of frames cannot have other inputs too",
                hint="pass the other inputs in a call of their own",
                image=sum(source.images for source in sources[:index]),
            )
        # The steps include the rotation.
        frames = [
            Source(spec_of(x)._replace(orientation=UPRIGHT), 1, planes_of(x)) for x in info.clip
        ]
        for row in range(start, end):
            plan = planned.rows.values(row).plan.cases[0]
            early = [each for each in plan.steps if each.op is None or each.op < split]
            spec = early[-1].after if early else plan.source
            steps = (*map(_for_one_frame, early), Relabel(spec.format, "HWC"))
            batch = run(Planner((GivenSteps(steps),)), frames)
            clips.append(Source(spec, 1, (batch.batched().as_nhwc("FHWC"),)))
    return clips, Planner(ops[split:]).planned(clips)


def _first_clip_op(ops: Sequence[Op]) -> int:
    """Return where the final ops begin that only map values and arrange the result."""
    split = len(ops)
    while split and isinstance(ops[split - 1], Normalize | Cast | Layout | Patchify):
        split -= 1
    return split


def _for_one_frame(applied: Applied) -> Step:
    step = applied.step
    return replace(step, axes="HWC") if isinstance(step, Relabel) else step
