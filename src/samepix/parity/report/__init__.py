"""`Report`: the result of a check, as text, HTML or JSON."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass
from typing import Any

from samepix.errors import InputError, shown
from samepix.parity.diagnosis import Diagnosis
from samepix.parity.report.stage import Stage, repeated_failures
from samepix.parity.solving.source_code import full_op_code
from samepix.runtime.atomic_write import replacing
from samepix.testing.evidence import Tolerance

_VERSION = 1


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `check`. It is true if every stage agrees, and ``str()`` explains it."""

    stages: Sequence[Stage]
    images: int
    findings: Sequence[str] = ()  # what the failing stages mean, in sentences
    diagnosis: Diagnosis | None = None  # why the preprocessing differs, if a fix was found

    def __bool__(self) -> bool:
        return bool(self.stages) and all(self.stages)

    @property
    def headline(self) -> str:
        images = "1 image" if self.images == 1 else f"{self.images:,} images"
        failing = sum(not stage for stage in self.stages)
        if len(self.stages) == 1:
            return f"{'Match' if self else 'Mismatch'}, on {images}."
        if self:
            return f"Match: all {len(self.stages)} comparisons agree, on {images}."
        fail = "fails" if failing == 1 else "fail"
        return f"Mismatch: {failing} of {len(self.stages)} comparisons {fail}, on {images}."

    def __str__(self) -> str:
        causes = () if self.diagnosis is None else self.diagnosis.causes
        advice = [f"Cause: {cause.text}\nFix:   {cause.fix}" for cause in causes]
        stages = [str(stage) for stage in self.stages]
        for at, first in repeated_failures(self.stages).items():
            stages[at] = f"FAIL  {self.stages[at].title}\n      the same as {first.label}"
        return "\n".join([*stages, "", self.headline, *self.findings, *advice])

    __repr__ = __str__  # `assert check(...)` then shows why

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a ``.json`` file, or a ``.html`` page that needs no other file."""
        if saved_as(path) == "json":
            text = json.dumps(as_data(self), indent=2, allow_nan=False) + "\n"
        else:
            from samepix.parity.report.page import page

            text = page(self)
        with replacing(path) as file:
            file.write(text.encode(errors="backslashreplace"))


def saved_as(path: str | os.PathLike[str]) -> str:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".html", ".htm", ".json"):
        raise InputError(f"a report is saved as .html or .json, and {shown(path)} is neither")
    return "json" if suffix == ".json" else "html"


def as_data(report: Report) -> dict[str, Any]:
    found = report.diagnosis
    diagnosis = found and {
        "causes": [asdict(cause) for cause in found.causes],
        "ops": [full_op_code(op) for op in found.pipeline.ops],
        "orient": found.pipeline.orient,
        "bits": found.pipeline.bits,
    }
    return {
        "version": _VERSION,
        "agrees": bool(report),
        "images": report.images,
        "findings": list(report.findings),
        "diagnosis": diagnosis,
        "stages": [{"agrees": bool(stage), **_plain(stage)} for stage in report.stages],
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Tolerance):
        return value._asdict()
    if is_dataclass(value):
        names = [field.name for field in fields(value) if not field.name.startswith("_")]
        return {name: _plain(getattr(value, name)) for name in names}
    # JSON has no such numbers.
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
