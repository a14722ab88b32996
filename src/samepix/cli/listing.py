"""From paths on the command line to files: folders, globs and lists, in a stable order."""

import codecs
import glob
import io
import os
import re
import sqlite3
import stat
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from samepix.cli import formats
from samepix.cli.terminal import say
from samepix.errors import InputError, SamepixError, shown

_LIST_SUFFIXES = (".txt", ".lst", ".list")
_NAMED_IN_A_NOTE = 3
_VIDEOS, _OTHERS = "video(s), which a name or a glob would take", "hidden or not an image"
_NOT_A_FILE = "not a file or a folder; save it as a file first"
_LONGEST_LINE = 1 << 15  # Windows' longest path


class ListedFile(NamedTuple):
    """An image or a video, or why a path gives neither."""

    path: str
    is_video: bool = False
    size: int = 0
    modified: int = 0
    error: str | None = None

    @property
    def version(self) -> tuple[str, int, int, bool]:
        """What changes if the file does. The wording of an error is no part of it."""
        return self.path, self.size, self.modified, self.error is None


_Found = ListedFile | str  # a bare path is skipped
_Above = tuple[tuple[int, int], ...]  # the device and inode of each folder on the way here


def listed(arguments: Sequence[str]) -> Iterator[ListedFile]:
    """The files that the arguments stand for."""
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


def noting_pages(entries: Iterable[ListedFile]) -> Iterator[ListedFile]:
    """Pass the entries on, with a warning for each TIFF of several pages."""
    for entry in entries:
        if entry.error is None and formats.suffix(entry.path) in (".tif", ".tiff"):
            with suppress(InputError):  # reported when it is decoded
                if (pages := formats.tiff_pages(entry.path)) > 1:
                    say(f"warning: {shown(entry.path)}: only the first of {pages} pages is read")
        yield entry


def _failed(path: str, cause: object) -> ListedFile:
    return ListedFile(path, error=f"{shown(path)}: {cause}")


def _sifted(argument: str, found: Iterable[_Found], if_empty: str) -> Iterator[ListedFile]:
    taken = 0
    counts: Counter[str] = Counter()
    names: defaultdict[str, list[str]] = defaultdict(list)
    for entry in found:
        if isinstance(entry, ListedFile):
            taken += 1
            yield entry
            continue
        kind = _VIDEOS if formats.has_video_suffix(entry) else _OTHERS
        counts[kind] += 1
        if counts[kind] <= _NAMED_IN_A_NOTE:
            names[kind].append(shown(entry.removeprefix(os.path.join(argument, ""))))
    for kind, count in counts.items():
        some = ", ".join(names[kind]) + ", ..." * (count > _NAMED_IN_A_NOTE)
        say(f"{shown(argument)}: skipped {count} {kind}: {some}")
    if not taken:
        yield _failed(argument, if_empty)


def _named(path: str) -> ListedFile:
    """Whatever is named and is no image is tried as a video."""
    try:
        status = os.stat(path)
    except OSError as error:
        return _failed(path, "; ".join(filter(None, [error.strerror, _path_advice(path)])))
    if not stat.S_ISREG(status.st_mode):
        return _failed(path, _NOT_A_FILE)
    found = _file(path, status, videos=True)
    if isinstance(found, ListedFile):
        return found
    if formats.suffix(path) in _LIST_SUFFIXES:
        return _failed(path, f"not an image; if it is a list of files, write @{shown(path)}")
    return ListedFile(path, True, status.st_size, status.st_mtime_ns)


def _path_advice(path: str) -> str | None:
    """Return what is plainly wrong with a path that leads to no file."""
    if re.match(r"data:|[a-z][a-z\d+]+://", path, re.IGNORECASE):
        return "a URL is not read, so save it as a file first"
    if os.sep == "/" and "\\" in path:
        return "it has backslashes, as on Windows, and folders here are separated by /"
    if re.search("[\udc80-\udcff]", path):
        return "it is not UTF-8; if it is in a list, save the list as UTF-8"
    return None


