"""Hostile configs and calls give a result or a `SamepixError`, under caps on time and memory.

Each case follows from its seed, which a failure names.
"""

import copy
import json
import random
import signal
import sys
import traceback
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml

import samepix as sp
from samepix.core.spec import RGB_FORMATS, YUV_FORMATS
from samepix.pipeline.saved import to_document
from tests.support import mmdeploy_files as mm
from tests.support import paddle_recipes
from tests.support.cases import CORES, IMAGENET, random_case, values
from tests.support.noise import noise
from tests.support.processes import cap_memory, run_alone
from tests.support.soak import scaled

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")

CPU_SECONDS, ROOM_BYTES = 10, 1 << 30  # for each case
NUMBERS = [0, 1, -1, 2, 3, 7, 255, 256, 65536, 2**20, 2**31 - 1, 2**31, 2**63, -(2**63), 10**400]
NUMBERS += [0.0, -0.0, 0.5, -0.5, 1e-320, 1e-30, 1e9, 1e38, 1e308, float("inf"), float("nan")]
OTHERS = [None, True, False, "", " ", "1", "1/0", "9**9**9", "\0", "\ud800", "é" * 5000, "rgb"]
OTHERS += ["pillow-", "opencv-" + "9" * 5000, [], [[]], [1] * 5000, [None], {}, {"": {}}]
OTHERS += [{"per_image": []}, {"per_image": [1]}, {"per_image": 1}, {"height": 1, "width": 2**40}]


class TooSlow(BaseException):
    pass


def _too_slow(*_):
    raise TooSlow


def _fuzz(name, seeds, folder):
    make = globals()[name]
    warnings.simplefilter("ignore", UserWarning)
    warnings.filterwarnings("error", category=RuntimeWarning, module="samepix")
    signal.signal(signal.SIGVTALRM, _too_slow)
    sp.set_threads(1)
    sp.set_limits(pixels=1 << 21, output_bytes=1 << 26)
    sp.Pipeline()(noise(1, 1))
    cap_memory(ROOM_BYTES)
    failures, results = {}, 0
    for seed in range(*seeds):
        shown, case = make(random.Random(seed), Path(folder))
        Path(folder, "seed").write_text(str(seed))  # in case of a crash
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        try:
            case()
            results += 1
        except sp.SamepixError:
            pass
        except (Exception, TooSlow) as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = ([f for f in frames if "samepix" in Path(f.filename).parts] or frames)[-1]
            where = f"{type(error).__name__} at {place.filename}:{place.lineno}"
            failures.setdefault(where, f"seed {seed}: {error!s:.300}\n  {shown!s:.700}")
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    assert not failures, "\n".join(f"{where}, {case}" for where, case in failures.items())
    assert results > len(range(*seeds)) // 50, "nearly every case was refused"


# Documents


def _places(value):
    keys = list(value) if isinstance(value, dict) else range(min(len(value), 12))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def _mutated(rng, document):
    document = json.loads(json.dumps(document))
    for _ in range(rng.choice([1, 1, 2, 3])):
        if not (places := list(_places(document))):
            break
        (parent, key), (donor, other) = rng.choice(places), rng.choice(places)
        old = parent[key]
        new = rng.choice(
            [
                *[rng.choice(NUMBERS)] * (9 if isinstance(old, int | float) else 2),
                *[rng.choice(OTHERS)] * 3,
                *[donor[other], [old], [old, old], [rng.choice(NUMBERS) for _ in "HW"], ...],
            ]
        )
        if new is ...:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(new)
    return document


def _damaged(rng, data):
    at = rng.randrange(len(data))
    junk = rng.choice(
        [b"", b"\xff", b"\0", b"[" * 5000, b"&a [*a]", b"!!set ", b"<<: ", b"9" * 5000]
    )
    return data[:at] + junk + data[at + rng.choice([0, 1, 20, len(data)]) :]


def _loading(rng, path, document, images):
    document = _mutated(rng, document)
    is_json = path.suffix == ".json"
    data = (json.dumps(document) if is_json else yaml.safe_dump(document)).encode()
    path.write_bytes(_damaged(rng, data) if rng.random() < 0.1 else data)

    def case():
        pipe = sp.load(path)
        pipe.save(saved := path.with_name("saved.json"))
        assert sp.load(saved) == pipe
        pipe.explain(images[0])
        pipe(images, device=rng.choice(scaled(["reference"], ["reference", "cpu"])))

    return path.read_bytes(), case


