"""Expands the folders, globs and lists on the command line into files, in a stable order."""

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

from samepix.cli.inputs import file_types
from samepix.cli.terminal import log
from samepix.errors import InputError, SamepixError, shown

_LIST_SUFFIXES = (".txt", ".lst", ".list")
_MAX_NAMES_IN_NOTE = 3
_VIDEOS, _OTHERS = "video(s), which must be given by name or by a glob", "hidden or not an image"
_NOT_A_FILE = "not a file or a folder; save it as a file first"
_MAX_LINE_LENGTH = 1 << 15  # Windows' longest path


class ListedFile(NamedTuple):
    """An image file or a video file, or the error for a path that is neither."""

    path: str
    is_video: bool = False
    size: int = 0
    modified: int = 0
    error: str | None = None

    @property
    def is_url(self) -> bool:
        """Whether it is a video's URL. Unlike a file, that has no size and no date."""
        return self.is_video and not self.modified and is_video_url(self.path)

    @property
    def version(self) -> tuple[str, int, int, bool]:
        """The values that change when the file does. The wording of an error is left out."""
        return self.path, self.size, self.modified, self.error is None


_Found = ListedFile | str  # a string is the path of a file that is skipped
_Ancestors = tuple[tuple[int, int], ...]  # the device and inode of each parent folder


def list_files(arguments: Sequence[str]) -> Iterator[ListedFile]:
    """Yield the files that the arguments name, in order."""
    for argument in arguments:
        exists = os.path.lexists(argument)
        if os.path.isdir(argument):
            empty = "there are no images in it; videos must be given by name"
            yield from _report_skipped(argument, _in_folder(argument), empty)
        elif not exists and is_video_url(argument):
            yield ListedFile(argument, is_video=True)
        elif not exists and argument.startswith("@"):
            yield from _report_skipped(argument, _in_list(argument), "it lists no image or video")
        elif not exists and re.search(r"[*?\[]", argument):
            yield from _report_skipped(
                argument, _matching(argument), "no image or video matches it"
            )
        else:
            yield _explicit_file(argument)


def is_video_url(text: str) -> bool:
    """Return whether it is the address of a video file, an HLS playlist or a live stream."""
    if re.match(r"(rtsps?|rtmps?|srt|udp)://", text):
        return True
    match = re.match(r"https?://[^/?#]+(/[^?#]*)", text)
    return bool(match and (file_types.has_video_suffix(match[1]) or match[1].endswith(".m3u8")))


def warn_about_pages(entries: Iterable[ListedFile]) -> Iterator[ListedFile]:
    """Yield the same entries, and print a warning for each multi-page TIFF."""
    for entry in entries:
        if entry.error is None and file_types.suffix(entry.path) in (".tif", ".tiff"):
            with suppress(InputError):  # reported when it is decoded
                if (pages := file_types.tiff_pages(entry.path)) > 1:
                    log(f"warning: {shown(entry.path)}: only the first of {pages} pages is read")
        yield entry


def _failed(path: str, cause: object) -> ListedFile:
    return ListedFile(path, error=f"{shown(path)}: {cause}")


def _report_skipped(argument: str, found: Iterable[_Found], if_empty: str) -> Iterator[ListedFile]:
    """Yield the files that were found, and print a note about those that were skipped."""
    kept = 0
    counts: Counter[str] = Counter()
    names: defaultdict[str, list[str]] = defaultdict(list)
    for entry in found:
        if isinstance(entry, ListedFile):
            kept += 1
            yield entry
            continue
        kind = _VIDEOS if file_types.has_video_suffix(entry) else _OTHERS
        counts[kind] += 1
        if counts[kind] <= _MAX_NAMES_IN_NOTE:
            names[kind].append(shown(entry.removeprefix(os.path.join(argument, ""))))
    for kind, count in counts.items():
        more = ", ..." if count > _MAX_NAMES_IN_NOTE else ""
        log(f"{shown(argument)}: skipped {count} {kind}: {', '.join(names[kind])}{more}")
    if not kept:
        yield _failed(argument, if_empty)


def _explicit_file(path: str) -> ListedFile:
    """Classify a file that was given by name. If it is not an image, it is tried as a video."""
    try:
        status = os.stat(path)
    except OSError as error:
        return _failed(path, "; ".join(filter(None, [error.strerror, _path_hint(path)])))
    if not stat.S_ISREG(status.st_mode):
        return _failed(path, _NOT_A_FILE)
    found = _classify(path, status, videos=True)
    if isinstance(found, ListedFile):
        return found
    if file_types.suffix(path) in _LIST_SUFFIXES:
        return _failed(path, f"not an image; if it is a list of files, write @{shown(path)}")
    return ListedFile(path, True, status.st_size, status.st_mtime_ns)


def _path_hint(path: str) -> str | None:
    """Return the likely reason why a path does not exist, if there is an obvious one."""
    if re.match(r"data:|[a-z][a-z\d+]+://", path, re.IGNORECASE):
        return "a URL is not read, so save it as a file first"
    if os.sep == "/" and "\\" in path:
        return "it has backslashes, as on Windows, and folders here are separated by /"
    if re.search("[\udc80-\udcff]", path):
        return "it is not UTF-8; if it is in a list, save the list as UTF-8"
    return None


def _classify(path: str, status: os.stat_result, videos: bool) -> _Found:
    if not stat.S_ISREG(status.st_mode):
        is_error = file_types.has_image_suffix(path) and not stat.S_ISDIR(status.st_mode)
        return _failed(path, _NOT_A_FILE) if is_error else path
    if file_types.is_camera_raw(path):
        return _failed(path, "camera raw files are not read; export it as a JPEG, PNG or TIFF")
    is_image = file_types.is_image(path)
    if is_image or (videos and file_types.has_video_suffix(path)):
        return ListedFile(path, not is_image, status.st_size, status.st_mtime_ns)
    return path


