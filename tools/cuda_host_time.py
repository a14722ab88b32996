"""Prints the host's time for the rows of `samepix bench host-time`, without a GPU.

The simulated driver of the tests accepts each launch and copy, and executes none of them.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from samepix import Image
from samepix.bench.inputs import InputPool, noise
from samepix.bench.studies.overhead import HOST_TIME
from tests.support import cuda_simulator
from tests.support.cuda_simulator import other_library

WARM_UP = 3


class Tensor(other_library.TorchTensor):
    """A CUDA tensor at the same offset in ``memory`` as ``array`` has in the benchmark's noise."""

    def __init__(self, array, memory):
        self.address = memory.address + array.ctypes.data - noise().ctypes.data
        self.dtype, self.shape, self.strides = "torch.uint8", array.shape, array.strides
        self.gpu, self.device = memory.gpu, f"cuda:{memory.gpu}"

    def stride(self):
        return self.strides

    def __del__(self):
        pass


def microseconds(workload, memory, calls):
    (row,) = workload.rows
    inputs, seconds = InputPool(row, workload.format, row.gpu_batch, workload.regions), []
    for _ in range(WARM_UP + calls):
        geometry = inputs.draw()
        images = [Tensor(array, memory) for array in inputs.job(geometry._replace(regions=None))]
        start = time.perf_counter()
        given = Image(images[0], workload.format) if workload.regions else images
        workload.pipeline(given, regions=geometry.regions, device="cuda")
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARM_UP:]) * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=50, help="timed calls for each row")
    calls = parser.parse_args().calls
    if reason := cuda_simulator.missing():
        sys.exit(reason)
    torch = sys.modules["torch"] = other_library.MODULES["torch"]
    torch.Tensor = Tensor
    with tempfile.TemporaryDirectory() as folder, cuda_simulator.simulating(folder) as simulator:
        simulator["skip_work"] = 1
        memory = other_library.DeviceArray(noise())
        for workload in HOST_TIME:
            (row,) = workload.rows
            time_taken = microseconds(workload, memory, calls)
            print(f"{row.gpu_batch} new {row.name}: {time_taken:,.0f} us a call")


if __name__ == "__main__":
    main()
