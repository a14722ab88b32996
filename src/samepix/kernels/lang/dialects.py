"""The dialects that the GPU kernel language is rendered to: CUDA C and WGSL."""

from collections.abc import Sequence
from typing import ClassVar

from samepix.arithmetic.libm import fma_in_float32
from samepix.core.device_traits import DeviceTraits
from samepix.kernels.lang.expr import F32, I32, Expr, Operand, Type
from samepix.kernels.lang.gpu import (
    BLOCK_HEIGHT,
    BLOCK_WIDTH,
    ENTRY,
    Byte,
    Kernel,
    KernelInterface,
    KernelSource,
)

INLINE_RECORD_BYTES = 3584  # all of a CUDA kernel's arguments together may have 4 KiB
_REGISTER_FILE = 64 << 10  # of one multiprocessor
_FUNCTIONS = ("exp", "log2", "exp2", "sqrt", "tanh")
# A stage's records are in the last argument if `records` is null, so a small launch needs no copy.
# `advance` is assembly because the compiler would otherwise hoist its products out of loops, where
# each takes two registers.
_CUDA_STAGE_PRELUDE = f"""struct InlineRecords {{ long long values[{INLINE_RECORD_BYTES // 8}]; }};
#define RECORD(type, word) \\
    (records ? __ldg((const type*)(records + word)) : *(const type*)((const int*)&inlined + word))
__device__ inline unsigned char* advance(unsigned char* address, int index, int stride) {{
#ifdef __CUDA_ARCH__
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(address) : "r"(index), "r"(stride));
    return address;
#else
    return address + (long long)index * stride;
#endif
}}
__device__ inline int dot_of_bytes(unsigned weights, unsigned bytes) {{
#if __CUDA_ARCH__ >= 610
    return __dp2a_lo(weights, bytes, 0u);
#else
    return (weights & 0xFFFF) * (bytes & 255) + (weights >> 16) * (bytes >> 8 & 255);
#endif
}}
__device__ inline int dot_of_quad(int total, unsigned bytes, int first, int second, unsigned low) {{
#if __CUDA_ARCH__ >= 610
    int high;
    asm("dp2a.lo.s32.u32 %0, %1, %2, 0;" : "=r"(high) : "r"(first), "r"(bytes));
    asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(high) : "r"(second), "r"(bytes));
    return __dp4a(bytes, low, total + 256u * high);
#else
    for (int i = 0; i < 4; i++) {{
        int high = (short)((i < 2 ? first : second) >> 16 * (i & 1));
        total += (bytes >> 8 * i & 255) * (256 * high + (low >> 8 * i & 255));
    }}
    return total;
#endif
}}
"""
_WGSL_STAGE_PRELUDE = """fn byte_of(word: i32, index: i32) -> i32 {
    return (word >> (u32(index & 3) * 8u)) & 255;
}
fn word_at(low: i32, high: i32, offset: i32) -> i32 {
    let half = u32(offset) * 4u;  // a shift by 32 bits would do nothing
    return bitcast<i32>((bitcast<u32>(low) >> half) >> half)
        | ((high << (16u - half)) << (16u - half));
}
fn weighted_bytes(low: i32, high: i32, indices: i32, weights: i32) -> i32 {
    let first = byte_of(select(low, high, (indices & 4) != 0), indices);
    let second = byte_of(select(low, high, (indices & 64) != 0), indices >> 4u);
    return first * (weights & 0xFFFF) + second * ((weights >> 16u) & 0xFFFF);
}"""


