"""Video input through PyAV. Only this module can be imported without it."""

import os
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING

from samepix.errors import SamepixError, install_hint
from samepix.io.video.selection import checked_selection, checked_timeout, skips_damage

if TYPE_CHECKING:
    from samepix.io.video.reader import VideoReader


def read_video(
    path: str | os.PathLike[str] | bytes | IO[bytes],
    *,
    start: float | None = None,
    end: float | None = None,
    step: int = 1,
    fps: float | None = None,
    indices: Iterable[int] | None = None,
    on_error: str = "raise",
    timeout: float | None = 30,
) -> "VideoReader":
    """Open a video, and return an iterator over all of its frames or a sample of them.

    Each frame is an `Image` with a ``time`` and an ``index``. A pipeline converts it to the bytes
    of PyAV's ``to_ndarray(format="rgb24")``, and applies its rotation and mirroring. A sample has
    exactly the frames that decoding everything would give, but decodes only what they need.

    The iterator has ``duration``, ``fps``, ``frame_count``, ``height``, ``width``, ``errors`` and
    ``close()``, and is a context manager.

    Args:
        path: A file, a URL, encoded bytes, a binary file object, or a pattern such as
            ``frames/%04d.png``.
        start: The time of the earliest frame to take, in seconds.
        end: The time at which to stop, which is excluded.
        step: Take every ``step``-th frame, counting from ``start``.
        fps: Take the first frame at or after each ``start + k / fps``. A frame is repeated if it
            is the first for several.
        indices: Take these frames of the whole clip, in this order and with any repeats. Negative
            indices count from the end. Give at most one of ``step``, ``fps`` and ``indices``.
        on_error: With ``raise``, a damaged or truncated clip gives the frames before the damage
            and then raises `InputError`. With ``skip``, the error is added to ``errors``, and
            reading resumes at the next key frame.
        timeout: How many seconds to wait for a URL's server, or None for no limit.

    Examples:
        >>> video = sp.read_video("clip.mp4", step=5)
        >>> video.frame_count, video.fps
        (12, 25.0)
        >>> frames = list(video)
        >>> [frame.index for frame in frames]
        [0, 5, 10]
        >>> sp.load("yolo")(frames).times
        array([0. , 0.2, 0.4])
    """
    selection = checked_selection(start, end, step, fps, indices)
    skip, timeout = skips_damage(on_error), checked_timeout(timeout)
    try:
        import av
    except ImportError as error:
        raise SamepixError("reading video needs PyAV", hint=install_hint("video")) from error
    if not av.__version__.startswith("18."):
        reason = f"reading video needs PyAV 18, not {av.__version__}"
        raise SamepixError(reason, hint=install_hint("video"))
    from samepix.io.video.reader import VideoReader
    from samepix.io.video.source import VideoSource

    return VideoReader(VideoSource(path, timeout), selection, skip)
