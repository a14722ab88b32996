"""Lifts the arguments that differ from row to row out of ops, so that the rows share one tape."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from samepix.ops.base import Op
from samepix.symbolic import Number


@dataclass(frozen=True, slots=True)
class Slot:
    """Stands in an op's argument for one of a row's numbers."""

    index: int
    type: type


def lifted(op: Op, names: Collection[str], numbers: list[Number]) -> Op:
    """Return the op with `Slot`s in these arguments, whose values are appended to ``numbers``."""

    def slot(value: Any) -> Slot | None:
        if value is None:
            return None
        numbers.append(value)
        return Slot(len(numbers) - 1, type(value))

    return _mapped(op, [name for name in op._row_arguments if name in names], slot)


def filled(ops: Sequence[Op], numbers: Sequence[Number]) -> Sequence[Op]:
    def number(value: Any) -> Any:
        return numbers[value.index] if isinstance(value, Slot) else value

    return [_mapped(op, op._row_arguments, number) for op in ops] if numbers else ops


def slots_of(ops: Sequence[Op]) -> Iterator[Slot]:
    found: list[Any] = []
    for op in ops:
        _mapped(op, op._row_arguments, found.append)
    return (value for value in found if isinstance(value, Slot))


def _mapped(op: Op, names: Sequence[str], function: Callable[[Any], Any]) -> Op:
    """Return a copy whose numbers in these arguments are mapped. They were checked before."""

    def mapped(value: Any) -> Any:
        return tuple(map(mapped, value)) if isinstance(value, tuple) else function(value)

    if not names:
        return op
    copy = object.__new__(type(op))
    vars(copy).update(vars(op), **{name: mapped(getattr(op, name)) for name in names})
    return copy
