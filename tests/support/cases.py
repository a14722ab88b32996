"""Seeded inputs and pipelines, and assertions that compare a device with `reference`."""

import io
import re

import numpy as np
import PIL.ExifTags
import PIL.Image

import samepix as sp
from samepix.core.spec import RGB_FORMATS, YUV_FORMATS
from tests.support.noise import noise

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

# What `random_calls` can put into a case. Files have an EXIF orientation.
FEATURES = [
    "images",
    "clips",
    "volumes",
    "files",
    "boxes",
    "quads",
    "tiles",
    "patches",
    "per-image",
    "float-boxes",
    "affine",
    "perspective",
]
SOURCES = set(FEATURES[:4])
REGIONS = {"boxes", "quads", "float-boxes", "affine", "perspective"}
PER_IMAGE_ROWS = 3


def resize_id(settings):
    return "-".join(map(str, settings.values()))


def awkward_colors():
    """Return float32 RGB that is extreme, not finite, or near a tie of torchvision's gray."""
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
    """Return the same values with another memory layout, which is one of `STRIDES`."""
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
    """Return a random pixel format or channel count, and an element type."""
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


def _random_matrix(rng):
    return np.eye(2, 3) + rng.uniform(-0.4, 0.4, (2, 3)) * [1, 1, 20]


def _random_sampling(pick):
    return {
        "filter": pick("nearest", "bilinear", "bicubic"),
        "border": pick("constant", "replicate"),
        "like": pick("opencv-4", "opencv"),
    }


def _random_warp(rng, pick):
    return sp.Warp(_random_matrix(rng), random_size(rng), **_random_sampling(pick))


def _picker(rng):
    return lambda *choices: choices[rng.integers(len(choices))]


def _random_op(rng, channels):
    pick = _picker(rng)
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


def inexact_ops(ops, images, device, regions=None):
    """Return the names of the ops whose contract is not bit-exact on this device."""
    text = sp.Pipeline(*ops).explain(images, device, regions=regions)
    return set(re.findall(r"^\d+\. (\w+).*\n.*reference, which is", text, re.MULTILINE))


def _channels_after(ops, kind):
    format = next((op.to for op in reversed(ops) if isinstance(op, sp.Convert)), kind[0])
    return format if isinstance(format, int) else len(RGB_FORMATS[format])


def _decoding(rng, kind):
    return [sp.Convert(str(rng.choice(list(RGB_FORMATS))))] if kind[0] in YUV_FORMATS else []


def random_case(seed, device="reference"):
    """Return a pipeline of up to six ops that is exact on ``device``, and a ragged batch for it."""
    rng = np.random.default_rng(seed)
    kind = random_kind(rng)
    images = [random_image(rng, kind) for _ in range(rng.integers(1, 4))]
    ops = _decoding(rng, kind)
    for _ in range(rng.integers(1, 7)):
        op = _random_op(rng, _channels_after(ops, kind))
        try:
            ops += [] if inexact_ops([*ops, op], images, device) else [op]
        except sp.PipelineError:
            continue
    return sp.Pipeline(*ops), images


def random_boxes(count, height, width, seed=0):
    rng = np.random.default_rng(seed)
    xs, ys = (
        np.sort([rng.choice(n + 1, 2, replace=False) for _ in range(count)])
        for n in (width, height)
    )
    return np.stack([xs[:, 0], ys[:, 0], xs[:, 1], ys[:, 1]], axis=1)


