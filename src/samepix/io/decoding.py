"""Turns a file's header into its spec and its pixels, following a pipeline's `ReadOptions`."""

from samepix.core.geometry import UPRIGHT, Rect
from samepix.core.spec import Depth, ImageSpec, Provenance
from samepix.core.views import host_view
from samepix.core.yuv import Planes
from samepix.io import baseline_jpeg, deep, tools
from samepix.io.formats.base import Header
from samepix.io.formats.jpeg import Jpeg
from samepix.io.formats.jpeg_tables import NeedsPillow
from samepix.io.modes import DEEP_TYPES, as_planes, color_spec, format_of, planes_of
from samepix.io.source import ReadOptions

_FILE = Provenance("file")


def spec_of(header: Header, reading: ReadOptions) -> ImageSpec:
    """Return the spec of `decode`'s result. Reject a file that the tool would read differently."""
    tool, depth = reading.tool, None
    if tool.decoder is not None:
        tools.check_reproducible(header, reading)
    if header.mode in DEEP_TYPES:
        bits = header.stated_bits or reading.bits
        depth = Depth(DEEP_TYPES[header.mode], bits, is_inverted=header.is_inverted)
    has_alpha = header.has_alpha and (tool.decoder is None or tools.keeps_key(header, tool))
    format = "gray" if tool.gray else format_of(header.mode, has_alpha)
    spec = color_spec(header.size, format, _FILE if depth is None else _FILE._replace(depth=depth))
    wanted = tools.orientation_of(header, tool.decoder) if reading.orient else UPRIGHT
    if wanted == header.applied:
        return spec
    return spec._replace(orientation=header.applied.inverse().then(wanted))


def decode(
    header: Header, reading: ReadOptions, spec: ImageSpec, window: Rect | None, threads: int
) -> Planes:
    """Return a file's pixels. Those outside ``window`` may be undefined."""
    if isinstance(header, Jpeg) and header.mode != "CMYK":
        try:
            return baseline_jpeg.decode(header, spec, window, threads)
        except NeedsPillow:
            bottom = None if window is None else window.top + window.height
        pixels = header.pixels("L" if spec.format == "gray" else "RGB", bottom)
        return as_planes(host_view(pixels, "uint8"), spec)
    # No tool adjusts these modes, unless it wants colour as gray.
    is_plain = spec.format == "gray" if header.mode == "L" else spec.format != "gray"
    if is_plain and (direct := header.direct_pixels()) is not None:
        return as_planes(host_view(direct, "uint8"), spec)
    bits = header.stated_bits or reading.bits
    if header.has_low_bytes:
        image = deep.decode_16_bit_color(header, bits, tools.rounds(header, reading))
    elif header.is_inverted:
        image = deep.inverted(header.load(), bits)
    else:
        image = header.load()
    image = tools.adjusted(image, header, reading.tool)
    if spec.format != "rgba":
        image.info.pop("transparency", None)  # otherwise Pillow warns that it is lost
    return planes_of(image, spec)
