"""The disk cache of compiled kernels, which one user's processes share without a lock.

An entry is machine code, so it is loaded only if no other user can have written it. A corrupt entry
is rebuilt, and an unwritable cache is ignored.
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
# Kernel generators cannot import these packages, and hashing them would slow every start.
_UNHASHED_FOLDERS = {
    *("__pycache__", "bench", "cli", "export", "importers", "io", "models", "ocr", "parity"),
    *("dropin", "testing"),
}
_DIGEST_BYTES = hashlib.sha256().digest_size
# Matches entries and their temporary files. Other files in the folder must not be deleted.
_ENTRY_NAME = re.compile(r"[0-9a-f]{40}\.kernel(\.[0-9a-f]{16})?")
# Where the system supports it, do not follow symbolic links or block on a pipe.
_SAFE_OPEN_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def cached(key: object, build: Callable[[], bytes]) -> bytes:
    """Return the result of ``build``, from disk if possible. ``repr(key)`` must identify it."""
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
    """Return a hash of the generators' source, or None in a frozen program, which has none."""
    paths = []
    for folder, inner, names in os.walk(package):
        inner[:] = set(inner) - _UNHASHED_FOLDERS
        paths += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    digest = hashlib.sha256()
    for path in sorted(paths):
        with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.digest() if paths else None


def _folder() -> Path | None:
    """Return the cache folder, or None for a user without a home, as in some containers."""
    with suppress(RuntimeError):
        if chosen := os.environ.get(CACHE_VARIABLE):
            return Path(chosen).expanduser()
        import platformdirs

        return platformdirs.user_cache_path("samepix").expanduser()
    return None


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags | _SAFE_OPEN_FLAGS, 0o600)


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
    """Write an entry atomically. A symbolic link at ``path`` is replaced, never followed."""
    temporary = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        with open(temporary, "xb", opener=_open_privately) as file:
            file.write(entry)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _trim(folder: Path) -> None:
    """Delete the least recently used entries. Other processes may do so at the same time."""
    entries = []
    for entry in os.scandir(folder):
        if _ENTRY_NAME.fullmatch(entry.name):
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                entries.append((status.st_mtime_ns, status.st_size, entry.path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            with suppress(OSError):
                os.unlink(path)
