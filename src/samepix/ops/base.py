"""The base class of ops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import Enum
from typing import Any, ClassVar, Self

from samepix.core.device_traits import DeviceTraits
from samepix.core.spec import ImageSpec
from samepix.errors import PipelineError
from samepix.ops.contracts import EXACT, Bound, Contract, Promise
from samepix.ops.per_image import PerImage
from samepix.ops.steps import Step

PerChannel = float | Sequence[float]
Region = tuple[Any, ...]  # a `Rect`, or the numbers of a float box, a quad or a matrix


class Category(Enum):
    """What an op does to pixels, for code that splits or rearranges a pipeline."""

    ELEMENTWISE = "each value depends only on that value and its channel"
    POINTWISE = "each pixel depends only on that pixel, and stays in its place"
    COPY = "pixels are moved, dropped or padded, and none changes"
    GENERAL = "anything else that gives one result for each image or region"
    SPLIT = "an image gives several rows of the result"


@dataclass(frozen=True)
class Op:
    """One operation of a pipeline. It is immutable, and validates its arguments when built.

    A subclass sets `_promises` and defines `_checked` and `_steps`; its other members have
    defaults. They are private so that users see only an op's arguments. Other packages reach them
    through `samepix.ops.interface`.
    """

    _name: ClassVar[str]  # in error messages; by default the class's name
    _category: ClassVar[Category] = Category.GENERAL
    _promises: ClassVar[Mapping[str, Promise]] = {}  # its rows in the table of contracts
    # The arguments whose numbers are run-time data, so that new values need no new plan.
    _row_arguments: ClassVar[tuple[str, ...]] = ()
    _each: ClassVar[tuple["Op", ...]] = ()  # with `PerImage` arguments, the op for each image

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
        """Return a copy with these arguments, which must be canonical and may contain symbols."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **arguments)
        return copy

    def _checked(self) -> dict[str, object]:
        """Validate the arguments and return canonical values, so that equal ops compare equal."""
        raise NotImplementedError

    def _checked_each(self, varying: dict[str, PerImage]) -> dict[str, object]:
        """Build each image's op, so that `_checked` and `_steps` never see a `PerImage`."""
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
        return {**ops[0]._arguments(), **columns, "_each": tuple(ops)}

    @property
    def _regions(self) -> tuple[str, ...]:
        """The names of the kinds of region that the op takes, if it needs a call's ``regions``."""
        return ()

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        """Return the steps that the op is lowered to for such an image."""
        raise NotImplementedError

    def _steps_for(self, spec: ImageSpec, region: Region) -> Sequence[Step]:
        """Return the steps for one region, if the op has `_regions`."""
        raise NotImplementedError

    def _contract(self, spec: ImageSpec, device: DeviceTraits, region: Region | None) -> Contract:
        """Return the contract for such an image: by default the only promise, on every device."""
        (key,) = self._promises
        return self._promised(key)

    def _promised(self, key: str, on_device: Bound = EXACT) -> Contract:
        return Contract(key, self._promises[key].against, self._promises[key].bound, on_device)
