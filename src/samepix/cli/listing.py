"""From paths on the command line to files: folders, globs and lists, in a stable order."""

import codecs
import glob
import io
import os
import re
import sqlite3
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from samepix.cli.terminal import say
from samepix.errors import InputError, SamepixError
from samepix.io.files import file_source
from samepix.io.source import Reading

# Content says what a file is. A name says only that what cannot be read is a broken image.
_IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"}
    | {".avif", ".heic", ".heif", ".jxl", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".qoi"}
)
_VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv", ".3gp", ".mxf"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".y4m", ".h264", ".h265", ".hevc"}
)
# Of JPEG, PNG, GIF and TIFF. Text may well begin as a BMP or a PPM does.
_SURE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
_LIST_SUFFIXES = (".txt", ".lst", ".list")
_NAMED_IN_A_NOTE = 3
_LONGEST_LINE = 1 << 15  # Windows' longest path


class Entry(NamedTuple):
    """An image or a video, or why a path gives neither."""

    path: str
    is_video: bool = False
    size: int = 0
    modified: int = 0
    error: str | None = None


_Found = Entry | str  # a bare path is passed over
_Above = tuple[tuple[int, int], ...]  # the device and inode of each folder on the way here


def listed(arguments: Sequence[str]) -> Iterator[Entry]:
    """The files that the arguments stand for. One with an image's extension is not opened."""
    for argument in arguments:
        is_there = os.path.lexists(argument)
        if os.path.isdir(argument):
            empty = "there are no images in it; a video is given by its own name"
            yield from _sifted(argument, _in_folder(argument), empty)
        elif not is_there and argument.startswith("@"):
            yield from _sifted(argument, _in_list(argument), "it lists no image or video")
        elif not is_there and re.search(r"[*?\[]", argument):
            yield from _sifted(argument, _matching(argument), "no image or video matches it")
        else:
            yield _named(argument)


def _failed(path: str, cause: object) -> Entry:
    return Entry(path, error=f"{path}: {cause}")


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _sifted(argument: str, found: Iterable[_Found], if_empty: str) -> Iterator[Entry]:
    taken = passed_over = 0
    names = []
    for entry in found:
        if isinstance(entry, Entry):
            taken += 1
            yield entry
        else:
            passed_over += 1
            if passed_over <= _NAMED_IN_A_NOTE:
                names.append(entry.removeprefix(os.path.join(argument, "")))
    if passed_over:
        shown = ", ".join(names) + ", ..." * (passed_over > len(names))
        say(f"{argument}: passed over {passed_over} hidden or not an image: {shown}")
    if not taken:
        yield _failed(argument, if_empty)


def _named(path: str) -> Entry:
    """Whatever is named and is no image is tried as a video."""
    try:
        status = os.stat(path)
    except OSError as error:
        return _failed(path, error.strerror)
    if not stat.S_ISREG(status.st_mode):
        return _failed(path, "not a file or a folder; save it as a file first")
    is_video = not _is_image(path, status)
    if is_video and _suffix(path) in _LIST_SUFFIXES:
        return _failed(path, f"not an image; if it is a list of files, write @{path}")
    return Entry(path, is_video, status.st_size, status.st_mtime_ns)


def _file(path: str, status: os.stat_result, videos: bool) -> _Found:
    if not stat.S_ISREG(status.st_mode):
        return path
    is_image = _is_image(path, status)
    if is_image or (videos and _suffix(path) in _VIDEO_SUFFIXES):
        return Entry(path, not is_image, status.st_size, status.st_mtime_ns)
    return path


def _is_image(path: str, status: os.stat_result) -> bool:
    """True of a broken image too."""
    if _suffix(path) in _IMAGE_SUFFIXES:
        return True
    if status.st_size == 0 or not os.access(path, os.R_OK):
        return False
    try:
        file_source(path, Reading(orient=False))
    except InputError:
        with open(path, "rb") as file:
            return file.read(8).startswith(_SURE_SIGNATURES)
    return True


def _in_folder(folder: str, above: _Above = (), videos: bool = False) -> Iterator[_Found]:
    try:
        if (here := _identity(folder)) in above:  # a link back up the tree
            yield folder
            return
        for name in _sorted(entry.name for entry in os.scandir(folder)):
            path = os.path.join(folder, name)
            if not name.startswith("."):
                yield from _below(path, (*above, here), videos)
            elif not name.endswith(".part"):  # this run's own work is not worth a note
                yield path
    except OSError as error:
        yield _failed(folder, error.strerror)


