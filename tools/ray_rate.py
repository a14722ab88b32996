"""Measures how many JPEGs per second one Ray actor runs through the imagenet preset."""

import time
from pathlib import Path

import ray

import samepix as sp
import samepix.ray
from samepix.bench.photos import photo_file

BLOCKS, ROWS, WARM_UP = 100, 64, 5


def main():
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=2 << 30)
    items = [{"bytes": Path(photo_file((375, 500))).read_bytes()}] * (BLOCKS * ROWS)
    files = ray.data.from_items(items, override_num_blocks=BLOCKS).materialize()
    blocks = samepix.ray.apply(files, sp.load("imagenet"), actors=1).iter_internal_ref_bundles()
    times, rows = zip(*[(time.perf_counter(), block.num_rows()) for block in blocks], strict=True)
    print(f"{sum(rows[WARM_UP:]) / (times[-1] - times[WARM_UP - 1]):.0f} images per second")


if __name__ == "__main__":
    main()
