"""Picks the pixels of a video frame or a YUV buffer that a pipeline's settings ask for."""

from samepix.core.geometry import UPRIGHT
from samepix.core.spec import YUV_FORMATS
from samepix.core.views import HOST
from samepix.core.yuv import has_swscale_rule, yuv_rule
from samepix.errors import InputError, install_hint
from samepix.image import Image, frame_info, make_image, planes_of, spec_of


def as_input(image: Image, yuv: str | None, orient: bool) -> Image:
    """Return the image that a pipeline with this ``yuv`` and ``orient`` is to read."""
    info = frame_info(image)
    if yuv == "opencv" and info is not None and info.was_yuv:
        if info.as_yuv is None:
            raise InputError(
                f"yuv='opencv' cannot be applied: FFmpeg has converted this {info.converted_from} "
                "frame to RGB, because of its format or before it was pickled or moved",
                hint="leave yuv unset",
            )
        image = info.as_yuv()
    spec = spec_of(image)
    needs_swscale = spec.format in YUV_FORMATS and yuv_rule(spec, yuv) == "ffmpeg"
    if needs_swscale and not has_swscale_rule(spec.format or "", spec.height):
        image = _converted(image)
        spec = spec_of(image)
    if not orient and spec.provenance.container == "frame" and spec.orientation != UPRIGHT:
        return make_image(spec._replace(orientation=UPRIGHT), planes_of(image), frame_info(image))
    return image


def _converted(image: Image) -> Image:
    reason = (
        "with yuv='ffmpeg', the kernels convert only 8-bit 4:2:0 and 4:2:2 of even height, and "
        f"FFmpeg itself must convert {spec_of(image)}"
    )
    if image.device != HOST:
        raise InputError(reason, hint="move it with .to('cpu'), or leave yuv unset")
    try:
        from samepix.io.video.frames import converted_buffer
    except ImportError as error:
        raise InputError(reason, hint=install_hint("video")) from error
    return converted_buffer(image)
