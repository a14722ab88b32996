"""Run-time checks for what a kernel cannot raise: int64 past 32 bits, and indices out of range."""

import math
from collections.abc import Sequence

from samepix.executor.fusion import LaunchRecorder
from samepix.executor.nodes import Node
from samepix.executor.operators import OPERATORS
from samepix.executor.operators.layout import concatenated
from samepix.executor.operators.reductions import reduced
from samepix.executor.tensors import FLOATS, Deferred, TensorView, Value, type_of

GUARD_FLAGS = "\0guard flags"  # an output with a number for each check, positive if it failed
_MAY_OVERFLOW = ("Add", "Sub", "Mul", "Neg", "Pow", "ReduceMean")
_OVERFLOW = "has an int64 that needs more than the 32 bits in which the engine 'samepix' computes"


def words_of(name: str) -> str:
    """Return the name under which an int64 input is also given as pairs of int32."""
    return f"\0words of {name}"


class Guards:
    def __init__(self, rec: LaunchRecorder) -> None:
        self._rec = rec
        self._flags: list[TensorView] = []
        self.messages: list[str] = []

    def check_input(self, name: str, words: TensorView) -> None:
        self._rec.node = f"the input {name!r}"
        low, high = (words.sliced(1, range(n, n + 1)) for n in (0, 1))
        self._add(self._rec.apply("needs high word", low, high))

    def check_result(self, node: Node, arguments: Sequence[Value | None], result: Value) -> None:
        """Check indices, and detect int64 overflow by computing the node again in floats."""
        rec, (first, *rest) = self._rec, arguments
        if first is None:
            return
        if node.kind == "Gather" and isinstance(rest[0], TensorView | Deferred):
            self._check_indices(rest[0], first.shape[node.get("axis", 0)])
        if type_of(result) != "int64":
            return
        if node.kind == "Cast" and type_of(first) in FLOATS:
            estimate = first
        elif node.kind in _MAY_OVERFLOW:
            is_mean = node.kind == "ReduceMean"
            others = rest if is_mean else [x if x is None else self._floats(x) for x in rest]
            estimate = OPERATORS[node.kind].lower(rec, node, self._floats(first), *others)
            if is_mean:  # it is the sum that must fit
                terms = math.prod(first.shape) // max(math.prod(result.shape), 1)
                estimate = rec.apply("multiply", estimate, terms)
        else:
            return
        self._add(rec.apply("overflows", estimate, dtype="int32"))

    def _check_indices(self, indices: Value, length: int) -> None:
        rec = self._rec
        nearest = rec.apply("at most", rec.apply("at least", indices, -length), length - 1)
        flags = rec.apply("where", rec.apply("equal", indices, nearest), 0, 1, dtype="int32")
        self._add(flags, f"has an index outside an axis of length {length}")

    def _floats(self, x: Value) -> TensorView:
        return self._rec.tensor(self._rec.apply("cast", x, dtype="float32"), wide=True)

    def _add(self, flags: Value, message: str = _OVERFLOW) -> None:
        rec = self._rec
        any_flag = reduced(rec, "max", flags, range(len(flags.shape)))
        self._flags.append(rec.tensor(any_flag).reshaped([1]))
        self.messages.append(f"{rec.node} {message}")

    def outputs(self) -> dict[str, TensorView]:
        return {GUARD_FLAGS: concatenated(self._rec, self._flags, 0)} if self._flags else {}
