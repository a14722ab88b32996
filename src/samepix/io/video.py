"""Videos, decoded by PyAV one frame at a time."""

import os
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from samepix.core.limits import size_error
from samepix.errors import InputError, SamepixError, install_hint
from samepix.image import Image, make_image, planes_of, spec_of
from samepix.io.frames import frame_image
from samepix.io.naming import blamed_on
from samepix.runtime.threads import thread_count

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

__all__ = ["frame_image", "read_video"]

_MAX_DECODER_THREADS = 16  # FFmpeg's advice; each thread holds a frame
_EBML_HEADER, _EBML_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def read_video(path: str | os.PathLike[str] | IO[bytes]) -> Iterator[Image]:
    """The frames of a video, each an `Image` over the decoder's own planes, with its ``time``.

    Colour tags, rotation and mirroring are honoured. A clip without tags is limited-range BT.601
    in OpenCV's arithmetic, whatever its size. A damaged or truncated clip gives the frames before
    the fault, and then raises `InputError`.

    Args:
        path: A file, or whatever else PyAV opens, such as a URL or a binary file object.
    """
    try:
        import av
    except ImportError as error:
        raise SamepixError("reading video needs PyAV", hint=install_hint("video")) from error
    target: Any = path
    name = file = None
    if isinstance(path, str | os.PathLike):
        name = target = os.fsdecode(path)
        if "://" not in target:
            # FFmpeg would take all before a colon for a protocol, and stop at a null.
            file, target = target, f"file:{target}"
    elif not hasattr(path, "read"):
        raise InputError(
            f"read_video takes a path, a URL or a binary file object, not a {type(path).__name__}"
        )
    with blamed_on(name):
        if file is not None and "\0" in file:
            raise InputError("a path cannot hold a null character")
        try:
            container = av.open(target, "r", metadata_errors="replace")
        except (av.InvalidDataError, av.EOFError) as error:
            raise InputError("not a video, or one that is empty, truncated or damaged") from error
        try:
            stream = _video_stream(container)
        except BaseException:
            container.close()
            raise
    return _frames(container, stream, name, file)


def _video_stream(container: "InputContainer") -> "VideoStream":
    from av.stream import Disposition

    moving = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    # FFmpeg offers to draw any text file as a terminal would.
    if not moving or container.format.name == "tty":
        raise InputError("it has no video stream")
    stream = next((s for s in moving if s.disposition & Disposition.default), moving[0])
    decoder = stream.codec_context
    if decoder is None:
        raise InputError("this build of PyAV has no decoder for its codec")
    if fault := size_error(decoder.height, decoder.width):
        raise fault
    decoder.thread_type = "AUTO"
    decoder.thread_count = min(thread_count(), _MAX_DECODER_THREADS)
    return stream


def _frames(
    container: "InputContainer", stream: "VideoStream", name: str | None, file: str | None
) -> Iterator[Image]:
    start = float((stream.start_time or 0) * (stream.time_base or 0))
    decoded = _decoded(container, stream, file)
    with container:
        index = 0
        while True:
            with blamed_on(name, index):
                image = next(decoded, None)
            if image is None:
                return
            time = None if image.time is None else image.time - start
            yield make_image(spec_of(image), planes_of(image), time)
            index += 1


def _decoded(
    container: "InputContainer", stream: "VideoStream", file: str | None
) -> Iterator[Image]:
    empty = True
    for packet in container.demux(stream):
        # In place of a packet cut short, ask the decoder for the frames that it still holds.
        for frame in stream.decode(None if packet.is_corrupt else packet):
            if frame.is_corrupt:
                raise InputError("the video is truncated or damaged here")
            if fault := size_error(frame.height, frame.width):
                raise fault
            empty = False
            yield frame_image(frame, orient=True)
        if packet.is_corrupt:
            raise InputError("the video is truncated or damaged here")
    # To FFmpeg, a file that stops between two packets has simply ended.
    promised = max(_indexed_bytes(stream), _declared_bytes(file))
    if 0 < (size := container.size or 0) < promised:
        raise InputError(f"the video is truncated: it has {size:,} bytes of at least {promised:,}")
    if empty:
        raise InputError("the video has no frames")


def _indexed_bytes(stream: "VideoStream") -> int:
    """Where the last frame ends by an MP4's index."""
    if "mp4" not in stream.container.format.name or not len(stream.index_entries):
        return 0
    last = stream.index_entries[len(stream.index_entries) - 1]
    return last.pos + last.size


def _declared_bytes(file: str | None) -> int:
    """The length that an AVI, Matroska or WebM file gives itself; 0 if it gives none."""
    if file is None or not os.path.isfile(file):
        return 0
    with open(file, "rb") as opened:
        head = opened.read(256)
    if head.startswith(b"RIFF"):
        length = int.from_bytes(head[4:8], "little")
        return 0 if length == 0xFFFFFFFF else length + 8
    before, _, after = head.partition(_EBML_SEGMENT)
    if not (before.startswith(_EBML_HEADER) and after):
        return 0
    # The leading zeros count a number's further bytes, and all ones means that it is unknown.
    width = 9 - after[0].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(after[:width], "big") & unknown
    return 0 if length == unknown else len(before) + len(_EBML_SEGMENT) + width + length
