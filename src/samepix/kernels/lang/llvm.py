"""A builder that writes LLVM IR as text."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from samepix.kernels.lang import expr
from samepix.kernels.lang.expr import I32, I64, POINTER, Builder, Expr, Operand, Type, Variable

_ELEMENTS = {"bool": "i1", "f16": "half", "f32": "float", "f64": "double"}
# The instruction of each operator, for integers and for floats.
_INSTRUCTIONS = {
    "+": ("add", "fadd"),
    "-": ("sub", "fsub"),
    "*": ("mul", "fmul"),
    "/": ("sdiv", "fdiv"),
    "%": ("srem", "frem"),
    "&": ("and",),
    "|": ("or",),
    "^": ("xor",),
    "<<": ("shl",),
    ">>": ("ashr",),
    "==": ("icmp eq", "fcmp oeq"),
    "!=": ("icmp ne", "fcmp une"),
    "<": ("icmp slt", "fcmp olt"),
    "<=": ("icmp sle", "fcmp ole"),
    ">": ("icmp sgt", "fcmp ogt"),
    ">=": ("icmp sge", "fcmp oge"),
}


def type_name(type: Type) -> str:
    element = _ELEMENTS.get(type.element, type.element)
    return f"<{type.lanes} x {element}>" if type.lanes else element


def typed(x: Expr) -> str:
    return f"{type_name(x.type)} {x.text}"


def _mangled(type: Type) -> str:
    element = "p0" if type.element == "ptr" else type.element
    return f"v{type.lanes}{element}" if type.lanes else element


def _literal(value: float, element: str) -> str:
    if element[0] != "f":
        assert value == int(value), "an integer expression was given a fraction"
        return str(int(value))
    exact = float(np.float32(value)) if element == "f32" else float(value)
    return "0x" + struct.pack(">d", exact).hex()


def _intrinsic(name: str) -> "Callable[[Function, Expr], Expr]":
    return lambda function, x: function.generic(name, x)


class Module:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.functions: list[str] = []

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *self.functions])


class Function(Builder):
    """A void function. Scalars are broadcast to vectors, and pointer offsets are in bytes."""

    index_type = I64

    def __init__(self, module: Module, name: str, parameters: Sequence[Type]) -> None:
        self.module, self.name = module, name
        self.arguments = [Expr(self, f"%a{i}", type) for i, type in enumerate(parameters)]
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def finish(self, attributes: str = "", convention: str = "") -> None:
        parameters = ", ".join(map(typed, self.arguments))
        head = f"define {convention} void @{self.name}({parameters}) nounwind"
        body = "\n".join([*self._prologue, *self._lines, "ret void"])
        # A library call in a loop, even one that never runs, would spill every vector to the stack.
        self.module.functions.append(f'{head} "no-builtins" {attributes} {{\n{body}\n}}')

    def _fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def emit(self, instruction: str, type: Type) -> Expr:
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return Expr(self, name, type)

    def perform(self, instruction: str) -> None:
        self._lines.append(instruction)

    def call(self, name: str, type: Type | None, *arguments: Expr) -> Expr:
        """Call an intrinsic by its full ``name``."""
        result = "void" if type is None else type_name(type)
        parameters = ", ".join(type_name(argument.type) for argument in arguments)
        self.module.declarations[name] = f"declare {result} @{name}({parameters})"
        instruction = f"call {result} @{name}({', '.join(map(typed, arguments))})"
        if type is not None:
            return self.emit(instruction, type)
        self.perform(instruction)
        return arguments[0]

    def generic(self, name: str, *arguments: Operand) -> Expr:
        """Call an intrinsic whose arguments and result all have one type."""
        unified = self._unified(*arguments)
        return self.call(f"llvm.{name}.{_mangled(unified[0].type)}", unified[0].type, *unified)

    # Values

    def constant(self, value: float, type: Type) -> Expr:
        if type.lanes:
            return self.vector([value] * type.lanes, type.element)
        return Expr(self, _literal(value, type.element), type)

    def vector(self, values: Sequence[float], element: str) -> Expr:
        name = type_name(Type(element))
        items = ", ".join(f"{name} {_literal(value, element)}" for value in values)
        return Expr(self, f"<{items}>", Type(element, len(values)))

    def splat(self, x: Expr, lanes: int) -> Expr:
        if x.type.lanes == lanes:
            return x
        return self.shuffle([self.from_lanes([x])], [0] * lanes)

    def from_lanes(self, scalars: Sequence[Expr]) -> Expr:
        result = Expr(self, "poison", Type(scalars[0].type.element, len(scalars)))
        for lane, x in enumerate(scalars):
            instruction = f"insertelement {typed(result)}, {typed(x)}, i32 {lane}"
            result = self.emit(instruction, result.type)
        return result

    def lane(self, x: Expr, index: int) -> Expr:
        return self.emit(f"extractelement {typed(x)}, i32 {index}", Type(x.type.element))

    def shuffle(self, sources: Sequence[Expr], lanes: Sequence[int]) -> Expr:
        """Return the given lanes of the concatenation of vectors that have the same type."""
        if len(sources) > 2:
            padded = [*sources, sources[0]]
            both = range(2 * sources[0].type.lanes)
            pairs = [self.shuffle(padded[i : i + 2], both) for i in range(0, len(sources), 2)]
            return self.shuffle(pairs, lanes)
        operands = f"{typed(sources[0])}, {typed(sources[-1])}, {typed(self.vector(lanes, 'i32'))}"
        return self.emit(f"shufflevector {operands}", Type(sources[0].type.element, len(lanes)))

    def _unified(self, *operands: Operand, lanes: int = 0) -> list[Expr]:
        types = [x.type for x in operands if isinstance(x, Expr)]
        assert len({type.element for type in types}) == 1, f"mixed types: {types}"
        type = Type(types[0].element, max(lanes, *[type.lanes for type in types]))
        return [
            self.splat(x, type.lanes) if isinstance(x, Expr) else self.constant(x, type)
            for x in operands
        ]

    def binary(self, symbol: str, a: Operand, b: Operand) -> Expr:
        if isinstance(a, Expr) and a.type == POINTER and symbol == "+":
            offset = self.index(b)
            instruction = f"getelementptr i8, {typed(a)}, {typed(offset)}"
            return self.emit(instruction, offset.type.of("ptr"))
        a, b = self._unified(a, b)
        if symbol == "/" and a.type.element == "i32" and a.type.lanes and b.text[0] == "%":
            # No processor divides integer vectors, and float64 holds these quotients exactly.
            return self.convert(self.float64(a) / self.float64(b), "i32")
        operation = _INSTRUCTIONS[symbol][a.type.is_float]
        type = a.type.of("bool") if symbol in expr.COMPARISONS else a.type
        return self.emit(f"{operation} {typed(a)}, {b.text}", type)

    def where(self, condition: Expr, then: Operand, otherwise: Operand, /) -> Expr:
        if not isinstance(then, Expr) and not isinstance(otherwise, Expr):
            then = self.constant(then, Type("f64") if isinstance(then, float) else I64)
        a, b = self._unified(then, otherwise, lanes=condition.type.lanes)
        return self.emit(f"select {typed(condition)}, {typed(a)}, {typed(b)}", a.type)

    def _cast(self, operation: str, x: Expr, type: Type) -> Expr:
        if x.type == type:
            return x
        return self.emit(f"{operation} {typed(x)} to {type_name(type)}", type)

    def convert(self, x: Expr, element: str) -> Expr:
        type = x.type.of(element)
        if x.type.element == "bool":
            return self._cast("uitofp" if type.is_float else "zext", x, type)
        if x.type.is_float != type.is_float:
            return self._cast("sitofp" if type.is_float else "fptosi", x, type)
        wider, narrower = ("fpext", "fptrunc") if type.is_float else ("sext", "trunc")
        return self._cast(wider if type.bits > x.type.bits else narrower, x, type)

    def zero_extend(self, x: Expr, element: str) -> Expr:
        return self._cast("zext", x, x.type.of(element))

    def shift_in_zeros(self, x: Expr, bits: int) -> Expr:
        """Shift right as an unsigned number."""
        return self.emit(f"lshr {typed(x)}, {self.constant(bits, x.type).text}", x.type)

    def bitcast(self, x: Expr, element: str) -> Expr:
        lanes = x.type.lanes * x.type.bits // Type(element).bits
        return self._cast("bitcast", x, Type(element, lanes))

    def rint(self, x: Expr, /) -> Expr:
        return self.generic("rint", x)

    def floor(self, x: Expr, /) -> Expr:
        return self.generic("floor", x)

    def fma(self, a: Expr, b: Operand, c: Operand, /) -> Expr:
        return self.generic("fma", a, b, c)

    ceil, trunc, abs, sin, cos = map(_intrinsic, ("ceil", "trunc", "fabs", "sin", "cos"))

    # Memory

    def stack(self, nbytes: int) -> Expr:
        name = self._fresh("%s")
        self._prologue.append(f"{name} = alloca [{nbytes} x i8], align 64")
        return Expr(self, name, POINTER)

    def load(self, address: Expr, type: Type) -> Expr:
        return self.emit(f"load {type_name(type)}, {typed(address)}, align 1", type)

    def reload(self, address: Expr, type: Type) -> Expr:
        """Emit a load that the optimiser can neither remove nor move."""
        return self.emit(f"load volatile {type_name(type)}, {typed(address)}, align 1", type)

    def load_index(self, address: Expr) -> Expr:
        return self.convert(self.load(address, I32), "i64")

    def store(self, address: Expr, value: Expr) -> None:
        self.perform(f"store {typed(value)}, {typed(address)}, align 1")

    def stream(self, address: Expr, value: Expr) -> None:
        """Store past the cache, at a multiple of the value's size. `fence` must follow."""
        alignment, hint = value.type.nbytes, "!nontemporal !{i32 1}"
        self.perform(f"store {typed(value)}, {typed(address)}, align {alignment}, {hint}")

    def fence(self) -> None:
        self.perform("fence seq_cst")

    def copy(self, target: Expr, source: Expr, nbytes: Expr) -> None:
        """Copy with the C library's memcpy, which suits whole rows."""
        volatile = self.constant(0, Type("bool"))
        self.call("llvm.memcpy.p0.p0.i64", None, target, source, nbytes, volatile)

    def copy_few(self, target: Expr, source: Expr, nbytes: Expr, element: str) -> None:
        with self.loop(0, nbytes, Type(element).nbytes) as offset:
            self.store(target + offset, self.load(source + offset, Type(element)))

    def opaque(self, constant: Expr, register: str) -> Expr:
        """Hide a constant from the optimiser, which would otherwise pick slower instructions."""
        name, type = self._fresh("%k"), type_name(constant.type)
        self._prologue.append(f'{name} = call {type} asm "", "={register},0"({typed(constant)})')
        return Expr(self, name, constant.type)

    def prefetch(self, address: Expr, level: int = 2) -> None:
        """Prefetch a line into a cache level. L2 allows more requests in flight than L1."""
        read, locality, data = (self.constant(value, I32) for value in (0, 4 - level, 1))
        self.call("llvm.prefetch.p0", None, address, read, locality, data)

    def distance(self, start: Expr, end: Expr) -> Expr:
        return self.address_value(end) - self.address_value(start)

    def address_value(self, address: Expr) -> Expr:
        return self._cast("ptrtoint", address, I64)

    def uninitialized(self, type: Type) -> Variable:
        name = self._fresh("%s")
        self._prologue.append(f"{name} = alloca {type_name(type)}")
        slot = Expr(self, name, POINTER)

        def write(value: Operand) -> None:
            self.store(slot, value if isinstance(value, Expr) else self.constant(value, type))

        return Variable(lambda: self.load(slot, type), write)

    def variable(self, initial: Expr) -> Variable:
        variable = self.uninitialized(initial.type)
        variable.value = initial
        return variable

    # Control

    @contextmanager
    def when(self, condition: Expr, rarely: bool = False) -> Iterator[None]:
        with self.when_else(condition, rarely) as otherwise:
            yield
            otherwise()

    @contextmanager
    def when_else(self, condition: Expr, rarely: bool = False) -> Iterator[Callable[[], None]]:
        """Yield a function to call once, which ends the first branch and starts the other."""
        if rarely:
            never = self.constant(0, condition.type)
            condition = self.call("llvm.expect.i1", condition.type, condition, never)
        body, other, end = self._fresh("then"), self._fresh("else"), self._fresh("end")
        self.perform(f"br {typed(condition)}, label %{body}, label %{other}\n{body}:")
        yield lambda: self.perform(f"br label %{end}\n{other}:")
        self.perform(f"br label %{end}\n{end}:")

    @contextmanager
    def loop_at_least_once(self, count: Expr) -> Iterator[Expr]:
        counter = self.variable(self.index(0))
        body, end = self._fresh("body"), self._fresh("end")
        self.perform(f"br label %{body}\n{body}:")
        yield counter.value
        counter.value += 1
        self.perform(f"br {typed(counter.value < count)}, label %{body}, label %{end}\n{end}:")

    @contextmanager
    def repeat_while(self, condition: Callable[[], Expr]) -> Iterator[None]:
        head, body, end = self._fresh("head"), self._fresh("body"), self._fresh("end")
        self.perform(f"br label %{head}\n{head}:")
        self.perform(f"br {typed(condition())}, label %{body}, label %{end}\n{body}:")
        yield
        self.perform(f"br label %{head}\n{end}:")