def random_float_boxes(count, height, width, seed=0):
    """Return boxes like a detector's: some partly outside, some under a pixel, some on ties."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0.25, (width - 0.25, height - 0.25), (count, 2))
    halves = rng.uniform(0, 0.6, (count, 2)) ** 2 * (width, height)
    boxes = np.hstack([centres - halves, centres + halves])
    return np.where(rng.random((count, 1)) < 0.3, np.rint(boxes * 2) / 2, boxes)


def random_matrices(count, rows, seed=0):
    rng = np.random.default_rng(seed)
    spread = np.array([[0.4, 0.4, 8], [0.4, 0.4, 8], [0.004, 0.004, 0.2]])[:rows]
    return np.eye(rows, 3) + rng.uniform(-1, 1, (count, rows, 3)) * spread


def _random_quads(rng, count, height, width):
    """Return convex, clockwise quads at any angle, often partly outside the image."""
    corners = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])
    bent = corners + rng.uniform(-0.2, 0.2, (count, 4, 2)) @ [1, 1j]
    across, down = rng.uniform(2, 20, (2, count, 1))
    points = (bent.real * across + 1j * bent.imag * down) * 1j ** rng.uniform(0, 4, (count, 1))
    points += rng.uniform(0, (width, height), (count, 1, 2)) @ [1, 1j]
    return np.stack([points.real, points.imag], axis=2)


def _random_input(rng, source, kind):
    """Return an input of a random size, and its height and width after orientation."""
    if source == "images":
        image = random_image(rng, kind)
        return image, (image.height, image.width)
    (format, dtype), size, seed = kind, random_size(rng), int(rng.integers(1 << 30))
    channels = _channels_after([], kind)
    if source == "files":
        exif, file = PIL.Image.Exif(), io.BytesIO()
        exif[PIL.ExifTags.Base.Orientation] = orientation = int(rng.integers(1, 9))
        PIL.Image.fromarray(noise(*size, channels, seed=seed)).save(file, "PNG", exif=exif)
        return file.getvalue(), size[::-1] if orientation > 4 else size
    array = noise(int(rng.integers(1, 6)), *size, channels, dtype=dtype, seed=seed)
    axes = "FHWC" if source == "clips" else "DHWC"
    return sp.Image(array, None if isinstance(format, int) else format, axes=axes), size


def _random_call(rng, features, source, kind):
    """Return images and their regions. `PerImage` needs `PER_IMAGE_ROWS` rows in every call."""
    rows = PER_IMAGE_ROWS if "per-image" in features else int(rng.integers(1, 5))
    has_regions = not features.isdisjoint(REGIONS)
    count = int(rng.integers(1, 3)) if has_regions else rows
    images, sizes = zip(*[_random_input(rng, source, kind) for _ in range(count)], strict=True)
    if not has_regions:
        return list(images), None
    (name,) = features & REGIONS
    draw = {
        "boxes": lambda size: random_boxes(rows, *size, rng),
        "quads": lambda size: _random_quads(rng, rows, *size),
        "float-boxes": lambda size: random_float_boxes(rows, *size, rng),
        "affine": lambda _: random_matrices(rows, 2, rng),
        "perspective": lambda _: random_matrices(rows, 3, rng),
    }[name]
    shares = rng.multinomial(rows, [1 / count] * count)
    return list(images), [draw(size)[:share] for size, share in zip(sizes, shares, strict=True)]


def _random_per_image(rng, pick):
    def each(draw):
        return sp.PerImage([draw() for _ in range(PER_IMAGE_ROWS)])

    sizes = each(lambda: random_size(rng))
    return pick(
        sp.Resize(sizes, **pick(*RESIZES)),
        sp.Letterbox(sizes, fill=each(lambda: pick(0, 114, 255))),
        sp.CenterCrop(sizes),
        sp.Pad(edges=each(lambda: rng.integers(0, 9, 4))),
        sp.Rotate90(each(lambda: pick(1, 2, 3))),
        sp.Normalize(each(rng.random), 0.5, divisor=255),
        sp.GaussianBlur(each(lambda: rng.uniform(0.3, 3)), like="dali"),
        sp.Warp(each(lambda: _random_matrix(rng)), pick(sizes, 17), **_random_sampling(pick)),
    )


def _random_tile(rng, pick):
    side = pick(12, 16, 21)
    rules = {
        "llava": {"image_grid_pinpoints": side * np.array([(1, 2), (2, 1), (2, 2), (1, 3)])},
        "internvl": {"max_patches": pick(4, 12), "use_thumbnail": pick(True, False)},
        "idefics3": {},
        "mllama": {"max_image_tiles": pick(4, 6)},
        "gemma3": {"pan_and_scan_min_crop_size": 10},
    }
    rule = pick(*rules)
    return sp.Tile(side, rule=rule, **pick(*RESIZES), **rules[rule])


def _random_patches(rng, pick):
    side, merge = pick(2, 3, 7), pick(1, 2)
    fitted = pick(
        sp.Pad(multiple_of=side * merge),
        sp.Resize(pixels=(200, 1500), multiple_of=side * merge, **pick(*RESIZES)),
        sp.Resize(pixels=(1, 1500), multiple_of=side * merge, rounding="siglip2", **CORES["fixed"]),
    )
    order = "".join(rng.permutation(list("CFHW")))
    return [fitted, sp.Patchify(side, order=order, merge=merge, frames=pick(1, 2))]


def _feature_ops(rng, features):
    pick, ops = _picker(rng), []
    if "quads" in features:
        ops.append(sp.Rectify(**_random_sampling(pick), rotate_above=pick(None, 1.5)))
    if "float-boxes" in features:
        scales = sp.PerImage(rng.uniform(0.8, 2, PER_IMAGE_ROWS))
        scale = scales if "per-image" in features else pick(1, 0.7, 1.25)
        ops.append(
            sp.CropBoxes(scale=scale, aspect=pick(None, 0.75, 2), outside=pick("clip", "pad"))
        )
    if features & {"affine", "perspective"}:
        ops.append(sp.Warp(None, random_size(rng), **_random_sampling(pick)))
    if "per-image" in features:
        ops.append(_random_per_image(rng, pick))
    if "tiles" in features:
        ops.append(_random_tile(rng, pick))
    return ops + _random_patches(rng, pick) if "patches" in features else ops


def _is_usable(ops, calls, device, features):
    """Return whether the ops are exact (except perspectives) and reject at most one later call."""
    allowed_inexact = {"Warp"} if "perspective" in features else {"Rectify"}
    refused = 0
    for index, (images, regions) in enumerate(calls):
        try:
            if inexact_ops(ops, images, device, regions) - allowed_inexact:
                return False
        except sp.SamepixError:
            refused += 1 if index else 2
    return refused < 2


def random_calls(feature, seed, device="reference"):
    """Return a pipeline that has ``feature``, and the images and regions of four calls."""
    rng = np.random.default_rng([seed, FEATURES.index(feature)])
    for _ in range(100):
        features = {feature, *[other for other in FEATURES if rng.random() < 0.15]}
        sources = [each for each in (feature, *FEATURES) if each in features & SOURCES]
        source = sources[0] if sources else "images"
        kind = (
            (str(rng.choice(["rgb", "rgba"])), "uint8") if source == "files" else random_kind(rng)
        )
        if (source != "images" and kind[0] in YUV_FORMATS) or len(features & REGIONS) > 1:
            continue
        calls = [_random_call(rng, features, source, kind) for _ in range(4)]
        decoding = _decoding(rng, kind)
        ops = decoding + _feature_ops(rng, features)
        if not _is_usable(ops, calls, device, features):
            continue
        wanted = len(ops) + rng.integers(1, 4)
        for _ in range(10):
            at = rng.integers(len(decoding), len(ops) + 1)
            longer = [*ops[:at], _random_op(rng, _channels_after(ops[:at], kind)), *ops[at:]]
            if len(ops) < wanted and _is_usable(longer, calls, device, features):
                ops = longer
        if decoding and sp.CropBoxes in map(type, ops[1:2]) and rng.random() < 0.7:
            ops[:2] = ops[1], ops[0]  # the box is cut out of the YUV
        return sp.Pipeline(*ops), calls
    raise AssertionError(f"no pipeline with {feature} was found for {device}")


def run(pipe, image, device="reference"):
    """Return the pipeline's result for one image, as a NumPy array."""
    return pipe(image, device=device).numpy()[0]


def values(tensor):
    """Return a result's values as float64, from any type including bfloat16."""
    if tensor.dtype == "bfloat16":
        from samepix.core.dtypes import from_storage
        from samepix.core.views import on_host

        return from_storage(on_host(tensor._array()).as_array(), "bfloat16").astype(np.float64)
    with np.errstate(invalid="ignore"):
        return tensor.numpy().astype(np.float64)


def assert_same_bytes(actual, expected, message=""):
    """Compare two results bit for bit, except that all NaNs are alike."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), message
    # float64 holds every value of every type, so only the sign of a zero could escape `==`.
    ours, theirs = values(actual), values(expected)
    np.testing.assert_array_equal(ours, theirs, message)
    zeros = theirs == 0
    np.testing.assert_array_equal(
        np.signbit(ours[zeros]), np.signbit(theirs[zeros]), f"the signs of zeros: {message}"
    )


def assert_same_rows(actual, expected, message=""):
    assert len(actual) == len(expected) > 0
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert_same_bytes(ours, theirs, f"row {index} of {message}")


def assert_matches_reference(pipe, images, device):
    actual = pipe(images, device=device)
    assert actual.device == device
    assert_same_rows(actual, pipe(images, device="reference"), repr(pipe))