def _in_folder(folder: str, ancestors: _Ancestors = (), videos: bool = False) -> Iterator[_Found]:
    try:
        if (here := _inode(folder)) in ancestors:  # a symbolic link to a parent folder
            yield folder
            return
        for name in _sorted(entry.name for entry in os.scandir(folder)):
            path = os.path.join(folder, name)
            if not name.startswith("."):
                yield from _under(path, (*ancestors, here), videos)
            elif not name.endswith(".part"):  # a run's own unfinished output needs no note
                yield path
    except OSError as error:
        yield _failed(folder, error.strerror)


def _inode(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _under(path: str, ancestors: _Ancestors, videos: bool) -> Iterable[_Found]:
    try:
        status = os.stat(path)
    except OSError as error:  # such as a broken symbolic link
        is_video = videos and file_types.has_video_suffix(path)
        is_error = is_video or file_types.has_image_suffix(path)
        return [_failed(path, error.strerror) if is_error else path]
    if stat.S_ISDIR(status.st_mode):
        return _in_folder(path, ancestors, videos)
    return [path if file_types.is_sidecar(path) else _classify(path, status, videos)]


def _matching(pattern: str) -> Iterator[_Found]:
    """Yield each file once, although ``**`` can match it twice, or match its folder too."""
    last = None
    for path in _sorted(_expanded(os.path.expanduser(pattern))):
        if last is None or not os.path.join(path, "").startswith(last):
            last = os.path.join(path, "")
            parents = Path(os.path.abspath(path)).parents if os.path.isdir(path) else ()
            yield from _under(path, tuple(map(_inode, parents)), videos=True)


def _expanded(pattern: str) -> Iterator[str]:
    """Yield the matching paths. `glob`'s own ``**`` would follow a cycle of links repeatedly."""
    parts = pattern.replace("/", os.sep).split(os.sep)
    if "**" not in parts:
        yield from glob.iglob(pattern)
        return
    index = parts.index("**")
    head, rest = os.sep.join([*parts[:index], ""]), os.sep.join(parts[index + 1 :]) or "*"
    for top in glob.iglob(head) if index else [""]:
        for folder in _folders(top, ()):
            if folder and not os.access(folder, os.R_OK):
                yield folder  # `glob` would find nothing there, and not say why
            yield from _expanded(glob.escape(folder) + rest)


def _folders(folder: str, ancestors: _Ancestors) -> Iterator[str]:
    """Yield the folder and all its subfolders, each ending in a separator."""
    if (here := _inode(folder or os.curdir)) not in ancestors:
        yield folder
        for inner in glob.iglob(f"{glob.escape(folder)}*{os.sep}"):
            yield from _folders(inner, (*ancestors, here))


def _sorted(paths: Iterable[str]) -> Iterator[str]:
    """Sort paths by the bytes of their components. SQLite spills a long list to disk."""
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
    """Yield the files in a list.

    Folders are skipped, because ``find`` lists them along with their files. A folder of images is
    an error if none of its files is listed.
    """
    path = os.path.expanduser(argument[1:])
    folders: dict[str, str] = {}
    parents: set[str] = set()
    try:
        for number, line in enumerate(_lines(path), 1):
            place = f"{shown(argument)}, line {number}"
            if (found := _parse_line(line, os.path.dirname(path), place)) is None:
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
            hint = "list its files, or give the folder as an argument"
            yield ListedFile(
                folder, error=f"{place}: {shown(folder)} is a folder of images; {hint}"
            )


def _lines(path: str) -> Iterator[str]:
    """Yield the lines of a list. A line that is too long for a path is truncated."""
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
        # Windows PowerShell's `>` writes UTF-16.
        is_utf16 = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        text = io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", "surrogateescape")
        starts_a_line = True
        while piece := text.readline(_MAX_LINE_LENGTH):
            if "\0" in piece:
                raise UnicodeError
            if starts_a_line:
                yield piece.removesuffix("\n")
            starts_a_line = piece.endswith("\n")


def _parse_line(line: str, list_folder: str, place: str) -> _Found | None:
    """Parse a line. Spaces, quotes and ``#`` are special only if no file has that exact name."""
    paths = _candidates(line, list_folder)
    if not paths:
        line = line.strip()
        if not line or line.startswith("#"):
            return None
        if len(line) > 1 and line[0] == line[-1] and line[0] in "\"'":
            line = line[1:-1]
        paths = _candidates(os.path.expanduser(line), list_folder)
    if not paths:
        hint = _path_hint(line) or "each line must hold only a path"
        return ListedFile(line, error=f"{place}: {shown(line)}: there is no such file; {hint}")
    path = paths[0]
    if file_types.is_sidecar(path):
        return path
    found = _classify(path, os.stat(path), videos=True)
    if found == path and os.path.isfile(path) and not file_types.is_text(file_types.head(path)):
        found = _explicit_file(path)
    if isinstance(found, ListedFile) and not os.path.samefile(path, paths[-1]):
        hint = "run from the list's folder, or list absolute paths"
        return ListedFile(line, error=f"{place}: it could be {path} or {paths[1]}; {hint}")
    return found


def _candidates(path: str, list_folder: str) -> list[str]:
    """Return the paths that exist, relative to the working folder and to the list's folder."""
    both = dict.fromkeys([path, os.path.join(list_folder, path)] if path else [])
    return [candidate for candidate in both if os.path.exists(candidate)]
