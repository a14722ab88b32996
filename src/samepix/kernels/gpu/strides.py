"""Finds the strides and channel offsets of a job that a GPU kernel takes as constants.

Only those of dense pixels qualify. They do not depend on an image's size, and they are few.
"""

from dataclasses import replace

from samepix.core.dtypes import ITEMSIZE
from samepix.core.symbolic import maximum, minimum
from samepix.kernels.bind.job import Job
from samepix.kernels.bind.variant import MAX_CHANNELS

Known = frozenset[tuple[str, int]]  # the names and values of fields
_CHANNELS = [f"channel_{index}" for index in range(MAX_CHANNELS)]


def from_lowest_channel(job: Job) -> Job:
    """Return the job with a pixel's address at its lowest channel, so no offset is negative."""
    offsets = {name: job.fields[name] for name in _CHANNELS if name in job.fields}
    if not offsets:
        return job
    lowest = minimum(*offsets.values())
    fields = job.fields | {name: offset - lowest for name, offset in offsets.items()}
    return replace(job, fields=fields, plane_offsets=(job.plane_offsets[0] + lowest,))


def known_strides(job: Job, min_width: int) -> Known:
    """Return the constant fields. Those of a source narrower than ``min_width`` are left out."""
    names = _target_names(job)
    if job.fields["width"] >= min_width:
        names += _source_names(job)
    return frozenset([(name, int(job.fields[name])) for name in names])


def _source_names(job: Job) -> list[str]:
    fields, variant, stride = job.fields, job.variant, job.fields["source_x"]
    names = ["source_x", "u_x", "v_x"] if variant.yuv else ["source_x"]
    strides = [fields[name] for name in names]
    largest = MAX_CHANNELS * ITEMSIZE[variant.source_dtype]
    if not (minimum(*strides) > 0) & (maximum(*strides) <= largest):
        return []
    if variant.yuv:
        return [*names, "shift_x"]
    channels = [name for name in _CHANNELS if name in fields]
    is_interleaved = maximum(0, *[fields[name] for name in channels]) < stride
    return [*names, *channels] if is_interleaved else names


def _target_names(job: Job) -> list[str]:
    fields, itemsize = job.fields, ITEMSIZE[job.variant.target_dtype]
    if job.variant.blocked:
        return []
    stride, pixel_bytes = abs(fields["target_x"]), job.variant.target_channels * itemsize
    if stride == itemsize:
        return ["target_x"]
    is_interleaved = (stride == pixel_bytes) & (fields["target_c"] == itemsize)
    return ["target_x", "target_c"] if is_interleaved else []
