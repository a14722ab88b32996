"""`identify`: finds the pipeline that converted one image into one tensor."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samepix.core.dtypes import Array
from samepix.errors import InputError
from samepix.image import Image, planes_of, spec_of
from samepix.io.depth import MAX_BITS
from samepix.io.source import ReadOptions
from samepix.parity.checking.input_copies import detached, is_open_file
from samepix.parity.identification.ambiguity import distinct, distinguishing_image
from samepix.parity.identification.recovery import Recovery, recover
from samepix.parity.identification.target import Target
from samepix.parity.solving.pixels import decoded
from samepix.parity.solving.source_code import op_code, pipeline_code
from samepix.pipeline import Pipeline

_MAX_SHOWN = 6  # the maximum number of alternatives that are printed
_DEPTHS = (16, 14, 12, 10, 8)  # the coarsest reduction first: it is a function of the others


@dataclass(frozen=True)
class Identification:
    """The result of `identify`. ``str()`` is a Python script, with the verdict in comments.

    Attributes:
        pipeline: The simplest and most common one that matches, or None if nothing comes close.
        exact: Whether it gives the tensor's type and every one of its bytes.
        max_error: The largest difference from the tensor, or None without a pipeline.
        alternatives: Pipelines that give the same result for this image, but not for all images.
        notes: What else is known, such as why the match is not exact.
        test_image: A uint8 RGB image that distinguishes the pipeline from any alternatives.
    """

    pipeline: Pipeline | None
    exact: bool = False
    max_error: float | None = None
    alternatives: tuple[Pipeline, ...] = ()
    notes: tuple[str, ...] = ()
    test_image: Array | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        if self.pipeline is None:
            return "\n".join(f"# {line}" for line in ("No pipeline comes close.", *self.notes))
        verdict = f"Not exact: values differ by up to {self.max_error:.3g}."
        above = ("Exact: every byte is reproduced." if self.exact else verdict, *self.notes)
        lines = [*[f"# {line}" for line in above], pipeline_code(self.pipeline)]
        if self.alternatives:
            lines += ["", "# On this image, the result is the same with:"]
            shown = self.alternatives[:_MAX_SHOWN]
            lines += [f"#   {_difference(other, self.pipeline)}" for other in shown]
            if len(shown) < len(self.alternatives):
                lines.append(f"#   and {len(self.alternatives) - len(shown)} more")
        if self.test_image is not None:
            height, width, _ = self.test_image.shape
            lines.append(f"# To decide, try the test image: colour noise, {height}x{width}.")
        return "\n".join(lines)


def identify(image: Any, tensor: Any) -> Identification:
    """Find the preprocessing that made ``tensor`` from ``image``.

    Args:
        image: One image, as any input that a pipeline takes. A detailed colour photo that is not
            square works best.
        tensor: An array on any device: CHW, HWC or HW, with or without a batch axis of length 1.

    Examples:
        >>> sp.identify("cat.jpg", sp.load("imagenet")("cat.jpg")).exact
        True
    """
    image = detached(image) if is_open_file(image) else image  # a pipe can be read only once
    target = Target.of(tensor)
    attempts: list[Recovery | str] = []
    for bits, upright in _by_bits(image):
        is_rotated = spec_of(upright).orientation != (False, False, False)
        stored = _one(image, ReadOptions(False, bits)) if is_rotated else None
        attempts.append(recover(upright, stored, target, bits))
        if not _error(attempts[-1]):
            break
    found = min(attempts, key=_error)
    if not isinstance(found, Recovery):
        return Identification(None, notes=(found,))
    alternatives = distinct(found.pipeline, found.same_result, upright)
    test_image = distinguishing_image(found.pipeline, alternatives)
    return Identification(
        found.pipeline, found.exact, found.max_error, alternatives, found.notes, test_image
    )


def _error(found: Recovery | str) -> float:
    return found.max_error if isinstance(found, Recovery) else math.inf


def _by_bits(image: Any) -> Iterator[tuple[int | None, Image]]:
    """Yield the image as it is read with each value of ``bits`` that is worth trying."""
    usual_bits = None
    try:
        usual = _one(image, ReadOptions())
    except InputError:  # it may be 16-bit colour that is too dark to be read without `bits`
        usual_bits = MAX_BITS
        usual = _one(image, ReadOptions(bits=usual_bits))
    yield usual_bits, usual
    container, _, depth, _ = spec_of(usual).provenance
    if depth is not None and depth.dtype == "uint16" and depth.levels and not depth.bits:
        fitting = (bits for bits in _DEPTHS if not int(depth.levels[1]) >> bits)
        yield from ((bits, _one(image, ReadOptions(bits=bits))) for bits in fitting)
    elif container == "file":  # 16-bit colour is reduced as it is read
        with suppress(InputError):  # its values need more bits
            for bits in _DEPTHS[1:]:
                other = _one(image, ReadOptions(bits=bits))
                if np.array_equal(planes_of(other)[0].as_array(), planes_of(usual)[0].as_array()):
                    return
                yield bits, other


def _one(image: Any, reading: ReadOptions) -> Image:
    images = decoded(image, reading)
    spec = spec_of(images[0])
    if len(images) > 1:
        raise InputError(f"identify takes one image, not {len(images)}", hint="pass only one")
    if spec.spatial_axes != "HW" or spec.stacked:
        raise InputError(f"identify takes an image with a height and a width, not {spec}")
    return images[0]


def _difference(other: Pipeline, chosen: Pipeline) -> str:
    added = ", ".join(op_code(op) for op in other.ops if op not in chosen.ops)
    dropped = [op for op in chosen.ops if type(op) not in map(type, other.ops)]
    without = ", ".join(f"no {type(op).__name__}" for op in dropped)
    return ", ".join(filter(None, (added, without))) or "its steps in another order"
