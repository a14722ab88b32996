"""Opens a path, a URL, bytes or a file object with FFmpeg, as often as a reader needs to."""

import io
import os
import threading
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import av
from av.container import InputContainer
from av.stream import Discard, Disposition

from samepix.core.limits import size_error
from samepix.errors import Hint, InputError
from samepix.io.naming import blamed_on

# Demuxers that open other files or sockets. FFmpeg picks them by content, so an upload could use
# one to read its neighbours. Each is allowed only for a name with one of these suffixes.
_PLAYLIST_SUFFIXES = {
    "avisynth": (".avs",),
    "concat": (".ffconcat", ".ffcat"),
    "dash": (".mpd",),
    "hls": (".m3u8", ".m3u"),
    "imf": (),
    "sdp": (".sdp",),
    "vapoursynth": (".vpy",),
    "vobsub": (),
}
_STREAMING_PLAYLISTS = ("dash", "hls")  # a server's URL for these often has no suffix
_BUFFER_BYTES = 1 << 16


class VideoSource:
    """Where a video comes from.

    Attributes:
        name: The path or URL, for errors.
        timeout: The seconds to wait for a server; None if there is no server or no limit.
        has_random_access: Whether it is a regular file, bytes or a seekable file object.
    """

    def __init__(self, given: Any, timeout: float | None) -> None:
        self.name: str | None = None
        self.timeout: float | None = None
        self._url: str | None = None
        self._path: str | None = None  # only of a regular file
        self._file: Any = None
        self._start, self._lock = 0, threading.Lock()
        if isinstance(given, str | os.PathLike):
            self.name = os.fsdecode(given)
            self._use_name(self.name, timeout)
        elif isinstance(given, bytes | bytearray | memoryview):
            self._file = io.BytesIO(given)
        elif isinstance(given, io.TextIOBase):
            raise InputError("the file is open in text mode", hint="open it with 'rb'")
        elif hasattr(given, "read"):
            self._file = given
        else:
            raise InputError(
                "read_video takes a path, a URL, bytes or a binary file object, "
                f"not a value of type {type(given).__name__}"
            )
        with blamed_on(self.name):
            self.has_random_access = self._path is not None or _is_seekable(self._file)
            if self._file is not None and self.has_random_access:
                self._start = self._file.tell()

    def _use_name(self, name: str, timeout: float | None) -> None:
        if "\0" in name:
            raise InputError("a path cannot contain a null character", file=name)
        if "://" in name and not name.startswith("file://"):
            self._url, self.timeout = name, timeout
            return
        path = name.removeprefix("file://")
        if os.path.isfile(path):
            # The file may be reopened after the working directory has changed.
            path = self._path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self._url = f"file:{path}"  # or FFmpeg would take what precedes a colon for a protocol

    def can_reopen(self, container: InputContainer) -> bool:
        """Return whether opening it again gives the same video, unlike a pipe or a live stream."""
        if self.has_random_access or container.format.name == "image2":
            return True
        is_download = (self._url or "").startswith(("http://", "https://"))
        is_playlist = container.format.name in _PLAYLIST_SUFFIXES
        return is_download and not is_playlist and bool(container.size)

    def open_bytes(self) -> io.BufferedReader | None:
        """Return the encoded bytes as a file with a position of its own, if that is possible."""
        if self._path is not None:
            return open(self._path, "rb")
        if not self.has_random_access:
            return None
        return io.BufferedReader(_Cursor(self._file, self._start, self._lock))

    def open_container(self) -> InputContainer:
        options = {"format_whitelist": _format_whitelist(self._allowed_playlists())}
        if self._path is not None:
            options["pattern_type"] = "none"  # a file that exists is not a pattern like %04d.png
        if self.timeout is not None:
            options["rw_timeout"] = str(round(self.timeout * 1e6))  # PyAV's does not cover seeks
        target = self._url or self.open_bytes() or self._file
        try:
            return av.open(
                target,
                "r",
                container_options=options,
                metadata_errors="replace",
                buffer_size=_BUFFER_BYTES,
                timeout=self.timeout,
            )
        except (av.ExitError, av.TimeoutError) as error:
            raise self.timeout_error() from error
        except (av.InvalidDataError, av.EOFError) as error:
            raise InputError("not a video, or one that is empty, truncated or damaged") from error
        except av.ArgumentError as error:
            raise InputError(
                "not a video, or a playlist that refers to other files",
                hint="a playlist is followed only if its name ends in .m3u8, .mpd, .ffconcat "
                "or .sdp",
            ) from error

    def _allowed_playlists(self) -> frozenset[str]:
        url = self._url or ""
        is_remote = bool(url) and not url.startswith("file:")
        path = (urlsplit(url).path if is_remote else url).lower()
        by_suffix = [name for name, ends in _PLAYLIST_SUFFIXES.items() if path.endswith(ends)]
        return frozenset([*by_suffix, *(_STREAMING_PLAYLISTS if is_remote else ())])

    def timeout_error(self) -> InputError:
        limit = "in time" if self.timeout is None else f"within {self.timeout:g} s"
        return InputError(
            f"timed out: the server sent no video {limit}",
            hint=Hint(
                "check the URL, or raise timeout", command_line="check the URL, or raise --timeout"
            ),
        )


def video_stream(container: InputContainer) -> av.VideoStream:
    """Return the container's default video stream, and tell the demuxer to skip the others."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    # FFmpeg offers to draw any text file as a terminal would.
    if not streams or container.format.name == "tty":
        raise InputError("it has no video stream")
    stream = next((s for s in streams if s.disposition & Disposition.default), streams[0])
    if stream.codec_context is None:
        raise InputError("this build of PyAV has no decoder for its codec")
    if error := size_error(stream.codec_context.height, stream.codec_context.width):
        raise error
    for other in container.streams:
        if other.index != stream.index:
            other.discard = Discard.all
    return stream


@cache
def _format_whitelist(playlists: frozenset[str]) -> str:
    return ",".join(sorted(av.formats_available - (_PLAYLIST_SUFFIXES.keys() - playlists)))


def _is_seekable(file: Any) -> bool:
    can_seek = hasattr(file, "seek") and hasattr(file, "tell")
    return can_seek and (not hasattr(file, "seekable") or file.seekable())


class _Cursor(io.RawIOBase):
    """Reads a shared file from ``start`` on, with its own position. It never closes the file."""

    def __init__(self, file: Any, start: int, lock: threading.Lock) -> None:
        self._file, self._start, self._lock = file, start, lock
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            with self._lock:
                self._file.seek(0, os.SEEK_END)
                offset += self._file.tell() - self._start
        elif whence == os.SEEK_CUR:
            offset += self._position
        self._position = max(offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._lock:
            self._file.seek(self._start + self._position)
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
