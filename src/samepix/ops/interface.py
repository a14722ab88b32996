"""What other packages may ask of any op. They use no private member of an op themselves."""

from collections.abc import Sequence
from dataclasses import MISSING, fields, replace
from typing import Any

from samepix import ops
from samepix.core.device_traits import traits_of
from samepix.core.spec import ImageSpec
from samepix.errors import brief
from samepix.ops.base import Category, Op, Region
from samepix.ops.contracts import EXACT, Contract, Promise
from samepix.ops.steps import Step


def op_types() -> dict[str, type[Op]]:
    """Return the op classes that the package exports, and that can therefore be saved."""
    classes = {name: each for name, each in vars(ops).items() if isinstance(each, type)}
    return {name: each for name, each in classes.items() if issubclass(each, Op) and each is not Op}


def name_of(op: Op) -> str:
    return op._name


def arguments_of(op: Op) -> dict[str, Any]:
    """Return the keyword arguments that build an equal op."""
    return op._arguments()


def describe(op: Op) -> str:
    """Return the op as Python code, with every argument that has a value, defaults included."""
    required = {field.name for field in fields(op) if field.default is MISSING}
    given = [
        f"{name}={describe(value) if isinstance(value, Op) else brief(value)}"
        for name, value in op._arguments().items()
        if value is not None or name in required
    ]
    return f"{type(op).__name__}({', '.join(given)})"


def category_of(op: Op) -> Category:
    return op._category


def is_pointwise(op: Op) -> bool:
    return op._category in (Category.ELEMENTWISE, Category.POINTWISE)


def region_kinds(op: Op) -> tuple[str, ...]:
    """Return the keys of `REGION_KINDS` that the op takes, if it needs a call's ``regions``."""
    return op._regions


def per_image_count(op: Op) -> int | None:
    """Return the number of images that the op's `PerImage` arguments are for, if it has any."""
    return len(op._each) or None


def for_image(op: Op, index: int) -> Op:
    """Return the op with one image's values in place of its `PerImage` arguments."""
    return op._each[index] if op._each else op


def depends_on_batch(op: Op) -> bool:
    """Return whether an image's result depends on its index in the call, or on other images."""
    return bool(op._each) or (isinstance(op, ops.Pad) and op.to_largest)


def steps_of(op: Op, spec: ImageSpec) -> Sequence[Step]:
    """Return the steps of an op that takes no regions and has no `PerImage` argument."""
    return op._steps(spec)


def promises_of(op_type: type[Op]) -> dict[str, Promise]:
    return dict(op_type._promises)


def contract(op: Op, spec: ImageSpec, device: str, region: Region | None = None) -> Contract:
    """Return the op's contract for such an image on the named device.

    Without a ``region``, the contract covers every region that the op takes.
    """
    traits = traits_of(device)
    found = op._contract(spec, traits, region)
    return replace(found, device=EXACT) if traits.is_reference else found
