"""Seeded inputs and pipelines, and the comparison of a device with `reference`."""

import numpy as np

import samepix as sp
from samepix.form import RGB_FORMATS, YUV_FORMATS

RESIZES = [
    *[
        {"like": "pillow", "filter": name}
        for name in ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")
    ],
    {"like": "pillow-11.3", "filter": "bicubic"},
    *[
        {"like": "opencv", "filter": name}
        for name in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
    ],
    {"like": "opencv-4", "filter": "nearest-exact"},
    *[
        {"like": "torchvision", "filter": name}
        for name in ("nearest", "nearest-exact", "bilinear", "bicubic", "lanczos")
    ],
    *[
        {"like": "torchvision", "filter": name, "antialias": False}
        for name in ("bilinear", "bicubic")
    ],
]
# One resize for each core.
CORES = {
    "pick": {"like": "pillow", "filter": "nearest"},
    "linear": {"like": "opencv", "filter": "bilinear"},
    "cubic": {"like": "opencv", "filter": "bicubic"},
    "area": {"like": "opencv", "filter": "area"},
    "fixed": {"like": "pillow", "filter": "bicubic"},
}
WIDE_TYPES = ["uint16", "int16", "int32", "float16", "float32"]
TENSOR_GRAYS = ["torchvision", "torchvision-v1"]
IMAGENET = sp.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), divisor=255)


def resize_id(settings):
    return "-".join(map(str, settings.values()))


