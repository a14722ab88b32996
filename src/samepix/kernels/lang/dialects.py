"""The dialects that the GPU kernel language is rendered to: CUDA C and WGSL."""

from typing import ClassVar

from samepix.arithmetic.libm import fma_in_float32
from samepix.core.device_traits import DeviceTraits
from samepix.kernels.lang.expr import F32, Expr, Operand
from samepix.kernels.lang.gpu import (
    BLOCK_HEIGHT,
    BLOCK_WIDTH,
    ENTRY,
    Kernel,
    KernelInterface,
    KernelSource,
)

INLINE_RECORD_BYTES = 3584  # all of a CUDA kernel's arguments together may have 4 KiB
_FUNCTIONS = ("exp", "log2", "exp2", "sqrt", "tanh")
# A stage's records are in the last argument if `records` is null, so a small launch needs no copy.
_CUDA_INLINE_RECORDS = f"""struct InlineRecords {{ long long values[{INLINE_RECORD_BYTES // 8}]; }};
#define RECORD(word) \\
    (records ? __ldg((const long long*)records + (word >> 1)) : inlined.values[word >> 1])
"""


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
        "shared": "    __shared__ int {0}[{1}];",
        "private": "    int {0}[{1}];",
        "barrier": "__syncthreads();",
    }
    stage_spellings: ClassVar = {"record": "(int)RECORD({0})", "pointer": "memory + RECORD({0})"}

    def source(self) -> str:
        prelude, parameters = "", "const int* words, const int* records, unsigned char* memory"
        if self.interface.is_stage:
            prelude, parameters = _CUDA_INLINE_RECORDS, parameters + ", const InlineRecords inlined"
        head = (
            f'{prelude}extern "C" __global__ void __launch_bounds__({BLOCK_WIDTH * BLOCK_HEIGHT})\n'
            f"{ENTRY}({parameters}) {{"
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
        "bool": "bool",
        "i32": "i32",
        "f32": "f32",
        "ptr": "i32",
        "let": "let {1}: {0} = {2};",
        "variable": "var {1}: {0} = {2};",
        "integer": "i32({0})",
        "forever": "loop",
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
