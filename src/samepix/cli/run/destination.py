"""The output of ``samepix run``: what it can hold, and how it is replaced atomically."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from samepix.cli.outputs import kinds
from samepix.cli.outputs.array_writers import WRITERS
from samepix.cli.outputs.overwrite_guard import Output
from samepix.cli.terminal import STANDARD_OUTPUT, UsageError, writing
from samepix.errors import brief, one_of, shown

_FOLDER_MANIFEST = "manifest.json"
_SHARD_FOLDER_FILES = re.compile(rf"shard-\d+\.({'|'.join(WRITERS)})|manifest\.json|\.DS_Store")


@dataclass(frozen=True)
class Destination:
    """A file, a folder of shards or a stream. With no format, the rows are discarded."""

    name: str | None
    format: str | None = None
    is_stream: bool = False
    is_folder: bool = False
    shard_rows: int | None = None

    @classmethod
    def from_options(
        cls, name: str | None, shard_format: str | None, shard_rows: int | None
    ) -> "Destination":
        if name == "":
            raise UsageError("-o takes the name of a file or a folder, not an empty string")
        destination = cls(None) if name is None else cls._by_name(name)
        if not destination.is_folder:
            if (shard_format, shard_rows) != (None, None):
                raise UsageError("shards need an output folder", hint="name one, as in -o shards/")
            return destination
        if shard_format not in (None, *WRITERS):
            raise UsageError(f"--shard-format takes {one_of(WRITERS)}, not {brief(shard_format)}")
        if shard_rows is not None and shard_rows < 1:
            raise UsageError(f"--shard-rows takes a positive integer, not {shard_rows}")
        destination.check_replaceable()
        return cls(name, shard_format or "npy", is_folder=True, shard_rows=shard_rows)

    @classmethod
    def _by_name(cls, name: str) -> "Destination":
        suffix = os.path.splitext(name)[1].lower().removeprefix(".")
        format = suffix if suffix in WRITERS else None
        if name == STANDARD_OUTPUT:
            return cls(name, "npy", is_stream=True)
        if os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name)):
            is_null = os.path.samefile(name, os.devnull)
            return cls(name, None if is_null else (format or "npy"), is_stream=True)
        if os.path.isdir(name) or not suffix:
            return cls(name, is_folder=True)
        if format is None:
            raise UsageError(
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
        """The manifest's draft. It has the final name, so a name that is too long fails early."""
        name = os.path.basename(self.manifest or _FOLDER_MANIFEST)
        return f"result/{name}" if self.is_folder else f"manifest/{name}"

    def draft(self, shard: int) -> str:
        return f"result/shard-{shard:06}.{self.format}" if self.is_folder else "result"

    def check_mixed_shapes(self, difference: str) -> None:
        if self.format not in (None, "npz"):
            hint = "--shard-format npz" if self.is_folder else "-o NAME.npz"
            raise UsageError(
                f"the rows differ, so one .{self.format} cannot hold them: {difference}",
                hint=f"use {hint}, which holds an array for each",
            )

    def check_dtype(self, dtype: str) -> None:
        if dtype == "bfloat16" and self.format in ("npy", "npz"):
            raise UsageError(
                "NumPy's files cannot hold bfloat16",
                hint="write safetensors, or Cast to float16 or float32",
            )

    def check_replaceable(self) -> None:
        """Raise unless the folder holds only an earlier run's shards, as it is replaced whole."""
        if self.path is None or not os.path.exists(self.path):
            return
        if not self.path.is_dir():
            raise UsageError(f"{self.name} is a file, so it cannot be the folder for shards")
        hint = f"name a new folder, such as {os.path.join(self.name or '', 'shards', '')}"
        if os.path.ismount(self.path) or self.path.samefile(os.curdir):
            raise UsageError(f"the folder {self.name} cannot be replaced by a new one", hint=hint)
        names = sorted(os.listdir(self.path))
        foreign = [name for name in names if not _SHARD_FOLDER_FILES.fullmatch(name)]
        if names and not foreign and not kinds.MANIFEST.is_ours(self.path / _FOLDER_MANIFEST):
            foreign = [name for name in names if not name.startswith(".")]
        if foreign:
            raise UsageError(
                f"the folder {self.name} holds {foreign[0]}, which samepix did not write", hint=hint
            )

    def outputs(self, publishing: bool) -> Iterator[Output]:
        """Yield each file that may be replaced, with the kind of output that replaces it.

        A run that was stopped while ``publishing`` may have left its file without a manifest.
        """
        if self.name is None or self.is_stream:
            return
        yield self.manifest, kinds.MANIFEST
        if not self.is_folder:
            arrays = kinds.ARRAYS_WITHOUT_MANIFEST if publishing else kinds.ARRAYS
            yield self.name, arrays[str(self.format)]
            return
        for format, kind in kinds.ARRAYS_WITHOUT_MANIFEST.items():
            yield from ((str(shard), kind) for shard in Path(self.name).glob(f"*.{format}"))

    def publish(self, drafts: Path) -> None:
        """Move the finished drafts into place. If it is interrupted, it can be called again."""
        result = drafts / "result"
        if self.path is None:
            if self.name is not None and self.format is not None:
                _copy_to_stream(result, self.name)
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


def _copy_to_stream(result: Path, name: str) -> None:
    with writing(name), result.open("rb") as file:
        if name == STANDARD_OUTPUT:
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        else:
            with open(name, "wb") as stream:
                shutil.copyfileobj(file, stream)
