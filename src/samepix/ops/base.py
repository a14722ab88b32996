"""What all ops share: checked arguments, and one way to be written down."""

import math
from collections.abc import Collection, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.errors import PipelineError, brief, one_of
from samepix.ops.per_image import PerImage
from samepix.ops.steps import Step

PerChannel = float | Sequence[float]
Region = tuple[Any, ...]  # a `Rect`, or the numbers of a float box, a quad or a matrix
_LARGEST_INTEGER = (1 << 31) - 1


@dataclass(frozen=True)
class Op:
    """One step of a pipeline. An op is immutable, and checks its arguments when it is built."""

    _each: ClassVar[tuple["Op", ...]] = ()  # with `PerImage` arguments, the op of each image
    _name: ClassVar[str]  # in messages
    # The arguments whose numbers are data to the planner, so that new values need no new plan.
    _row_arguments: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls._name = vars(cls).get("_name", cls.__name__)

    def __post_init__(self) -> None:
        varying = {name: each for name, each in vars(self).items() if isinstance(each, PerImage)}
        try:
            checked = self._checked_each(varying) if varying else self._checked()
        except PipelineError as error:
            raise error._replace(op=type(self).__name__) from None
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        return pickles.of_op(self)

    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _unchecked(self, **arguments: Any) -> Self:
        """A copy with these arguments, which are in their canonical form and may hold symbols."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **arguments)
        return copy

    def _checked(self) -> dict[str, object]:
        """The arguments in their one canonical form, so that equal ops compare equal."""
        raise NotImplementedError

    def _checked_each(self, varying: dict[str, PerImage]) -> dict[str, object]:
        """Build each image's op, so that no `_checked` or `_steps` ever meets a `PerImage`."""
        if len({len(each) for each in varying.values()}) > 1:
            given = " and ".join(f"{name} has {len(each)}" for name, each in varying.items())
            raise PipelineError(f"every PerImage needs one value for each image, but {given}")
        ops: list[Op] = []
        for values in zip(*[each.values for each in varying.values()], strict=True):
            try:
                ops.append(replace(self, **dict(zip(varying, values, strict=True))))
            except PipelineError as error:
                reason = f"with item {len(ops)} of PerImage, {error.reason}"
                raise error._replace(reason=reason) from None
        columns = {name: PerImage([getattr(op, name) for op in ops]) for name in varying}
        return {**settings(ops[0]), **columns, "_each": tuple(ops)}

    @property
    def _regions(self) -> tuple[str, ...]:
        """The names of the kinds of region that it takes, if it needs a call's ``regions``."""
        return ()

    def _rows(self) -> int | None:
        """How many images its `PerImage` arguments are for, if it has any."""
        return len(self._each) or None

    def _for_row(self, index: int) -> "Op":
        """This op with one image's values in place of its `PerImage` arguments."""
        return self._each[index] if self._each else self

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        """What this op does to such an image."""
        raise NotImplementedError

    def _steps_for(self, spec: ImageSpec, region: Region) -> Sequence[Step]:
        """What an op with `_regions` does to such an image, for one of them."""
        raise NotImplementedError


def settings(op: Op) -> dict[str, Any]:
    """The keyword arguments that build an equal op."""
    return op._arguments()


def spelt_out(op: Op) -> str:
    """The op as Python, with every setting that has a value, defaults too."""
    required = {field.name for field in fields(op) if field.default is MISSING}
    given = [
        f"{name}={brief(value)}"
        for name, value in settings(op).items()
        if value is not None or name in required
    ]
    return f"{type(op).__name__}({', '.join(given)})"


def choice(name: str, value: object, choices: Collection[object]) -> Any:
    for candidate in choices:
        if isinstance(value, type(candidate)) and value == candidate:
            return candidate
    raise PipelineError(f"{name} must be {one_of(choices)}, not {brief(value)}")


def integer(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise PipelineError(f"{name} must be an integer, not {brief(value)}")
    if not least <= int(value) <= _LARGEST_INTEGER:
        raise PipelineError(
            f"{name} must be from {least} to {_LARGEST_INTEGER:,}, not {brief(value)}"
        )
    return int(value)


def optional_integer(name: str, value: object) -> int | None:
    return None if value is None else integer(name, value)


def items(value: Any) -> list[Any] | None:
    """The items of a list, tuple or array, or None for anything else."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) else None


def pair(name: str, value: object) -> tuple[Any, Any]:
    sides = items(value)
    if sides is None:
        return value, value
    if len(sides) != 2:
        raise PipelineError(f"{name} must be an integer or (height, width), not {brief(value)}")
    return sides[0], sides[1]


def size(name: str, value: object) -> Size:
    height, width = pair(name, value)
    return integer(name, height), integer(name, width)


def number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise PipelineError(f"{name} must be a number, not {brief(value)}")
    if not abs(value) <= 3.4e38 or math.isnan(value):  # type: ignore[operator]
        raise PipelineError(f"{name} must be finite as a float32, not {brief(value)}")
    return float(value) + 0.0  # -0.0 compares equal to 0.0, so it must also act as 0.0


def per_channel(name: str, value: object) -> float | tuple[float, ...]:
    """One number for all channels, or one for each."""
    values = items(value)
    if values is None:
        return number(name, value)
    if not values:
        raise PipelineError(f"{name} is empty", hint="give one number, or one for each channel")
    numbers = tuple(number(name, item) for item in values)
    return numbers[0] if len(numbers) == 1 else numbers


def spread(name: str, value: PerChannel, channels: int) -> tuple[float, ...]:
    """A checked `per_channel` value, with one number for each channel."""
    if not isinstance(value, Sequence):
        return (value,) * channels
    if len(value) != channels:
        raise PipelineError(
            f"{name} has {len(value)} values, but the image has {channels} channel(s) here",
            hint="give one value for each, or put a Convert first",
        )
    return tuple(value)