def noise(*shape, dtype="uint8", seed=0):
    rng = np.random.default_rng([seed, *shape])
    if "float" in dtype:
        return rng.normal(100, 90, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def awkward_colors():
    """RGB in float32: of any size and sign, not finite, and near ties of torchvision's gray."""
    rng = np.random.default_rng(0)
    wide = rng.choice([-1, 1], (6000, 3)) * 10 ** rng.uniform(-4, 4, (6000, 3))
    wide *= 10 ** rng.uniform(-16, 26, (6000, 1))
    special = np.array([0, -0.0, 1, np.inf, -np.inf, np.nan])[np.indices((6, 6, 6)).reshape(3, -1)]
    # Weighted, red is from 1 to 2, and the other channel is nearly half a step of that.
    tied = np.zeros((2, 3000, 3))
    tied[..., 0] = rng.uniform(3.4, 6.6, (2, 3000))
    for index, weight in enumerate(np.float32([0.587, 0.114]).tolist()):
        halves = rng.choice([-3, -1, 1, 3], 3000) * (1 + rng.integers(-2, 3, 3000) * 2.0**-24)
        tied[index, :, index + 1] = halves * 2.0**-24 / weight
    return np.concatenate([wide, special.T, *tied]).astype(np.float32).reshape(-1, 24, 3)


def yuv_planes(format, height, width, seed=0):
    layout = YUV_FORMATS[format]
    chroma = -(-height >> layout.shift_y), -(-width >> layout.shift_x)
    shapes = {
        "packed": [(height, width + width % 2, 2)],
        "semi-planar": [(height, width), (*chroma, 2)],
        "planar": [(height, width), chroma, chroma],
    }[layout.packing]
    planes = [noise(*shape, dtype=layout.dtype, seed=seed + i) for i, shape in enumerate(shapes)]
    return planes if layout.bits == 8 or layout.unused_low_bits else [p >> 6 for p in planes]


def restrided(array, kind):
    """The same values, lying otherwise in memory."""
    if kind == "reversed":
        every = (slice(None, None, -1),) * array.ndim
        return array[every].copy()[every]
    if kind == "fortran":
        return np.asfortranarray(array)
    if kind == "planar" and array.ndim == 3:
        return np.moveaxis(np.moveaxis(array, 2, 0).copy(), 0, 2)
    if kind == "inset":
        return np.pad(array, 1, constant_values=77)[(slice(1, -1),) * array.ndim]
    return array


STRIDES = ["dense", "reversed", "fortran", "planar", "inset"]


def random_size(rng, longest=70):
    return tuple(
        int(rng.choice([1, 2, rng.integers(1, longest)], p=[0.05, 0.05, 0.9])) for _ in "HW"
    )


def random_kind(rng):
    """A format (or a channel count) and a type."""
    family = rng.choice(["rgb", "yuv", "plain", "wide"], p=[0.45, 0.2, 0.15, 0.2])
    if family in ("rgb", "yuv"):
        return str(rng.choice(list(RGB_FORMATS if family == "rgb" else YUV_FORMATS))), "uint8"
    return int(rng.integers(1, 8)), "uint8" if family == "plain" else str(rng.choice(WIDE_TYPES))


def random_image(rng, kind):
    (format, dtype), size, seed = kind, random_size(rng), int(rng.integers(1 << 30))
    strides = rng.choice(STRIDES, p=[0.6, 0.1, 0.1, 0.1, 0.1])
    if format in YUV_FORMATS:
        planes = [restrided(plane, strides) for plane in yuv_planes(format, *size, seed)]
        return sp.Image.from_planes(planes, format, matrix=rng.choice([None, "bt709"]))
    channels = format if isinstance(format, int) else len(RGB_FORMATS[format])
    array = restrided(noise(*size, channels, dtype=dtype, seed=seed), strides)
    return sp.Image(array, None if isinstance(format, int) else format, axes="HWC")


def _random_filter(rng, pick):
    dtype = pick(None, None, "int16", "float32")
    windows = pick(3, 5, 23), pick(3, 7)
    return pick(
        sp.Laplacian(windows, smoothing=pick(None, 1, (1, 5)), normalized=True, dtype=dtype),
        sp.Laplacian(pick(1, 3, 5), like="opencv", dtype=dtype),
        sp.Sobel(pick((0, 1), (1, 0), (2, 1)), pick(1, 3, 7), dtype=dtype),
        sp.GaussianBlur(rng.uniform(0.3, 4, 2), like=pick("dali", "opencv")),
        sp.SeparableFilter([rng.uniform(-0.5, 1, pick(1, 3, 5)) for _ in "HW"], dtype=dtype),
    )


def _random_warp(rng, pick):
    return sp.Warp(
        np.eye(2, 3) + rng.uniform(-0.4, 0.4, (2, 3)) * [1, 1, 20],
        random_size(rng),
        filter=pick("nearest", "bilinear", "bicubic"),
        border=pick("constant", "replicate"),
        like=pick("opencv-4", "opencv"),
    )


def _random_op(rng, channels):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    fill = pick(0, 114, tuple(rng.integers(0, 256, channels).tolist()))
    to = pick(*RGB_FORMATS)
    makers = [
        *[lambda: sp.Resize(random_size(rng), **pick(*RESIZES))] * 4,
        lambda: sp.Resize(shorter=int(rng.integers(1, 40)), longer=80, **pick(*RESIZES)),
        lambda: sp.Letterbox(random_size(rng), fill=fill, stride=pick(None, 8)),
        lambda: sp.CenterCrop(
            random_size(rng, 40), like=pick("torchvision", "transformers-pillow")
        ),
        lambda: sp.Crop(
            top=pick(0, 1, 5), left=pick(0, 1, 6), height=pick(1, 9), width=pick(2, 17)
        ),
        lambda: sp.Pad(edges=tuple(rng.integers(0, 20, 4).tolist()), fill=fill),
        lambda: sp.Pad(to_largest=True, multiple_of=pick(None, 7), align="center", fill=fill),
        lambda: sp.Flip(pick("horizontal", "vertical")),
        lambda: sp.Rotate90(pick(1, 2, 3)),
        lambda: sp.Convert(to, source="bgr", background=None if "a" in to[3:] else pick(None, 200)),
        lambda: sp.Convert("gray", source="bgr", like=pick(*TENSOR_GRAYS)),
        lambda: sp.Normalize(
            rng.uniform(0, 1, channels),
            rng.uniform(0.1, 1, channels),
            divisor=pick(None, 255, "max"),
            like=pick("totensor", "torchvision", "transformers", "rapidocr", "opencv", "mmcv"),
        ),
        lambda: sp.Cast(pick("uint8", "float16", "bfloat16", *WIDE_TYPES)),
        lambda: sp.Layout(pick("CHW", "CHW", "HWC", "WCH")),
        *[lambda: _random_filter(rng, pick)] * 2,
        *[lambda: _random_warp(rng, pick)] * 2,
    ]
    return pick(*makers)()


def random_case(seed, accepts=lambda op, form: True):
    """A pipeline of up to six ops that ``accepts``, and a ragged batch that it can take."""
    from samepix.io.inputs import gather
    from samepix.io.source import Reading

    rng = np.random.default_rng(seed)
    kind = random_kind(rng)
    images = [random_image(rng, kind) for _ in range(rng.integers(1, 4))]
    ops = [sp.Convert(str(rng.choice(list(RGB_FORMATS))))] if kind[0] in YUV_FORMATS else []
    for _ in range(rng.integers(1, 7)):
        form = sp.Pipeline(*ops)._planner.plans(gather(images, Reading()))[0].result
        op = _random_op(rng, form.channels)
        try:
            sp.Pipeline(*ops, op).shapes(images)
        except sp.PipelineError:
            continue
        ops += [op] if accepts(op, form) else []
    return sp.Pipeline(*ops), images


def values(tensor):
    """A result's values as float64, bfloat16 too."""
    if tensor.dtype == "bfloat16":
        from samepix.dtypes import from_storage
        from samepix.memory import on_host

        return from_storage(on_host(tensor._array()).as_array(), "bfloat16").astype(np.float64)
    with np.errstate(invalid="ignore"):
        return tensor.numpy().astype(np.float64)


def assert_matches_reference(pipe, images, device):
    actual, expected = pipe(images, device=device), pipe(images, device="reference")
    assert actual.device == device
    assert len(actual) == len(expected) > 0
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_array_equal(values(ours), values(theirs), f"image {index} of {pipe!r}")
