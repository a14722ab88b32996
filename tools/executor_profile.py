"""Prints the slowest kernels of an ONNX model on the engine `samepix`.

Each launch is waited for separately, so the percentages are more reliable than the total.
"""

import argparse
import time
from collections import Counter

import numpy as np

import samepix as sp
from samepix.devices import get_device


def profile(model, given, device):
    """Return each kernel's seconds, minus the cost of waiting, and its number of launches."""
    seconds, launches, submit = Counter(), Counter(), device.submit
    marker = sp.Pipeline()(np.zeros((1, 4), np.uint8), device=device.name)

    def finished(start):
        marker.numpy()  # a download waits for all that came before it
        return time.perf_counter() - start

    def one_by_one(queued, *others):
        for each in queued:
            waiting, start = finished(time.perf_counter()), time.perf_counter()
            submit([each], *others)
            seconds[each.kernel.core] += finished(start) - waiting
            launches[each.kernel.core] += 1

    model(given)  # compiles
    device.submit = one_by_one
    model(given)
    return seconds, launches


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("shape", type=int, nargs="+", help="the shape of its float32 input")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--precision", default="float32")
    options = parser.parse_args()
    device = get_device(options.device)
    model = sp.Model(
        options.model, device=device.name, engine="samepix", precision=options.precision
    )
    given = np.random.default_rng(0).standard_normal(options.shape, np.float32)
    seconds, launches = profile(model, given, device)
    print(f"{seconds.total() * 1e3:,.1f} ms in {launches.total()} launches on {device.description}")
    for core, spent in seconds.most_common(5):
        print(f"{spent / seconds.total():4.0%} {launches[core]:4} launches  {core}")


if __name__ == "__main__":
    main()
