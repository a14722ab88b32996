"""Prints what the CUDA kernels of W1 to W5 cost on sm_90, from their machine code. It needs no GPU.

Each kernel is compiled by NVRTC and run by tools/sass.py on a few images, and its output is
compared with the CPU's. These are counts and not times. NVIDIA's `cuobjdump` and `nvdisasm` must be
on the PATH: they are in the wheels nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm.
"""

import argparse
import shutil
import sys
from collections import Counter
from typing import NamedTuple

import numpy as np
import sass

import samepix as sp
from samepix import devices
from samepix.bench.candidates import call_on
from samepix.bench.inputs import InputPool
from samepix.bench.workloads import WORKLOADS
from samepix.core.geometry import round_up
from samepix.core.views import address_of
from samepix.devices.cuda.driver import compile_cuda
from samepix.devices.gpu import GpuDevice, staging
from samepix.kernels.lang.dialects import INLINE_RECORD_BYTES
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH, ENTRY

# Each row of the benchmark, and the number of its images or boxes that are run.
ROWS = {
    "W1:1080x1920": 1,
    "W1:1014x1802": 1,
    "W2:ragged": 6,
    "W2:1080x1920": 1,
    "W3:1080x1920": 1,
    "W3:1014x1802": 1,
    "W4:1080x1920": 1,
    "W5:1080x1920": 6,
}
_COLUMNS = "{:14}{:>13}{:>11}{:>7}  {:32}{:14}{}"


class Block(NamedTuple):
    address: int


class Run(NamedTuple):
    program: sass.Program
    grid: sass.Grid


class InterpretedGpu(GpuDevice):
    """A CUDA device whose memory is an array, and whose kernels `sass` runs."""

    description = "sm_90, interpreted"

    def __init__(self):
        super().__init__("cuda")
        self.memory, self._used = np.zeros(1 << 30, np.uint8), 256
        self.runs = []

    def allocate(self, nbytes, stream):
        address, self._used = self._used, self._used + round_up(nbytes, 256)
        return address, Block(address)

    def write(self, owner, offset, address, nbytes, stream):
        staging.copy(address_of(self.memory) + owner.address + offset, address, nbytes)

    def _upload(self, packed, stream, is_kept):
        address, owner = self.allocate(packed.nbytes, stream)
        packed.gather(address_of(self.memory) + address, 0, packed.nbytes)
        return address, owner

    def _download(self, owner, low, high, target, stream):
        staging.copy(target, address_of(self.memory) + low, high - low)

    def _compile(self, source, interface):
        return sass.disassemble(compile_cuda(source, 90), ENTRY)

    def _launch(self, launches, records, stream):
        for launch in launches:
            program = self._compiled(launch.kernel)
            inlined = records.tobytes()[launch.records.start : launch.records.stop]
            arguments = np.int64([launch.tables.address, 0, 0]).tobytes()
            arguments += inlined.ljust(INLINE_RECORD_BYTES, b"\0")
            block = BLOCK_WIDTH, BLOCK_HEIGHT
            grid = sass.Grid(program, launch.grid, block, arguments, self.memory)
            self.runs.append(Run(program, grid.run()))

    def _free_idle(self):
        pass


def accesses(run, name, values):
    """Return how many loads or stores of each size a thread makes for 100 output values."""
    counts = Counter()
    for index, instruction in enumerate(run.program.instructions):
        if instruction.name == name:
            counts[instruction.access_bytes] += 100 * sass.WARP * run.grid.executed[index] / values
    return " ".join(
        f"{count:.0f}x{size}B" for size, count in sorted(counts.items()) if count >= 0.5
    )


def measure(name):
    """Return the `Run` of a row's kernel, the number of values, and whether they are exact."""
    workload = WORKLOADS[name.partition(":")[0]]
    row = workload.row(name.partition(":")[2])
    job = InputPool(row, workload.format, ROWS[name], workload.regions).jobs[0]
    gpu = devices._opened["cuda"] = InterpretedGpu()
    images = job[:1] if workload.regions else job
    resident = [sp.Image(image, workload.format).to("cuda") for image in images]
    result = call_on(workload, [*resident, *job[len(images) :]], "cuda").numpy()
    (run,) = gpu.runs
    return run, result.size, np.array_equal(result, call_on(workload, job, "cpu").numpy())


def print_listing(run, values):
    for index, (guard, name, flags, operands) in enumerate(run.program.instructions):
        share = sass.WARP * run.grid.issued[index] / values
        text = " ".join([guard.replace("PT", "").ljust(4), ".".join([name, *flags]), *operands])
        print(f"{16 * index:04x} {share:6.3f} {text}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(ROWS)} (default: all)")
    parser.add_argument(
        "--listing", action="store_true", help="also print each instruction's count"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    if not (shutil.which("cuobjdump") and shutil.which("nvdisasm")):
        sys.exit("put NVIDIA's cuobjdump and nvdisasm on the PATH; see --help")
    headings = "instructions", "registers", "stack", "loads per 100 values", "stores", "exact"
    print(_COLUMNS.format("", *headings))
    all_exact = True
    for name in arguments.rows or ROWS:
        run, values, is_exact = measure(name)
        all_exact &= is_exact
        instructions = f"{sass.WARP * run.grid.issued.total() / values:.1f}"
        usage = run.program.registers, run.program.stack_bytes
        memory = accesses(run, "LDG", values), accesses(run, "STG", values)
        print(_COLUMNS.format(name, instructions, *usage, *memory, "yes" if is_exact else "NO"))
        if arguments.listing:
            print_listing(run, values)
    return 0 if all_exact else 1


if __name__ == "__main__":
    sys.exit(main())