def _file(path: str, status: os.stat_result, videos: bool) -> _Found:
    if not stat.S_ISREG(status.st_mode):
        is_lost = formats.has_image_suffix(path) and not stat.S_ISDIR(status.st_mode)
        return _failed(path, _NOT_A_FILE) if is_lost else path
    if formats.is_camera_raw(path):
        return _failed(path, "camera raw files are not read; export it as a JPEG, PNG or TIFF")
    is_image = formats.is_image(path)
    if is_image or (videos and formats.has_video_suffix(path)):
        return ListedFile(path, not is_image, status.st_size, status.st_mtime_ns)
    return path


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
        lost = formats.has_image_suffix(path) or (videos and formats.has_video_suffix(path))
        return [_failed(path, error.strerror) if lost else path]
    if stat.S_ISDIR(status.st_mode):
        return _in_folder(path, above, videos)
    return [path if formats.is_side_file(path) else _file(path, status, videos)]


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
            if folder and not os.access(folder, os.R_OK):
                yield folder  # `glob` would find nothing there, and not say why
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
        # An abandoned listing is closed by whichever thread collects it.
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.execute("CREATE TABLE paths (key BLOB)")
            database.executemany("INSERT INTO paths VALUES (?)", keys)
            for (key,) in database.execute("SELECT key FROM paths ORDER BY key"):
                yield os.fsdecode(key.replace(b"\0", separator))
    except sqlite3.OperationalError as error:
        raise SamepixError(f"cannot sort the names in a temporary file: {error}") from error


def _in_list(argument: str) -> Iterator[_Found]:
    """A folder is skipped, as ``find`` lists it with its files, unless its images would be lost."""
    path = os.path.expanduser(argument[1:])
    folders: dict[str, str] = {}
    parents: set[str] = set()
    try:
        for number, line in enumerate(_lines(path), 1):
            place = f"{shown(argument)}, line {number}"
            if (found := _on_line(line, os.path.dirname(path), place)) is None:
                continue
            if isinstance(found, str) and os.path.isdir(found):
                folders[found] = place
            parent = os.path.abspath(found if isinstance(found, str) else found.path)
            while (parent := os.path.dirname(parent)) not in parents:
                parents.add(parent)
            yield found
    except OSError as error:
        yield _failed(argument, error.strerror)
    except UnicodeError:
        yield _failed(argument, "not a list of files; save it as UTF-8 text, with one path a line")
    for folder, place in folders.items():
        inside = (found for found in _in_folder(folder) if isinstance(found, ListedFile))
        if os.path.abspath(folder) not in parents and any(inside):
            advice = "list its files, or give the folder as an argument"
            yield ListedFile(
                folder, error=f"{place}: {shown(folder)} is a folder of images; {advice}"
            )


def _lines(path: str) -> Iterator[str]:
    """Yield the lines of a list. Of one that is too long for a path, only the start is kept."""
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
        # Windows PowerShell's `>` writes UTF-16.
        is_wide = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        text = io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8-sig", "surrogateescape")
        starts_a_line = True
        while piece := text.readline(_LONGEST_LINE):
            if "\0" in piece:
                raise UnicodeError
            if starts_a_line:
                yield piece.removesuffix("\n")
            starts_a_line = piece.endswith("\n")


def _on_line(line: str, home: str, place: str) -> _Found | None:
    """A line is trimmed, unquoted or a comment only if it is no file's name as it stands."""
    paths = _meanings(line, home)
    if not paths:
        line = line.strip()
        if not line or line.startswith("#"):
            return None
        if len(line) > 1 and line[0] == line[-1] and line[0] in "\"'":
            line = line[1:-1]
        paths = _meanings(os.path.expanduser(line), home)
    if not paths:
        advice = _path_advice(line) or "a line is one path and nothing else"
        return ListedFile(line, error=f"{place}: {shown(line)}: there is no such file; {advice}")
    path = paths[0]
    if formats.is_side_file(path):
        return path
    found = _file(path, os.stat(path), videos=True)
    if found == path and os.path.isfile(path) and not formats.is_text(formats.head(path)):
        found = _named(path)
    if isinstance(found, ListedFile) and not os.path.samefile(path, paths[-1]):
        advice = "run from the list's folder, or list whole paths"
        return ListedFile(line, error=f"{place}: it could be {path} or {paths[1]}; {advice}")
    return found


def _meanings(path: str, home: str) -> list[str]:
    """The path from the working folder and from the list's own, where it is there."""
    both = dict.fromkeys([path, os.path.join(home, path)] if path else [])
    return [meaning for meaning in both if os.path.exists(meaning)]