class CudaKernel(Kernel):
    """Renders CUDA C that needs no header, and must be compiled with ``--fmad=false``.

    The argument ``memory`` is null. Addresses are added to it because the compiler knows that a
    kernel's argument points to global memory, and then picks the faster instructions.
    """

    spellings: ClassVar = {
        **{name: name + "f({0})" for name in _FUNCTIONS},
        "bool": "bool",
        "i32": "int",
        "f32": "float",
        "ptr": "unsigned char*",
        "let": "{0} const {1} = {2};",
        "variable": "{0} {1} = {2};",
        "integer": "({0})",
        "forever": "for (;;)",
        "no unrolling": '_Pragma("unroll 1") ',
        "thread_x": "threadIdx.x",
        "thread_y": "threadIdx.y",
        "block_x": "blockIdx.x",
        "block_y": "blockIdx.y",
        "block_z": "blockIdx.z",
        "<<": "(int)((unsigned){0} << {1})",
        ">>": "{0} >> {1}",
        "where": "{0} ? {1} : {2}",
        "to f32": "(float){0}",
        "to i32": "(int){0}",
        "as f32": "__int_as_float({0})",
        "as i32": "__float_as_int({0})",
        "f64": "double",
        "to f64": "(double){0}",
        "rint f32": "rintf({0})",
        "rint f64": "rint({0})",
        "floor f32": "floorf({0})",
        "floor f64": "floor({0})",
        "fma": "fmaf({0}, {1}, {2})",
        "record": "__ldg(records + {0})",
        "word": "__ldg(words + {0})",
        "pointer": "memory + __ldg((const unsigned long long*)(records + {0}))",
        "load 1": "__ldg((const unsigned char*){0})",
        "load 2": "__ldg((const unsigned short*){0})",
        "load 4": "__ldg((const int*){0})",
        "store 1": "*{0} = (unsigned char){1};",
        "store 2": "*(unsigned short*){0} = (unsigned short){1};",
        "store 4": "*(int*){0} = {1};",
        "store 1 words": "*(int*){0} = {1};",
        "store 2 words": "*(int2*){0} = make_int2({1}, {2});",
        "store 4 words": "*(int4*){0} = make_int4({1}, {2}, {3}, {4});",
        "i32x4": "int4",
        "advance": "advance({0}, {1}, {2})",
        "low bits": "(int)(unsigned long long){0}",
        "word address": "(unsigned char*)((unsigned long long){0} & ~3ull)",
        "permuted": "__byte_perm({0}, {1}, {2})",
        "quad sum": "dot_of_quad({0}, {1}, {2}, {3}, {4})",
        "byte": "__byte_perm({0}, 0, 0x4440 + {1})",
        "word at": "__funnelshift_rc({0}, {1}, 8u * {2})",
        "weighted bytes": "dot_of_bytes({3}, __byte_perm({0}, {1}, {2}))",
        "shared": "    __shared__ __align__(16) int {0}[{1}];",
        "private": "    int {0}[{1}];",
        "increment": "atomicAdd(&{0}, 1);",
        "barrier": "__syncthreads();",
    }
    stage_spellings: ClassVar = {
        "record": "RECORD(int, {0})",
        "pointer": "memory + RECORD(long long, {0})",
    }

    def field(self, table: Expr, index: int) -> Expr:
        """Load fields four at a time."""
        load = f"__ldg((const int4*)(words + {table.text}) + {index // 4})"
        return Expr(self, f"{self._once(load, Type('i32x4'))}.{'xyzw'[index % 4]}", I32)

    def quad_weights(self, weights: Sequence[Expr]) -> list[Expr]:
        """Return two words of the weights' high 16 bits, one of their low bytes, and a zero."""
        high = [Byte(weight, position) for weight in weights for position in (1, 2)]
        low = [Byte(weight, 0) for weight in weights]
        return [*map(self._gathered, (high[:4], high[4:], low)), self.index(0)]

    def quad_sum(self, total: Expr, quad: Sequence[Byte], weights: Sequence[Expr]) -> Expr:
        return self._primitive("quad sum", I32, total, self._gathered(quad), *weights)

    def _gathered(self, quad: Sequence[Byte]) -> Expr:
        """Return a word of these bytes. Each word after the first takes one permutation."""
        result, *others = dict.fromkeys(byte.word for byte in quad)
        choices = [byte.position for byte in quad]
        for word in others or [result]:
            choices = [
                4 + byte.position if byte.word is word else choice
                for byte, choice in zip(quad, choices, strict=True)
            ]
            selector = sum(choice << 4 * place for place, choice in enumerate(choices))
            result, choices = self._primitive("permuted", I32, result, word, selector), [0, 1, 2, 3]
        return result

    def source(self) -> str:
        prelude, parameters = "", "const int* words, const int* records, unsigned char* memory"
        if self.interface.is_stage:
            prelude, parameters = _CUDA_STAGE_PRELUDE, parameters + ", const InlineRecords inlined"
        bounds = [BLOCK_WIDTH * BLOCK_HEIGHT]  # the threads, and the blocks that must fit at once
        if self.interface.max_registers:
            bounds.append(_REGISTER_FILE // self.interface.max_registers // bounds[0])
        head = (
            f'{prelude}extern "C" __global__ void\n'
            f"__launch_bounds__({', '.join(map(str, bounds))}) {ENTRY}({parameters}) {{"
        )
        return "\n".join([head, *self.declarations, *self.lines, "}\n"])


def wgsl_bindings(interface: KernelInterface) -> dict[str, bool]:
    """Return the name of each of a kernel's bindings in order, and whether it is writable."""
    bindings = {"records": False}
    for index, buffer in enumerate(interface.buffers):
        # Most of a network's tensors share one buffer, which cannot be bound in both modes.
        is_writable = index == 0 or not interface.is_stage
        bindings |= {f"page{index}_{page}": is_writable for page in range(buffer.pages)}
    return bindings | {"words": False} if interface.is_stage else bindings


class WgslKernel(Kernel):
    """Renders WGSL, in which a pointer is a byte offset into the bound range of a buffer.

    Drivers may fuse and reorder float operations. A stage prevents that: it passes each result
    through an xor with a zero that the compiler cannot see, which is the records' second word.
    """

    spellings: ClassVar = {
        **{name: name + "({0})" for name in _FUNCTIONS},
        **{f"store {size}": "put({0}, {1});" for size in (1, 2, 4)},
        **{
            f"store {count} words": " ".join(
                f"put_word({{0}} + {4 * index}, {{{index + 1}}});" for index in range(count)
            )
            for count in (1, 2, 4)
        },
        "advance": "{0} + {1} * {2}",
        "low bits": "{0}",
        "word address": "{0} & -4",
        "byte": "byte_of({0}, {1})",
        "word at": "word_at({0}, {1}, {2})",
        "weighted bytes": "weighted_bytes({0}, {1}, {2}, {3})",
        "bool": "bool",
        "i32": "i32",
        "f32": "f32",
        "ptr": "i32",
        "let": "let {1}: {0} = {2};",
        "variable": "var {1}: {0} = {2};",
        "integer": "i32({0})",
        "forever": "loop",
        "no unrolling": "",
        "thread_x": "i32(thread.x)",
        "thread_y": "i32(thread.y)",
        "block_x": "i32(block.x)",
        "block_y": "i32(block.y)",
        "block_z": "i32(block.z)",
        "<<": "{0} << u32({1})",
        ">>": "{0} >> u32({1})",
        "where": "select({2}, {1}, {0})",
        "to f32": "f32({0})",
        "to i32": "i32({0})",
        "as f32": "bitcast<f32>({0})",
        "as i32": "bitcast<i32>({0})",
        "rint f32": "round({0})",
        "floor f32": "floor({0})",
        "fma": "fma({0}, {1}, {2})",
        "from float16": "unpack2x16float(bitcast<u32>({0})).x",
        "load 1": "(get{1}({0}) >> (u32({0} & 3) * 8u)) & 0xFF",
        "load 2": "(get{1}({0}) >> (u32({0} & 2) * 8u)) & 0xFFFF",
        "load 4": "get{1}({0})",
        "record": "records[{0}]",
        "word": "words[{0}]",
        "pointer": "records[{0}]",
        "shared": "var<workgroup> {0}: array<i32, {1}>;",
        "private": "var<private> {0}: array<i32, {1}>;",
        "barrier": "workgroupBarrier();",
    }
    stage_spellings: ClassVar = {"rounded": "bitcast<f32>(bitcast<i32>({0}) ^ zero)"}

    def fma(self, a: Expr, b: Operand, c: Operand, /) -> Expr:
        """Emulate a fused multiply-add, because WGSL's own ``fma`` may round twice."""
        result: Expr = fma_in_float32(self, *self._unified(a, b, c))
        return result

    def from_float16(self, bits: Expr) -> Expr:
        return self._primitive("from float16", F32, bits)

    def source(self) -> str:
        head, stores_words = [], self.buffers[0].access_bytes == 4
        for index, (name, is_writable) in enumerate(wgsl_bindings(self.interface).items()):
            mode = "read_write" if is_writable else "read"
            element = "atomic<u32>" if name.startswith("page0_") and not stores_words else "i32"
            head.append(
                f"@group(0) @binding({index}) var<storage, {mode}> {name}: array<{element}>;"
            )
        head += [*self.declarations, self._setter()]
        if self.interface.is_stage:
            # On a GPU, a relaxed atomic store is an ordinary store.
            store = "CELL = bits;" if stores_words else "atomicStore(&CELL, bitcast<u32>(bits));"
            head.append(f"fn put_word(address: i32, bits: i32) {{ {self._paged(0, store)} }}")
            head.append(_WGSL_STAGE_PRELUDE)
        for index in range(1, len(self.buffers)):
            body = self._paged(index, "return CELL;")
            head.append(f"fn get{index}(address: i32) -> i32 {{ {body} }}")
        head += [
            f"@compute @workgroup_size({BLOCK_WIDTH}, {BLOCK_HEIGHT})",
            f"fn {ENTRY}(@builtin(local_invocation_id) thread: vec3<u32>,",
            "         @builtin(workgroup_id) block: vec3<u32>) {",
            "    let zero = records[1];",
        ]
        return "\n".join([*head, *self.lines, "}\n"])

    def _setter(self) -> str:
        statement, size = "CELL = bits;", self.buffers[0].access_bytes
        if size < 4:  # WGSL stores whole words, and another thread may own the rest of this one
            mask = f"{(1 << 8 * size) - 1}u"
            statement = (
                f"let shift = u32(address & 3) * 8u; atomicAnd(&CELL, ~({mask} << shift)); "
                f"atomicOr(&CELL, (bitcast<u32>(bits) & {mask}) << shift);"
            )
        return f"fn put(address: i32, bits: i32) {{ {self._paged(0, statement + ' return;')} }}"

    def _paged(self, buffer: int, statement: str) -> str:
        """Repeat a returning statement for each page, with CELL as the word at ``address``."""
        branches = []
        for page in reversed(range(self.buffers[buffer].pages)):
            start = page * (self.interface.page_bytes or 0)
            body = statement.replace("CELL", f"page{buffer}_{page}[(address - {start}) >> 2u]")
            branches.append(f"if (address >= {start}) {{ {body} }}" if page else body)
        return " ".join(branches)


DIALECTS: dict[str | None, type[Kernel]] = {"cuda": CudaKernel, "wgsl": WgslKernel}


def render(source: KernelSource, traits: DeviceTraits) -> str:
    """Return a kernel's source code in the dialect of a GPU."""
    kernel = DIALECTS[traits.dialect](source.interface, traits.has_float64)
    source.generate(kernel)
    return kernel.source()
