"""The kernel language with what networks need: several buffers, functions, and fused floats."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from samepix.core.dtypes import ITEMSIZE
from samepix.kernels.lang import float16
from samepix.kernels.lang.dialects import CudaKernel, WgslKernel
from samepix.kernels.lang.expr import F32, I32, Expr
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH, ENTRY, Kernel

_FUNCTIONS = {"exp": "{0}", "log2": "{0}", "exp2": "{0}", "sqrt": "{0}", "tanh": "{0}"}
_FUNCTIONS["fma"] = "{0}, {1}, {2}"


class Operand(NamedTuple):
    name: str
    dtype: str  # as it is stored
    pages: int  # the bindings that it spans

    @property
    def unit(self) -> int:
        """The bytes of one access."""
        return min(ITEMSIZE[self.dtype], 4)


class NetworkKernel(Kernel):
    """The first operand is written, and the others are read. Records start with their addresses."""

    def __init__(self, operands: Sequence[Operand], page_bytes: int | None) -> None:
        super().__init__(operands[0].unit)
        self.operands, self.page_bytes = operands, page_bytes

    def call(self, function: str, *arguments: Expr) -> Expr:
        return self._primitive(function, F32, *arguments)

    def read(self, operand: int, address: Expr) -> Expr:
        raise NotImplementedError

    def from_half(self, bits: Expr) -> Expr:
        return float16.from_float16_bits(self, bits)


class CudaNetworkKernel(NetworkKernel, CudaKernel):
    spellings: ClassVar = CudaKernel.spellings | {
        name: f"{name}f({arguments})" for name, arguments in _FUNCTIONS.items()
    }

    def read(self, operand: int, address: Expr) -> Expr:
        return self.load(address, self.operands[operand].unit)


class WgslNetworkKernel(NetworkKernel, WgslKernel):
    """All operands are bound for writing: most share the arena, which cannot be bound both ways.

    An operand that is larger than a binding spans several, and each access picks its page.
    """

    spellings: ClassVar = WgslKernel.spellings | {
        **{name: f"{name}({arguments})" for name, arguments in _FUNCTIONS.items()},
        **{f"store {unit}": "put({0}, {1});" for unit in (1, 2, 4)},
        "rounded": "{0}",
        "from half": "unpack2x16float(bitcast<u32>({0})).x",
    }

    def read(self, operand: int, address: Expr) -> Expr:
        word, unit = f"get{operand}({address.text})", self.operands[operand].unit
        if unit < 4:
            word = f"({word} >> (u32({address.text} & 3) * 8u)) & {(1 << 8 * unit) - 1}"
        return self._let(word, I32)

    def from_half(self, bits: Expr) -> Expr:
        return self.call("from half", bits)

    def source(self) -> str:
        head = ["@group(0) @binding(0) var<storage, read> records: array<i32>;"]
        for index, operand in enumerate(self.operands):
            element = "atomic<u32>" if index == 0 and operand.unit < 4 else "i32"
            for page in range(operand.pages):
                head.append(
                    f"@group(0) @binding({len(head)}) var<storage, read_write> "
                    f"page{index}_{page}: array<{element}>;"
                )
        head += [*self.declarations, self._setter()]
        head += [self._getter(index) for index in range(1, len(self.operands))]
        head += [
            f"@compute @workgroup_size({BLOCK_WIDTH}, {BLOCK_HEIGHT})",
            f"fn {ENTRY}(@builtin(local_invocation_id) thread: vec3<u32>,",
            "         @builtin(workgroup_id) block: vec3<u32>) {",
        ]
        return "\n".join([*head, *self.lines, "}\n"])

    def _getter(self, operand: int) -> str:
        return f"fn get{operand}(address: i32) -> i32 {{ {self._paged(operand, 'return CELL;')} }}"

    def _setter(self) -> str:
        statement = "CELL = bits;"
        if self.target_itemsize < 4:  # a neighbouring thread may own the rest of the word
            mask = f"{(1 << 8 * self.target_itemsize) - 1}u"
            statement = (
                f"let shift = u32(address & 3) * 8u; atomicAnd(&CELL, ~({mask} << shift)); "
                f"atomicOr(&CELL, (bitcast<u32>(bits) & {mask}) << shift);"
            )
        return f"fn put(address: i32, bits: i32) {{ {self._paged(0, statement + ' return;')} }}"

    def _paged(self, operand: int, statement: str) -> str:
        """The statement, which returns, with CELL as the word at ``address``."""
        branches = []
        for page in reversed(range(self.operands[operand].pages)):
            start = page * (self.page_bytes or 0)
            body = statement.replace("CELL", f"page{operand}_{page}[(address - {start}) >> 2u]")
            branches.append(f"if (address >= {start}) {{ {body} }}" if page else body)
        return " ".join(branches)
