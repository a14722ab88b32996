"""The two renderings of the kernel language."""

from typing import ClassVar

from samepix.arithmetic.libm import fma_in_float32
from samepix.kernels.lang.expr import Expr, Operand
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH, ENTRY, Kernel

NEAR_NUMBERS = 448  # int64; all of a kernel's arguments together may have 4 KiB


class CudaKernel(Kernel):
    """CUDA C, to be compiled with ``--fmad=false``. It needs no header.

    ``memory`` is null. Addresses are added to it because the compiler knows that a kernel's
    argument points to global memory, and then picks the faster instructions.
    """

    parameters = "const int* words, const int* records, unsigned char* memory"
    prelude = ""
    spellings: ClassVar = {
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
        "rounded": "{0}",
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

    def source(self) -> str:
        head = (
            f'extern "C" __global__ void __launch_bounds__({BLOCK_WIDTH * BLOCK_HEIGHT})\n'
            f"{ENTRY}({self.parameters}) {{"
        )
        return "\n".join([self.prelude + head, *self.declarations, *self.lines, "}\n"])


class CudaStageKernel(CudaKernel):
    """If ``records`` is null they are in the last argument, so that a launch needs no copy."""

    spellings: ClassVar = CudaKernel.spellings | {
        "record": "(int)RECORD({0})",
        "pointer": "memory + RECORD({0})",
    }
    parameters = CudaKernel.parameters + ", const Near near"
    prelude = f"""struct Near {{ long long numbers[{NEAR_NUMBERS}]; }};
#define RECORD(word) \\
    (records ? __ldg((const long long*)records + (word >> 1)) : near.numbers[word >> 1])
"""


# WGSL stores whole words only, and a neighbouring thread may own the rest of this one.
_WGSL_STORE_PART = """
fn store_part(address: i32, bits: i32, mask: u32) {
    let shift = u32(address & 3) * 8u;
    atomicAnd(&results[address >> 2u], ~(mask << shift));
    atomicOr(&results[address >> 2u], (bitcast<u32>(bits) & mask) << shift);
}"""


class WgslKernel(Kernel):
    """WGSL. A pointer is a byte offset into the bound window of the source or of the target.

    Drivers may fuse and reorder float operations. Passing each result's bits through an xor with
    a zero that the compiler cannot see, the records' second word, leaves them nothing to fuse.
    """

    has_float64 = False
    spellings: ClassVar = {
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
        "rounded": "bitcast<f32>(bitcast<i32>({0}) ^ zero)",
        "where": "select({2}, {1}, {0})",
        "to f32": "f32({0})",
        "to i32": "i32({0})",
        "as f32": "bitcast<f32>({0})",
        "as i32": "bitcast<i32>({0})",
        "rint f32": "round({0})",
        "floor f32": "floor({0})",
        "record": "records[{0}]",
        "word": "words[{0}]",
        "pointer": "records[{0}]",
        "load 1": "(pixels[{0} >> 2u] >> (u32({0} & 3) * 8u)) & 0xFF",
        "load 2": "(pixels[{0} >> 2u] >> (u32({0} & 2) * 8u)) & 0xFFFF",
        "load 4": "pixels[{0} >> 2u]",
        "store 1": "store_part({0}, {1}, 0xFFu);",
        "store 2": "store_part({0}, {1}, 0xFFFFu);",
        "store 4": "results[{0} >> 2u] = {1};",
        "shared": "var<workgroup> {0}: array<i32, {1}>;",
        "private": "var<private> {0}: array<i32, {1}>;",
        "barrier": "workgroupBarrier();",
    }

    def fma(self, a: Expr, b: Operand, c: Operand, /) -> Expr:
        """WGSL's own ``fma`` may round twice."""
        result: Expr = fma_in_float32(self, *self._unified(a, b, c))
        return result

    def source(self) -> str:
        whole_words = self.target_itemsize == 4
        element = "i32" if whole_words else "atomic<u32>"
        head = [
            "@group(0) @binding(0) var<storage, read> words: array<i32>;",
            "@group(0) @binding(1) var<storage, read> pixels: array<i32>;",
            f"@group(0) @binding(2) var<storage, read_write> results: array<{element}>;",
            "@group(0) @binding(3) var<storage, read> records: array<i32>;",
            *self.declarations,
            "" if whole_words else _WGSL_STORE_PART,
            f"@compute @workgroup_size({BLOCK_WIDTH}, {BLOCK_HEIGHT})",
            f"fn {ENTRY}(@builtin(local_invocation_id) thread: vec3<u32>,",
            "         @builtin(workgroup_id) block: vec3<u32>) {",
            "    let zero = records[1];",
        ]
        return "\n".join([*head, *self.lines, "}\n"])
