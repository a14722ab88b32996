"""A lack of memory or of file descriptors is never blamed on a file."""

import os
import subprocess
import sys

import pytest

import samepix as sp
from samepix.io.formats.jpeg import Jpeg
from tests.support.encoding import encode, heic, jxl, photo

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")

# Reads a file under a cap that rises until it fits. An `InputError` ends it with a traceback.
UNDER_A_CAP = """
import resource, sys
import PIL.Image
import samepix as sp
from samepix.io.pillow_images import pillow_source
from samepix.image import planes_of
from samepix.io.source import ReadOptions

decode = lambda image: pillow_source(image, ReadOptions()).decode()
small, large, kind = sys.argv[1:]
sp.read(small)
_, hard = resource.getrlimit(resource.RLIMIT_AS)
for step in range(1, 200):
    image = PIL.Image.open(large) if kind == "pillow" else None
    with open("/proc/self/statm") as status:
        used = int(status.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (step << 21), hard))
    try:
        (plane,) = decode(image) if image else planes_of(sp.read(large))
        break
    except sp.DeviceError:
        print("short")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
else:
    sys.exit("it never fitted")
assert (plane.as_array() == planes_of(sp.read(large))[0].as_array()).all()
"""
WRITERS = {
    "progressive": lambda image: encode(image, "JPEG", progressive=True),
    "PNG": lambda image: encode(image, "PNG", compress_level=1),
    "TIFF": lambda image: encode(image, "TIFF", compression="tiff_lzw", strip_size=1 << 30),
    "WEBP": lambda image: encode(image, "WEBP", lossless=True, method=0, quality=0),
    "AVIF": lambda image: encode(image, "AVIF", speed=10),
    "HEIC": heic,
    "JXL": lambda image: jxl(image, effort=1),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "kind"),
    [*((format, "file") for format in WRITERS), ("progressive", "pillow"), ("TIFF", "pillow")],
)
def test_a_valid_file_under_a_memory_cap(format, kind, tmp_path):
    paths = tmp_path / "small", tmp_path / "large"
    for path, size in zip(paths, [(64, 64), (1600, 1400)], strict=True):
        path.write_bytes(WRITERS[format](photo().resize(size, 0)))
    command = [sys.executable, "-c", UNDER_A_CAP, *paths, kind]
    # The arenas of other threads reserve room in advance, which the cap would then not bound.
    variables = os.environ | {"MALLOC_ARENA_MAX": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "short" in done.stdout


def test_a_shortage_that_has_passed_is_not_an_error(monkeypatch):
    pixels, failures = Jpeg.pixels, [OSError("broken data stream")]

    def fail_once(*arguments):
        if failures:
            raise failures.pop()
        return pixels(*arguments)

    monkeypatch.setattr(Jpeg, "pixels", fail_once)
    assert sp.read(encode(photo(), "JPEG", progressive=True)).width == 18 and not failures


def test_no_file_descriptors_are_left(tmp_path):
    import resource

    path, pipe = tmp_path / "photo.png", sp.Pipeline()
    photo().save(path)
    assert len(list(pipe.batches([path], 1, device="reference"))) == 1
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(sp.DeviceError, match=r"photo\.png.*Too many open files"):
            list(pipe.batches([path], 1, device="reference", on_error="skip"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
