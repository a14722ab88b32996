"""Measures the time and peak memory of `samepix run` on some files, and on ten times as many."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import samepix as sp
from samepix.bench.photos import photo_file

_FILES_PER_FOLDER = 1000


def fill(folder, count, size):
    """Fill the folder with copies of one JPEG, as hard links to save disk space."""
    for index in range(count):
        path = folder / str(index // _FILES_PER_FOLDER) / f"{index}.jpg"
        if index % _FILES_PER_FOLDER == 0:
            path.parent.mkdir(parents=True)
            first = path
            first.write_bytes(Path(photo_file(size)).read_bytes())
        else:
            os.link(first, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    options = parser.parse_args()
    pipe = sp.Pipeline(sp.Convert("rgb"), sp.Resize(32, filter="bicubic", like="pillow"))
    for count in options.files, 10 * options.files:
        with tempfile.TemporaryDirectory() as name:
            fill(Path(name, "photos"), count, (375, 500))
            pipe.save(Path(name, "pipe.json"))
            command = [sys.executable, "-m", "samepix", "run", "pipe.json", "photos", "-o", "a.npy"]
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=name).pid, 0)
            if status:
                sys.exit("samepix run failed")
            seconds, peak = time.perf_counter() - start, usage.ru_maxrss >> 10
            print(f"{count:,} files: {seconds:.1f} s, {peak} MiB at the peak")


if __name__ == "__main__":
    main()
