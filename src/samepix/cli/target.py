"""Where ``samepix run`` puts its result: what that can hold, and how it gets there whole."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from samepix.cli import contents
from samepix.cli.overwriting import Output
from samepix.cli.terminal import WrongCall
from samepix.cli.writers import WRITERS
from samepix.errors import SamepixError, brief, one_of, shown

STANDARD_OUTPUT = "-"
_FOLDER_MANIFEST = "manifest.json"
_IN_A_FOLDER = re.compile(rf"shard-\d+\.({'|'.join(WRITERS)})|manifest\.json|\.DS_Store")


@dataclass(frozen=True)
class Destination:
    """A file, a folder of shards or a stream. With no format, the rows are dropped."""

    name: str | None
    format: str | None = None
    is_stream: bool = False
    is_folder: bool = False
    shard_rows: int | None = None

    @classmethod
    def named(
        cls, name: str | None, shard_format: str | None, shard_rows: int | None
    ) -> "Destination":
        if name == "":
            raise WrongCall("-o takes the name of a file or a folder, and this one is empty")
        target = cls(None) if name is None else cls._by_name(name)
        if not target.is_folder:
            if (shard_format, shard_rows) != (None, None):
                raise WrongCall("shards go into a folder", hint="name one, as in -o shards/")
            return target
        if shard_format not in (None, *WRITERS):
            raise WrongCall(f"--shard-format takes {one_of(WRITERS)}, not {brief(shard_format)}")
        if shard_rows is not None and shard_rows < 1:
            raise WrongCall(f"--shard-rows takes a positive integer, not {shard_rows}")
        target.check_replaceable()
        return cls(name, shard_format or "npy", is_folder=True, shard_rows=shard_rows)

    @classmethod
    def _by_name(cls, name: str) -> "Destination":
        suffix = os.path.splitext(name)[1].lower().removeprefix(".")
        format = suffix if suffix in WRITERS else None
        if name == STANDARD_OUTPUT:
            return cls(name, "npy", is_stream=True)
        if os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name)):
            is_kept = not os.path.samefile(name, os.devnull)
            return cls(name, (format or "npy") if is_kept else None, is_stream=True)
        if os.path.isdir(name) or not suffix:
            return cls(name, is_folder=True)
        if format is None:
            raise WrongCall(
                "-o takes a name that ends in .npy, .npz or .safetensors, or a folder for shards, "
                f"not {shown(name)}"
            )
        return cls(name, format)

    @property
    def path(self) -> Path | None:
        """The file or folder that is replaced, if there is one."""
        return None if self.name is None or self.is_stream else Path(os.path.realpath(self.name))

    @property
    def manifest(self) -> str | None:
        if self.name is None or self.is_stream:
            return None
        if self.is_folder:
            return os.path.join(self.name, _FOLDER_MANIFEST)
        return f"{self.path if os.path.islink(self.name) else self.name}.{_FOLDER_MANIFEST}"

    @property
    def manifest_draft(self) -> str:
        """Its spool, which has its name so that one too long fails before the work."""
        name = os.path.basename(self.manifest or _FOLDER_MANIFEST)
        return f"result/{name}" if self.is_folder else f"manifest/{name}"

    def draft(self, shard: int) -> str:
        return f"result/shard-{shard:06}.{self.format}" if self.is_folder else "result"

    def needs_one_shape(self, difference: str) -> None:
        if self.format not in (None, "npz"):
            advice = "--shard-format npz" if self.is_folder else "-o NAME.npz"
            raise WrongCall(
                f"the rows differ, so one .{self.format} cannot hold them: {difference}",
                hint=f"use {advice}, which holds an array for each",
            )

    def needs_type(self, dtype: str) -> None:
        if dtype == "bfloat16" and self.format in ("npy", "npz"):
            raise WrongCall(
                "NumPy's files cannot hold bfloat16",
                hint="write safetensors, or Cast to float16 or float32",
            )

    def check_replaceable(self) -> None:
        """A folder is swapped whole, so it may hold nothing but an earlier run's shards."""
        if self.path is None or not os.path.exists(self.path):
            return
        if not self.path.is_dir():
            raise WrongCall(f"{self.name} is a file, so it cannot be the folder for shards")
        advice = f"name a new folder, such as {os.path.join(self.name or '', 'shards', '')}"
        if os.path.ismount(self.path) or self.path.samefile(os.curdir):
            raise WrongCall(f"the folder {self.name} cannot be swapped for a new one", hint=advice)
        names = sorted(os.listdir(self.path))
        foreign = [name for name in names if not _IN_A_FOLDER.fullmatch(name)]
        if names and not foreign and not contents.MANIFEST.is_ours(self.path / _FOLDER_MANIFEST):
            foreign = [name for name in names if not name.startswith(".")]
        if foreign:
            raise WrongCall(
                f"the folder {self.name} holds {foreign[0]}, which samepix did not write",
                hint=advice,
            )

    def outputs(self, publishing: bool) -> Iterator[Output]:
        """Yield each file that may be replaced, with what takes its place.

        A run that was stopped while ``publishing`` may have left its file without a manifest.
        """
        if self.name is None or self.is_stream:
            return
        yield self.manifest, contents.MANIFEST
        if not self.is_folder:
            yield self.name, (contents.BARE_ROWS if publishing else contents.ROWS)[str(self.format)]
            return
        for format, content in contents.BARE_ROWS.items():
            yield from ((str(shard), content) for shard in Path(self.name).glob(f"*.{format}"))

    def publish(self, drafts: Path) -> None:
        """Move the finished drafts into place. After a kill, this may be called again."""
        result = drafts / "result"
        if self.path is None:
            if self.name is not None and self.format is not None:
                _send(result, self.name)
        elif self.is_folder:
            if result.exists() and self.path.exists():
                self.check_replaceable()
                shutil.copymode(self.path, result)
                self.path.rename(drafts / "replaced")
            if result.exists():
                result.rename(self.path)
        else:
            manifest = Path(f"{self.path}.{_FOLDER_MANIFEST}")
            if result.exists():
                if self.path.exists():
                    shutil.copymode(self.path, result)
                manifest.unlink(missing_ok=True)  # it must never describe other rows
                result.replace(self.path)
            if (drafts / self.manifest_draft).exists():
                (drafts / self.manifest_draft).replace(manifest)


def _send(result: Path, name: str) -> None:
    with writing(name), result.open("rb") as file:
        if name == STANDARD_OUTPUT:
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        else:
            with open(name, "wb") as stream:
                shutil.copyfileobj(file, stream)


@contextmanager
def writing(name: str) -> Iterator[None]:
    """Say what it was that could not be written."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "standard output" if name == STANDARD_OUTPUT else shown(name)
        raise SamepixError(f"cannot write {name}: {error.strerror or error}") from error
