"""Converts crops, flips and rotations into offsets and strides."""

from collections.abc import Sequence
from typing import NamedTuple

from samepix.core.geometry import Orientation, Rect, Size
from samepix.core.spec import YUV_FORMATS
from samepix.plan.stage import Stage

Strides = tuple[int, ...]  # of an NHWC or NHWCD view


class Access(NamedTuple):
    """Pixel (y, x) is at ``offset + ((y + phase_y) >> shift_y) * y_stride + ...``."""

    offset: int
    y: int
    x: int
    phase_y: int = 0
    phase_x: int = 0
    shift_y: int = 0
    shift_x: int = 0


def stored_window(stage: Stage, used: Rect, orientation: Orientation) -> Rect:
    """Return a rectangle of the loaded image in the coordinates of the source as it is stored."""
    window = orientation.inverse().rect(used, orientation.size(stage.window.size))
    return window.moved(stage.window.top, stage.window.left)


def source_planes(
    stage: Stage, source: Sequence[Strides], used: Rect, orientation: Orientation
) -> list[Access]:
    window = stored_window(stage, used, orientation)
    planes = [access(source[0], window, orientation)]
    if stage.reads_chroma:
        layout = YUV_FORMATS[stage.source.format or ""]
        shifts = layout.shift_y, layout.shift_x
        planes += [access(strides, window, orientation, shifts) for strides in source[1:]]
    return planes


def access(
    strides: Strides, window: Rect, orientation: Orientation, shifts: Size = (0, 0)
) -> Access:
    """Return the offset and strides that read ``window`` of a plane in the given orientation."""
    axes = [
        (window.top, window.height, strides[1], shifts[0]),
        (window.left, window.width, strides[2], shifts[1]),
    ]
    if orientation.transpose:
        axes.reverse()
    offset, steps, phases = 0, [], []
    for (start, length, stride, shift), flipped in zip(axes, orientation[1:], strict=True):
        first = start + length - 1 if flipped else start
        offset += (first >> shift) * stride
        steps.append(-stride if flipped else stride)
        phases.append((first + flipped) & shift)
    return Access(offset, *steps, *phases, *[shift for *_, shift in axes])


def source_fields(planes: Sequence[Access]) -> dict[str, int]:
    fields = {"source_y": planes[0].y, "source_x": planes[0].x}
    if len(planes) == 3:
        _, u, v = planes
        fields |= {"u_y": u.y, "u_x": u.x, "v_y": v.y, "v_x": v.x}
        fields |= {"phase_y": u.phase_y, "phase_x": u.phase_x}
        fields |= {"shift_y": u.shift_y, "shift_x": u.shift_x}
    return fields