def saved_pipeline(rng, folder):
    pipe, images = random_case(rng.randrange(scaled(60, 1000)))
    return _loading(rng, folder / "pipe.json", to_document(pipe), images)


_VALUES = {"rescale_factor": 1 / 255, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_STATISTICS = {"mean": [0.5] * 3, "std": [0.5] * 3, "interpolation": "bicubic"}
_PROCESSORS = {
    "CLIP": {"size": {"shortest_edge": 32}, "crop_size": 32, "do_convert_rgb": True},
    "ViT": {"size": {"height": 32, "width": 32}, "do_resize": True},
    "ConvNext": {"size": {"shortest_edge": 32}, "crop_pct": 0.875},
    "Detr": {"size": {"shortest_edge": 32, "longest_edge": 48}, "do_pad": True},
    "DPT": {"size": 32, "keep_aspect_ratio": True, "ensure_multiple_of": 8},
    "Qwen2VL": {"min_pixels": 784, "max_pixels": 7840, "patch_size": 14, "merge_size": 2},
    "LlavaNext": {"size": 32, "crop_size": 32, "image_grid_pinpoints": [[32, 64], [64, 32]]},
}
_TIMM = {"input_size": [3, 35, 35], "crop_pct": 0.9, "crop_mode": "center", **_STATISTICS}
_CLIP = {"size": 48, "resize_mode": "longest", "fill_color": 0, **_STATISTICS}
_MMDEPLOY = [
    [mm.step("Resize", size=[40, 30], keep_ratio=True), mm.step("Pad", size_divisor=32)],
    [mm.step("Resize", size=[32, -1]), mm.step("CenterCrop", crop_size=24)],
    [mm.step("LetterResize", scale=[64, 64], pad_val={"img": 114}, allow_scale_up=False)],
]
_YOLO = {"author": "Ultralytics", "stride": 32, "imgsz": [96, 128], "args": {"dynamic": False}}
CONFIGS = [
    *[
        (
            "c.json",
            {"image_processor_type": f"{name}ImageProcessor", "resample": 3, **_VALUES, **own},
        )
        for name, own in _PROCESSORS.items()
    ],
    *[("c.json", {"architecture": "resnet18", "pretrained_cfg": _TIMM})] * 2,
    ("c.json", {"model_cfg": {"vision_cfg": {"image_size": 48}}, "preprocess_cfg": _CLIP}),
    *[("c.json", json.loads(mm.pipeline_json(mm.LOAD, *s, mm.NORMALIZE))) for s in _MMDEPLOY],
    *[("c.yml", config) for config, _ in paddle_recipes.CASES.values()],
    *[("c.yaml", {**_YOLO, "task": task, "channels": 3}) for task in ("detect", "classify")],
]


def config(rng, folder):
    name, document = rng.choice(CONFIGS)
    return _loading(rng, folder / name, document, [noise(37, 50, 3)])


# Calls

_MEMORY = noise(1 << 16)
_TYPES = ["uint8"] * 12 + ["uint16", "int16", "int32", "float16", "float32", "float64", "bool"]
_TYPES += [">u2", "int64", "complex64", "S3", "datetime64[s]"]
PIPES = [
    sp.Pipeline(),
    *[sp.Pipeline(sp.Resize((5, 19), **CORES[core])) for core in ("fixed", "linear", "area")],
    sp.Pipeline(sp.Convert("rgb", source="bgr"), sp.Letterbox(16), IMAGENET, sp.Layout("CHW")),
    sp.Pipeline(sp.Resize(shorter=4, **CORES["pick"]), sp.Pad(to_largest=True)),
    sp.Pipeline(sp.Laplacian()),
    sp.Pipeline(sp.Rectify(filter="bilinear", border="replicate", like="opencv-4")),
]


def _array(rng, shape, dtype):
    """Return an array with any valid strides: zero, negative, overlapping or unaligned."""
    dtype, room = np.dtype(dtype), len(_MEMORY) // 16
    steps = [rng.choice([0, 1, -1, 2, 3, -3, 4, 5, 12, 64, -100]) for _ in shape]
    unit = rng.choice([dtype.itemsize] * 5 + [1])
    strides = [
        rng.choice([0, 2**40, -(2**62)]) if n == 1 else s * unit * (abs(s * unit * n) < room)
        for n, s in zip(shape, steps, strict=True)
    ]
    first = np.ndarray((1,), dtype, _MEMORY, len(_MEMORY) // 2 + rng.choice([0, 0, 0, 1]))
    return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)


def _shape(rng, rank):
    shape = [rng.choice([1, 1, 2, 3, 3, 4, 6, 12, 18, 33]) for _ in range(rank)]
    if shape and rng.random() < 0.15:
        shape[rng.randrange(rank)] = rng.choice([0, 70_000, 2**20, 2**20 + 1, 2**31, 2**33])
    return shape


def _image(rng):
    """Return a description of a random input, and a function that makes it."""
    kind = rng.choice(["bare", "bare", "named", "yuv", "planes"])
    dtype, shape = rng.choice(_TYPES), _shape(rng, rng.choice([0, 1, 2, 2, 3, 3, 3, 3, 4, 5, 6]))
    if kind == "planes":
        format = rng.choice(list(YUV_FORMATS))
        planes = [_array(rng, _shape(rng, rng.choice([2, 2, 2, 3])), dtype) for _ in "YUV"]
        planes = planes[: rng.choice([1, 2, 2, 3, 3])]
        return planes, partial(sp.Image.from_planes, planes, format)
    array = _array(rng, shape, dtype)
    if kind == "bare":
        return [array], lambda: array
    if kind == "yuv":
        matrix = rng.choice([None, None, "bt709", rng.choice(OTHERS)])
        return [array], partial(sp.Image, array, rng.choice(list(YUV_FORMATS)), matrix=matrix)
    format = rng.choice([None] * 5 + [*RGB_FORMATS, rng.choice(OTHERS)])
    axes = rng.choice(["CHW", "WC", "DHW", "FDHWC", "NHWC", "W", "HWCC", rng.choice(OTHERS)])
    return [array], partial(sp.Image, array, format, axes=axes)


def _regions(rng):
    def number():
        return rng.choice(NUMBERS) if rng.random() < 0.08 else rng.randrange(3)

    boxes = [[0, 0, 1 + number(), 1 + number()] for _ in range(rng.randrange(3))]
    quads = [[[number(), 0], [2, number()], [2, 2], [0, 2]] for _ in range(rng.randrange(3))]
    odd = _array(rng, [*_shape(rng, 1), *rng.choice([[4], [4, 2], []])], rng.choice(_TYPES))
    return rng.choice([boxes, boxes, quads, quads, odd, rng.choice(OTHERS)])


def _described(value):
    if isinstance(value, np.ndarray):
        return value.shape, value.strides, str(value.dtype)
    return [_described(each) for each in value[:5]] if isinstance(value, list) else value


def call(rng, folder):
    pipe, images = rng.choice(PIPES), [_image(rng) for _ in range(rng.choice([1, 1, 1, 2]))]
    options = {"regions": [_regions(rng) for _ in images]} if rng.random() < 0.3 else {}
    if rng.random() < 0.05:
        options[rng.choice(["out", "stream", "regions"])] = rng.choice([*OTHERS, *NUMBERS, _MEMORY])

    def case():
        given = [make() for _, make in images]
        result = pipe(given, device="cpu", **options)
        # The reference loops over the taps in Python, so it is used only for small cases.
        sides = [side for arrays, _ in images for array in arrays for side in np.shape(array)]
        is_small = max(sides, default=0) < 1 << 14 and "out" not in options
        if is_small and sum(np.prod(row.shape) for row in result) < 1 << 16:
            for ours, theirs in zip(
                result, pipe(given, device="reference", **options), strict=True
            ):
                if "float" not in str(ours.dtype):  # the memory is noise, with NaNs
                    np.testing.assert_array_equal(values(ours), values(theirs))

    made = [(_described(arrays), getattr(make, "args", ())[1:]) for arrays, make in images]
    return (made, _described(list(options.values())), pipe), case


@pytest.mark.slow
@pytest.mark.parametrize(("make", "brief"), [(saved_pipeline, 300), (config, 300), (call, 200)])
def test_nothing_but_a_result_or_our_error(make, brief, tmp_path):
    for first in range(0, scaled(1, 20_000), 2000):
        run_alone(_fuzz, make.__name__, (first, first + scaled(brief, 2000)), str(tmp_path))