def _identity(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _below(path: str, above: _Above, videos: bool) -> Iterable[_Found]:
    try:
        status = os.stat(path)
    except OSError as error:  # as with a link to nothing
        lost = _suffix(path) in _IMAGE_SUFFIXES or (videos and _suffix(path) in _VIDEO_SUFFIXES)
        return [_failed(path, error.strerror) if lost else path]
    if stat.S_ISDIR(status.st_mode):
        return _in_folder(path, above, videos)
    return [_file(path, status, videos)]


def _matching(pattern: str) -> Iterator[_Found]:
    """``**`` can match a path twice, or both a folder and what is in it; each counts once."""
    last = None
    for path in _sorted(_expanded(os.path.expanduser(pattern))):
        if last is None or not os.path.join(path, "").startswith(last):
            last = os.path.join(path, "")
            parents = Path(os.path.abspath(path)).parents if os.path.isdir(path) else ()
            yield from _below(path, tuple(map(_identity, parents)), videos=True)


def _expanded(pattern: str) -> Iterator[str]:
    """`glob`'s own ``**`` would follow a link back up the tree again and again."""
    parts = pattern.replace("/", os.sep).split(os.sep)
    if "**" not in parts:
        yield from glob.iglob(pattern)
        return
    place = parts.index("**")
    head, rest = os.sep.join([*parts[:place], ""]), os.sep.join(parts[place + 1 :]) or "*"
    for top in glob.iglob(head) if place else [""]:
        for folder in _folders(top, ()):
            yield from _expanded(glob.escape(folder) + rest)


def _folders(folder: str, above: _Above) -> Iterator[str]:
    """It and all that are below it, each ending in a separator."""
    if (here := _identity(folder or os.curdir)) not in above:
        yield folder
        for inner in glob.iglob(f"{glob.escape(folder)}*{os.sep}"):
            yield from _folders(inner, (*above, here))


def _sorted(paths: Iterable[str]) -> Iterator[str]:
    """By the bytes of each name in a path. SQLite sorts on disk what outgrows a few megabytes."""
    separator = os.fsencode(os.sep)
    keys = ((os.fsencode(path).replace(separator, b"\0"),) for path in paths)
    try:
        with closing(sqlite3.connect("")) as database:
            database.execute("CREATE TABLE paths (key BLOB)")
            database.executemany("INSERT INTO paths VALUES (?)", keys)
            for (key,) in database.execute("SELECT key FROM paths ORDER BY key"):
                yield os.fsdecode(key.replace(b"\0", separator))
    except sqlite3.OperationalError as error:
        raise SamepixError(f"cannot sort the names in a temporary file: {error}") from error


def _in_list(argument: str) -> Iterator[_Found]:
    path = os.path.expanduser(argument[1:])
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            # Windows PowerShell's `>` writes UTF-16.
            is_wide = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            text = io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8-sig", "surrogateescape")
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                if "\0" in line or len(line) == _LONGEST_LINE:
                    raise UnicodeError
                yield from _on_line(
                    line.removesuffix("\n"), os.path.dirname(path), argument, number
                )
    except OSError as error:
        yield _failed(argument, error.strerror)
    except UnicodeError:
        yield _failed(argument, "not a list of files; save it as UTF-8 text, with one path a line")


def _on_line(line: str, home: str, argument: str, number: int) -> Iterator[_Found]:
    """A line is trimmed, unquoted or a comment only if it is no file's name as it stands."""
    place = f"{argument}, line {number}"
    paths = _meanings(line, home)
    if not paths:
        line = line.strip()
        if not line or line.startswith("#"):
            return
        if len(line) > 1 and line[0] == line[-1] and line[0] in "\"'":
            line = line[1:-1]
        paths = _meanings(os.path.expanduser(line), home)
    if not paths:
        is_text = not re.search("[\udc80-\udcff]", line)
        advice = "a line is one path and nothing else" if is_text else "save the list as UTF-8"
        yield Entry(line, error=f"{place}: {line}: there is no such file; {advice}")
        return
    found = _file(paths[0], os.stat(paths[0]), videos=True)
    if isinstance(found, Entry) and not os.path.samefile(paths[0], paths[-1]):
        advice = "run from the list's folder, or list whole paths"
        found = Entry(line, error=f"{place}: it could be {paths[0]} or {paths[1]}; {advice}")
    yield found


def _meanings(path: str, home: str) -> list[str]:
    """The path from the working folder and from the list's own, where it is there."""
    both = dict.fromkeys([path, os.path.join(home, path)] if path else [])
    return [meaning for meaning in both if os.path.exists(meaning)]
