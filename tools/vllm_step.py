"""Time vLLM's whole multimodal step for an image near 1080p, with and without samepix.

Its argument is SmolVLM's folder. Both sides use one thread, take turns, and get a new size at
every call. `make test-vllm` runs this.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import PIL.Image
import torch

import samepix as sp

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.vllm_steps import processors, step

CALLS = 21


def main():
    sp.set_threads(1)
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    for name, processor in processors(sys.argv[1]):
        whole = processor.info.get_hf_processor()
        parts = whole.image_processor, sp.accelerate(whole.image_processor, strict=True)
        times = [], []
        for index in range(CALLS):
            shape = (1070 + index, 1930 - index, 3)
            image = PIL.Image.fromarray(random.integers(0, 256, shape, np.uint8))
            for part, seconds in zip(parts, times, strict=True):
                whole.image_processor = part  # as the plugin does
                start = time.perf_counter()
                step(name, processor, "image", image)
                seconds.append(time.perf_counter() - start)
        before, after = (statistics.median(each) * 1e3 for each in times)
        print(f"{name}: {before:.1f} ms, and {after:.1f} with samepix: {before / after:.2f}x")


if __name__ == "__main__":
    main()
