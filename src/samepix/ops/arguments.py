"""Lifts numbers out of op arguments, so that ops that differ only in those share their tapes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from samepix.core.symbolic import Number
from samepix.ops.base import Op


class Lifted(NamedTuple):
    """Ops in whose `Op._row_arguments` each number is replaced by its type, and those numbers."""

    ops: tuple[Op, ...]
    numbers: list[Number]


def lifted(ops: Sequence[Op]) -> Lifted:
    numbers: list[Number] = []

    def type_of(number: Number) -> type:
        numbers.append(number)
        return type(number)

    return Lifted(_mapped(ops, type_of), numbers)


def filled(ops: Sequence[Op], numbers: Sequence[Number]) -> tuple[Op, ...]:
    """Undo `lifted`, putting these numbers in place of the types."""
    remaining = iter(numbers)
    return _mapped(ops, lambda _: next(remaining))


def _mapped(ops: Sequence[Op], function: Callable[[Any], Any]) -> tuple[Op, ...]:
    def mapped(value: Any) -> Any:
        if type(value) is tuple:
            return tuple([mapped(each) for each in value])
        return None if value is None else function(value)

    def copy_of(op: Op) -> Op:
        # The arguments were validated when the op was built.
        return op._unchecked(**{name: mapped(getattr(op, name)) for name in op._row_arguments})

    return tuple([copy_of(op) if op._row_arguments else op for op in ops])
