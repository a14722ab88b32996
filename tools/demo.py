"""Run sample photos through the imagenet preset on every available device, and through Pillow.

The exit status is 1 if any device's bytes differ from Pillow's.
"""

import statistics
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import PIL.Image

import samepix as sp
from samepix.core.device_traits import DEVICES
from samepix.devices import get_device

PHOTOS = (
    *("astronaut.png", "chelsea.png", "coffee.png", "hubble_deep_field.jpg"),
    *("ihc.png", "motorcycle_left.png", "retina.jpg", "rocket.jpg"),
)
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


def sample_photos() -> list[Path]:
    """Return photos from scikit-image's wheel, so nothing is downloaded."""
    package = find_spec("skimage")
    if package is None or package.origin is None:
        sys.exit("the demo takes its photos from scikit-image: pip install scikit-image")
    return [Path(package.origin).parent / "data" / name for name in PHOTOS]


def with_pillow(photo: PIL.Image.Image) -> np.ndarray:
    """Do what torchvision's Resize, CenterCrop, ToTensor and Normalize do to a Pillow image."""
    width, height = (int(256 * side / min(photo.size)) for side in photo.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    small = photo.resize((width, height), PIL.Image.Resampling.BICUBIC)
    pixels = np.asarray(small.crop((left, top, left + 224, top + 224)))
    return ((pixels.astype(np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)


def milliseconds(work: Callable[[], object]) -> float:
    """Return the median time of up to 25 runs, or of as many as fit in a second."""
    times: list[float] = []
    while len(times) < 25 and sum(times) < 1:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> int:
    paths = sample_photos()
    photos = [PIL.Image.open(path).convert("RGB") for path in paths]
    arrays = [np.asarray(photo) for photo in photos]
    expected = np.stack([with_pillow(photo) for photo in photos])
    pipe = sp.load("imagenet")
    sp.set_threads(1)

    print(f"{len(paths)} photos through 'imagenet' to {expected.shape} {expected.dtype}.")
    print("Times are from decoded pixels to a NumPy array, on one thread, transfers included.\n")
    baseline = milliseconds(lambda: np.stack([with_pillow(photo) for photo in photos]))
    print(f"{'Pillow':10}{baseline:8.1f} ms  {'':33}Pillow {PIL.__version__} and NumPy")
    skipped, all_equal = [], True
    for name in DEVICES:
        try:
            description = get_device(name).description
        except sp.DeviceError as error:
            skipped.append(f"skipped {name}: {error}")
            continue
        results = [pipe(images, device=name).numpy() for images in (paths, arrays)]
        equal = all(
            result.shape == expected.shape and result.tobytes() == expected.tobytes()
            for result in results
        )
        all_equal &= equal
        elapsed = milliseconds(lambda name=name: pipe(arrays, device=name).numpy())
        verdict = "bytes equal" if equal else "BYTES DIFFER"
        speed = f"{baseline / elapsed:6.2f}x as fast"
        print(f"{name:10}{elapsed:8.1f} ms  {speed}  {verdict:16}{description}")
    print("", *skipped, sep="\n")
    return 0 if all_equal else 1


if __name__ == "__main__":
    sys.exit(main())
