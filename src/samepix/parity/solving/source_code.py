"""Formats ops as the shortest Python that builds them."""

from collections.abc import Callable
from dataclasses import MISSING, fields, replace
from typing import Any

import numpy as np

from samepix.arithmetic.normalization import NORMALIZATIONS
from samepix.errors import PipelineError
from samepix.ops import Letterbox, Normalize, Op, Pad, PerImage
from samepix.ops.interface import arguments_of, for_image, per_image_count
from samepix.pipeline import Pipeline, keyword_arguments

_USUAL_DIVISORS = (1.0, 255.0, 65535.0)  # the values that a rule or an unset divisor may have


def op_code(op: Op) -> str:
    """Return the op with only the settings that are not its defaults."""
    arguments = []
    for index, field in enumerate(fields(op)):
        value = getattr(op, field.name)
        if not _is_default(op, field.name, field.default):
            is_square = field.name == "size" and isinstance(value, tuple) and value[0] == value[1]
            code = literal_code(value[0]) if is_square else _setting(op, field.name, literal_code)
            bare = index == 0 and not field.kw_only and not isinstance(op, Normalize)
            arguments.append(code if bare else f"{field.name}={code}")
    return f"{type(op).__name__}({', '.join(arguments)})"


def full_op_code(op: Op) -> str:
    """Return the op with every setting that has a value, defaults too."""
    given = [name for name, value in arguments_of(op).items() if value is not None]
    return f"{type(op).__name__}({', '.join(f'{x}={_setting(op, x, repr)}' for x in given)})"


def pipeline_code(pipeline: Pipeline) -> str:
    """Return a script that builds the pipeline as ``pipe``."""
    arguments = [*[f"sp.{op_code(op)}" for op in pipeline.ops], *keyword_arguments(pipeline)]
    imports = ["import numpy as np"] if any("np.float32(" in x for x in arguments) else []
    lines = [f"    {argument}," for argument in arguments]
    return "\n".join([*imports, "import samepix as sp", "", "pipe = sp.Pipeline(", *lines, ")"])


def literal_code(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(literal_code, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, str):
        return f'"{value}"'
    return repr(value).removesuffix(".0")


def _is_default(op: Op, name: str, default: Any) -> bool:
    try:
        return default is not MISSING and replace(op, **{name: default}) == op
    except PipelineError:
        return False


def _setting(op: Op, name: str, formatter: Callable[[Any], str]) -> str:
    """Format float32 numbers briefly, and name their type if the result depends on it."""
    value = getattr(op, name)
    short = _shortened(value)
    if short == value or _is_rounded_to_float32(op, name, short):
        return formatter(short)
    if isinstance(value, PerImage) or np.any(np.float32(value) != np.float64(value)):
        return formatter(value)
    return f"np.float32({formatter(short)})"


def _shortened(value: Any) -> Any:
    """Replace each float32 number by the shortest decimal that rounds to it."""
    if isinstance(value, PerImage):
        return PerImage([_shortened(each) for each in value.values])
    if isinstance(value, tuple):
        return tuple(map(_shortened, value))
    is_single = isinstance(value, float) and float(np.float32(value)) == value
    return float(str(np.float32(value))) if is_single else value


def _is_rounded_to_float32(op: Op, name: str, short: Any) -> bool:
    """Return whether the op computes with the same constants if the setting is ``short``."""
    if not isinstance(op, Normalize):
        return isinstance(op, Pad | Letterbox)
    other = replace(op, **{name: short})
    return all(
        _constants(for_image(op, row)) == _constants(for_image(other, row))
        for row in range(per_image_count(op) or 1)
    )


def _constants(op: Any) -> list[Any]:
    divisors = [op.divisor] if isinstance(op.divisor, float) else _USUAL_DIVISORS
    formulas = (NORMALIZATIONS[op.like](np.array(op.mean), np.array(op.std), x) for x in divisors)
    return [constant.tolist() for formula in formulas for constant in formula]
