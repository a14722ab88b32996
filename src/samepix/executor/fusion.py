"""Collects the launches of one run, fusing elementwise work into the kernel that feeds it."""

import math
from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import ceil_div
from samepix.executor.kernels.context import THREADS, Instruction
from samepix.executor.tensors import (
    TYPES,
    Computation,
    Deferred,
    Fields,
    Shape,
    Storage,
    TensorView,
    Value,
    bits_of,
    check_fits,
    common_shape,
    dense_tensor,
    type_of,
)

# Each tensor takes a binding, of which WebGPU guarantees 8: these, the target and the records.
_MAX_READS = 6
_CORE_READS = 2
_MAX_DEPTH = 48
_MAX_FLOAT16 = float(np.finfo(np.float16).max)


class PlannedLaunch(NamedTuple):
    """A core and the elementwise program that follows it, for no particular device."""

    node: str
    core: Computation
    program: tuple[Instruction, ...]
    operands: dict[str, TensorView]  # the target comes first
    fields: Fields


class LaunchRecorder:
    def __init__(self, half: bool) -> None:
        self.half = half
        self.node = "the model"
        self.steps: list[PlannedLaunch] = []
        self._constants: dict[tuple[int, str], TensorView] = {}

    def empty(self, shape: Shape, dtype: str, wide: bool = False) -> TensorView:
        stored_as = "float16" if self.half and dtype == "float32" and not wide else dtype
        return dense_tensor(Storage(stored_as, math.prod(shape)), dtype, shape)

    def tensor(self, value: Value, wide: bool = False) -> TensorView:
        """Store the value if necessary. With ``wide``, it stays float32 in half precision."""
        if isinstance(value, TensorView):
            return value
        if isinstance(value, np.ndarray):
            return self._constant(value, value.dtype.name)
        if value.stored is None:
            value.stored = self.write(value, self.empty(value.shape, value.dtype, wide))
        return value.stored

    def dense(self, value: Value) -> TensorView:
        tensor = self.tensor(value)
        if tensor.dense:
            return tensor
        wide = tensor.storage.dtype == "float32"
        return self.write(tensor, self.empty(tensor.shape, tensor.dtype, wide))

    def weights(self, value: Value) -> TensorView:
        """Store a product's factor. In half precision, a constant that fits becomes float16."""
        if not (self.half and isinstance(value, np.ndarray) and value.dtype == np.float32):
            return self.tensor(value)
        fits = max(value.max(initial=0), -value.min(initial=0)) <= _MAX_FLOAT16
        return self._constant(value, "float16" if fits else "float32")

    def _constant(self, array: Array, stored_as: str) -> TensorView:
        if stored_as not in TYPES:
            raise ValueError(f"{stored_as} is not among the engine's types, {', '.join(TYPES)}")
        if stored_as == "int64":
            check_fits(array)
        made = dense_tensor(Storage(stored_as, array.size, array), array.dtype.name, array.shape)
        return self._constants.setdefault((id(array), stored_as), made)

    def computed(self, core: Computation, shape: Shape, dtype: str) -> Deferred:
        return Deferred("core", (), shape, dtype, core)

    def apply(self, function: str, *given: Value | float, dtype: str | None = None) -> Deferred:
        """Apply an elementwise function. Plain numbers get the type of the first value."""
        first = next(type_of(x) for x in given if not isinstance(x, int | float))
        values = [np.array(x, first) if isinstance(x, int | float) else x for x in given]
        shape = common_shape(*[value.shape for value in values])
        core, depth = None, 0
        arguments: list[Value] = []
        reads: frozenset[int] = frozenset()
        for index, value in enumerate(values):
            if isinstance(value, Deferred):
                later = sum(not _is_number(other) for other in values[index + 1 :])
                later += _CORE_READS if core or value.core else 0
                if (
                    value.stored is None
                    and value.shape == shape
                    and (core is None or value.core is None or value.core is core)
                    and len(reads | value.reads) + later <= _MAX_READS
                    and value.depth < _MAX_DEPTH
                ):
                    core, reads = core or value.core, reads | value.reads
                    depth = max(depth, value.depth)
                    arguments.append(value)
                    continue
            if not _is_number(value):
                value = self.tensor(value)
                reads |= {id(value)}
            arguments.append(value)
        return Deferred(function, tuple(arguments), shape, dtype or first, core, reads, depth + 1)

    def write(self, value: Value, target: TensorView) -> TensorView:
        if 0 in target.shape:
            return target
        program = _Program(target.shape)
        program.add(value if isinstance(value, Deferred) else self.tensor(value))
        core = program.core or Computation("map", (), {}, {}, blocks_for(target.shape))
        operands = {"target": target, **core.operands, **program.operands}
        fields = {"shape": target.shape, "numbers": program.numbers, **core.fields}
        for name, tensor in operands.items():
            fields[name] = (tensor.offset, *tensor.strides)
        self.steps.append(
            PlannedLaunch(self.node, core, tuple(program.instructions), operands, fields)
        )
        return target


def blocks_for(shape: Shape) -> int:
    """Return the number of blocks that has a thread for each element."""
    return ceil_div(math.prod(shape), THREADS)


def _is_number(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.size == 1 and value.dtype.name in TYPES


class _Program:
    """An expression as a list of instructions, in which each value follows its arguments."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._indices: dict[int, int] = {}
        self.instructions: list[Instruction] = []
        self.operands: dict[str, TensorView] = {}
        self.numbers: list[int] = []
        self.core: Computation | None = None

    def add(self, value: Value) -> int:
        if id(value) not in self._indices:
            instruction = self._instruction(value)
            self._indices[id(value)] = len(self.instructions)
            self.instructions.append(instruction)
        return self._indices[id(value)]

    def _instruction(self, value: Value) -> Instruction:
        dtype = type_of(value)
        if isinstance(value, np.ndarray):
            self.numbers.append(bits_of(value.item(), dtype))
            return Instruction("number", dtype, (len(self.numbers) - 1,))
        if isinstance(value, TensorView):
            index = len(self.operands)
            self.operands[f"read {index}"] = value.broadcast(self._shape)
            return Instruction("read", dtype, (index,))
        if value.function == "core":
            self.core = value.core
        return Instruction(value.function, dtype, tuple(map(self.add, value.arguments)))
