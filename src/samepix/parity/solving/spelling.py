"""Ops as the shortest Python that builds them."""

from dataclasses import MISSING, fields, replace
from typing import Any

from samepix.errors import PipelineError
from samepix.ops import Normalize, Op
from samepix.pipeline import Pipeline


def op_code(op: Op) -> str:
    """The op with only the settings that are not its defaults."""
    arguments = []
    for index, field in enumerate(fields(op)):
        value = getattr(op, field.name)
        if not _is_default(op, field.name, field.default):
            if field.name == "size" and isinstance(value, tuple) and value[0] == value[1]:
                value = value[0]
            bare = index == 0 and not field.kw_only and not isinstance(op, Normalize)
            arguments.append(literal_code(value) if bare else f"{field.name}={literal_code(value)}")
    return f"{type(op).__name__}({', '.join(arguments)})"


def pipeline_code(pipeline: Pipeline) -> str:
    """A script that builds the pipeline as ``pipe``."""
    lines = [f"    sp.{op_code(op)}," for op in pipeline.ops]
    lines += [] if pipeline.orient else ["    orient=False,"]
    return "\n".join(["import samepix as sp", "", "pipe = sp.Pipeline(", *lines, ")"])


def _is_default(op: Op, name: str, default: Any) -> bool:
    try:
        return default is not MISSING and replace(op, **{name: default}) == op
    except PipelineError:
        return False


def literal_code(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(literal_code, value))}{',' * (len(value) == 1)})"
    if isinstance(value, str):
        return f'"{value}"'
    return repr(value).removesuffix(".0")
