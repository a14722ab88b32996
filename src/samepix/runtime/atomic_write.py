"""Atomic file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from samepix.errors import InputError, shown


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of ``path`` only if the block ends without an error."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{os.urandom(8).hex()}.part"
    try:
        # A pipe or /dev/null is written to; renaming over it would destroy it.
        is_special = target.exists() and not target.is_file()
        with target.open("wb") if is_special else draft.open("xb") as file:
            yield file
        if not is_special:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {shown(path)}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
