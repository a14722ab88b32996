"""Finds the quirks of a live processor for `load`, by comparing pixels with it."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import PIL.ExifTags
import PIL.Image

from samepix.errors import PipelineError
from samepix.importers.transformers import live
from samepix.importers.transformers.quirks import Quirk, Quirks, attempts
from samepix.importers.transformers.witnesses import witnesses_of
from samepix.ops import Cast
from samepix.pipeline import Pipeline

# Given a call's settings, it returns a pipeline and the bound on the error of its pixels.
Translator = Callable[[Mapping[str, Any], Quirks], tuple[Pipeline, float]]
_ROTATED = 6  # the EXIF orientation of a photo that is stored on its side


def quirks_of(processor: Any, translate: Translator) -> frozenset[Quirk]:
    """Return the quirks with which the pipeline gives this processor's pixels."""
    kind = live.class_of(processor.__class__)
    if kind.row.returns == "pairs":
        raise PipelineError("this class takes pairs of images", hint="use accelerate")
    usual = live.UNSAMPLED if kind.is_video else {}

    def agrees(given: Any, keywords: Mapping[str, Any], quirks: Quirks) -> bool:
        named = {**usual, **keywords}
        pipeline, bound = translate(live.settings_of(processor, named), quirks)
        return _gives_these_pixels(processor, given, named, pipeline(given), bound)

    def attempt(probes: list[Any], quirks: Quirks) -> bool:
        return all(agrees(probe, {}, quirks) for probe in probes) and all(
            agrees(witness.given, witness.keywords, quirks)
            for witness in witnesses_of(quirks.consulted, kind.keywords)
        )

    for probes, implied in _probes(processor, kind):
        for quirks, is_match in attempts(partial(attempt, probes)):
            if is_match:
                return quirks.active | implied | _opening_quirks(processor, kind)
    raise PipelineError(
        f"samepix differs from it in transformers {live.installed_release()}", hint=live.RELEASES
    )


def _probes(processor: Any, kind: live.ProcessorClass) -> Iterator[tuple[list[Any], set[Quirk]]]:
    """Yield lists of random inputs to try in turn, with the quirks that a match implies."""
    random = np.random.default_rng(0)
    if kind.is_video:
        yield [random.integers(0, 256, (2, 224, 448, 3), np.uint8)], set()
        return
    size = (611, 1013) if getattr(processor, "do_resize", True) else (224, 448)
    clear = PIL.Image.fromarray(random.integers(0, 256, (*size, 4), np.uint8))
    opaque = clear.convert("RGB")
    if not getattr(processor, "do_convert_rgb", False):
        yield [opaque], set()
        return
    small = opaque.crop((0, 0, 448, 224))
    yield [clear, with_key(small), with_alpha_palette(small.convert("P"))], set()
    yield [with_key(opaque)], {Quirk.CONVERTS_OTHERWISE}


def with_key(image: PIL.Image.Image) -> PIL.Image.Image:
    """Return a copy whose left half has a transparent colour, which no centre crop misses."""
    keyed, colour = image.copy(), image.getpixel((0, 0))
    keyed.paste(colour, (0, 0, image.width // 2 + 1, image.height))  # type: ignore[arg-type]
    keyed.info["transparency"] = colour
    return keyed


def with_alpha_palette(image: PIL.Image.Image) -> PIL.Image.Image:
    """Return a copy of a palette image with random colours and alphas."""
    clear = image.copy()
    clear.putpalette(np.random.default_rng(0).bytes(4 * 256), "RGBA")
    return clear


def _gives_these_pixels(
    processor: Any, probe: Any, keywords: Mapping[str, Any], rows: Any, bound: float
) -> bool:
    """Return whether the processor's pixels for one input begin with these rows."""
    try:
        result = processor([probe], **keywords, return_tensors=live.usual_return_tensors())
    except Exception as error:
        raise PipelineError(f"the processor itself fails with its settings: {error}") from error
    pixels = next(value for key, value in live.as_mapping(result).items() if live.is_pixels(key))
    own = Pipeline(Cast("float32"))(rows) if str(rows.dtype) == "bfloat16" else rows
    ours = np.asarray(own, np.float32).ravel()
    theirs = live.as_float32(pixels).ravel()[: ours.size]
    if ours.size != theirs.size:
        return False
    return np.array_equal(ours, theirs) or live.is_within(bound, ours, theirs)


def _opening_quirks(processor: Any, kind: live.ProcessorClass) -> set[Quirk]:
    """Return how the torchvision backend opens files, by giving it a rotated JPEG."""
    if kind.is_video or kind.on_pillow:
        return set()
    file, exif = io.BytesIO(), PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = _ROTATED
    PIL.Image.new("RGB", (16, 8)).save(file, "JPEG", exif=exif)
    try:
        opened = processor.fetch_images(base64.b64encode(file.getvalue()).decode())
    except (ImportError, RuntimeError):  # it has no working decoder, so any rule will do
        return set()
    if isinstance(opened, PIL.Image.Image):
        return {Quirk.OPENS_WITH_PILLOW}
    height, width = opened.shape[-2:]
    return {Quirk.IGNORES_ORIENTATION} if height < width else set()
