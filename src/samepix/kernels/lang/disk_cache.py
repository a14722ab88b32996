"""Compiled kernels on disk, shared by one user's processes without any lock.

An entry is machine code, so it is loaded only if nobody else can have written it. A damaged entry
is rebuilt, and an unwritable cache is done without.
"""

import hashlib
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

CACHE_VARIABLE = "SAMEPIX_CACHE"
MAX_BYTES, MAX_ENTRIES = 64 << 20, 2000
_PACKAGE = Path(__file__).parents[2]
# No kernel's generator can import these, and reading them would slow every start.
_WITHOUT_KERNELS = {
    *("__pycache__", "bench", "cli", "export", "importers", "io", "models", "ocr", "parity"),
    *("dropin", "testing"),
}
_DIGEST_BYTES = hashlib.sha256().digest_size
# An entry, or the draft of one. The folder may also hold files that are not ours to delete.
_OURS = re.compile(r"[0-9a-f]{40}\.kernel(\.[0-9a-f]{16})?")
# Where the system has them: follow no link, and wait for no pipe.
_PLAINLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def cached(key: object, build: Callable[[], bytes]) -> bytes:
    """What ``build`` gives, from disk if it is there. ``repr(key)`` must say all that shapes it."""
    folder, sources = _folder(), _sources_digest(_PACKAGE)
    if folder is None or sources is None:
        return build()
    name = hashlib.sha256(sources + repr(key).encode()).digest()
    path = folder / f"{name[:20].hex()}.kernel"
    with suppress(OSError):
        stored = _read(path)
        digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if digest == hashlib.sha256(name + code).digest():
            with suppress(OSError):
                os.utime(path)
            return code
    code = build()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write(path, hashlib.sha256(name + code).digest() + code)
        _trim(folder)
    return code


@cache
def _sources_digest(package: Path) -> bytes | None:
    """What tells our kernels from another version's. A frozen program has no sources to tell by."""
    paths = []
    for folder, inner, names in os.walk(package):
        inner[:] = set(inner) - _WITHOUT_KERNELS
        paths += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    digest = hashlib.sha256()
    for path in sorted(paths):
        with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.digest() if paths else None


def _folder() -> Path | None:
    """None for a user without a home, as in some containers."""
    with suppress(RuntimeError):
        if chosen := os.environ.get(CACHE_VARIABLE):
            return Path(chosen).expanduser()
        import platformdirs

        return platformdirs.user_cache_path("samepix").expanduser()
    return None


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags | _PLAINLY, 0o600)


def _read(path: Path) -> bytes:
    with open(path, "rb", opener=_open_privately) as file:
        status = os.fstat(file.fileno())
        usable = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_BYTES
        return file.read() if usable and _is_trusted(status) else b""


def _is_trusted(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):  # Windows keeps a user's cache folder private
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _write(path: Path, entry: bytes) -> None:
    """Unlike a user's output file, whatever has the name is replaced, never written through."""
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=_open_privately) as file:
            file.write(entry)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _trim(folder: Path) -> None:
    """Delete the entries that were used longest ago. Other processes may be doing so too."""
    entries = []
    for entry in os.scandir(folder):
        if _OURS.fullmatch(entry.name):
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                entries.append((status.st_mtime_ns, status.st_size, entry.path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            with suppress(OSError):
                os.unlink(path)
