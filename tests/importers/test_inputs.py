"""Every importer, by every container, mode and element type: equal to its tool, or refused.

Each case also lists inputs that must be equal, so that refusing everything cannot pass.
"""

import io
import pickle
import warnings
from fnmatch import fnmatchcase

import cv2
import numpy as np
import open_clip
import PIL.Image
import PIL.ImageOps
import pytest
import timm
import torch
import torchvision
import transformers
import yaml
from torchvision import transforms as v1
from torchvision.transforms import v2

import samepix as sp
from samepix.ops.read_as import PILLOW_MODES
from tests.importers.test_mmcv import mmcv_result
from tests.support import mmdeploy_files, paddle_recipes
from tests.support.importers import model_folder
from tests.support.recipes import letterbox

pytestmark = pytest.mark.peers

HEIGHT, WIDTH = 37, 53
TYPES = ("uint8", "uint16", "int16", "int32", "float16", "float32")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NEAREST, BICUBIC = v1.InterpolationMode.NEAREST, v1.InterpolationMode.BICUBIC
NEAREST_EXACT = v1.InterpolationMode.NEAREST_EXACT
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def values(dtype, *channels):
    random = np.random.default_rng(len(dtype) + sum(channels))
    if "float" in dtype:
        return random.random((HEIGHT, WIDTH, *channels)).astype(dtype)
    return random.integers(0, np.iinfo(dtype).max, (HEIGHT, WIDTH, *channels), dtype, True)


def pillow_images():
    rgba = PIL.Image.fromarray(values("uint8", 4))
    rgb = rgba.convert("RGB")
    for mode in PILLOW_MODES:
        if mode.startswith("I;16"):
            yield mode, PIL.Image.frombytes(mode, rgb.size, values("uint16").tobytes())
        elif mode == "La":
            yield mode, rgba.convert("LA").convert(mode)
        else:
            yield mode, (rgba if mode in ("LA", "RGBA", "RGBa") else rgb).convert(mode)
    yield "I wide", PIL.Image.fromarray(values("int32"))
    yield "F in 0..1", PIL.Image.fromarray(values("float32"))
    yield "P with alpha", rgba.quantize()
    for mode in "L", "P", "RGB":
        keyed = rgb.convert(mode).copy()
        keyed.info["transparency"] = keyed.getpixel((WIDTH // 2, HEIGHT // 2))
        yield f"{mode} keyed", keyed
    rotated = rgb.copy()
    rotated.getexif()[PIL.Image.ExifTags.Base.Orientation] = 6
    rotated.info["exif"] = rotated.getexif().tobytes()
    yield "RGB rotated", rotated


def encoded():
    images = dict(pillow_images())
    names = {"PNG": "1,L,LA,P,RGB,RGBA,I;16,L keyed,P keyed,RGB keyed,P with alpha"}
    names |= {"JPEG": "L,RGB,CMYK", "TIFF": "I,F"}
    cases = [(f"{f} {n}", images[n], f, {}) for f in names for n in names[f].split(",")]
    cases.append(("JPEG rotated", images["RGB"], "JPEG", {"exif": images["RGB rotated"].getexif()}))
    cases.append(("JPEG rotated by XMP", images["RGB"], "JPEG", {"xmp": XMP}))
    for name, image, format, options in cases:
        file = io.BytesIO()
        image.save(file, format, **options)
        yield name, file.getvalue()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Return each input by name, as samepix gets it and as the tool gets it."""
    folder = tmp_path_factory.mktemp("inputs")
    found = {f"pillow {name}": (image, image) for name, image in pillow_images()}
    for index, (name, data) in enumerate(encoded()):
        path = folder / f"{index}.{name.split()[0]}"
        path.write_bytes(data)
        found |= {f"path {name}": (path, str(path)), f"bytes {name}": (data, str(path))}
    for dtype in TYPES:
        arrays = {"HW": values(dtype)}
        for channels in 1, 2, 3, 4, 5:
            arrays[f"HW{channels}"] = values(dtype, channels)
            arrays[f"{channels}HW"] = values(dtype, channels).transpose(2, 0, 1).copy()
        for axes, array in arrays.items():
            found[f"array {axes} {dtype}"] = array, array
            found[f"tensor {axes} {dtype}"] = (torch.from_numpy(array),) * 2
    return found


def outcome(pipe, tool, ours, theirs):
    try:
        actual = pipe(ours)[0].numpy()
    except (sp.InputError, sp.PipelineError):
        return "refused"
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = np.asarray(tool(theirs))
    except Exception:
        return "the tool has no result"
    # A gray Pillow image or array has no channel axis to keep.
    same_shape = actual.shape in (expected.shape, (*expected.shape, 1))
    is_equal = same_shape and (actual.dtype, actual.tobytes()) == (
        expected.dtype,
        expected.tobytes(),
    )
    return "equal" if is_equal else "differs"


def assert_matches_tool(pipe, tool, inputs, equal, tmp_path):
    """Assert that the pipeline matches its tool, and survives ``ops``, saving and pickling."""
    pipe.save(tmp_path / "saved.json")
    assert pipe == sp.Pipeline(*pipe.ops) == sp.load(tmp_path / "saved.json")
    assert pipe == pickle.loads(pickle.dumps(pipe))
    found = {name: outcome(pipe, tool, *given) for name, given in inputs.items()}
    differing = [name for name in found if found[name] == "differs"]
    assert not differing, ", ".join(differing)
    for pattern in equal:
        matching = {name: found[name] for name in found if fnmatchcase(name, pattern)}
        assert set(matching.values()) == {"equal"}, matching


class NotAnInput(Exception):
    """The tool passes it through, or misreads it, where samepix has a documented rule."""


def calling(transform, takes_arrays=True, files="RGB"):
    """Wrap a transform, which takes no files, so that files are read upright and converted."""

    def tool(given):
        if isinstance(given, str):
            given = PIL.Image.fromarray(sp.Pipeline(sp.Convert("rgb"))(given)[0].numpy())
            given = given if files == "RGB" else given.convert(files)
        if isinstance(given, np.ndarray) and not takes_arrays:
            raise NotAnInput
        if isinstance(given, torch.Tensor) and given.shape[-1] == 3:
            raise NotAnInput
        return transform(given)

    return tool


with warnings.catch_warnings(action="ignore"):
    V2_TO_TENSOR = v2.ToTensor()
SCALE = v2.ToDtype(torch.float32, scale=True)
FILES = ("path [JP]*", "bytes [JP]*")
PHOTO = ("pillow RGB", "pillow RGB keyed", "pillow RGB rotated")
RAW = (*PHOTO, "pillow L", "pillow P*d", "pillow P", "pillow RGBA", "pillow CMYK")
TENSORS = ("tensor 3HW uint8", "tensor 3HW float32")
WEIGHTS = torchvision.models.ResNet50_Weights.DEFAULT
DETECTOR = torchvision.models.detection.FCOS_ResNet50_FPN_Weights.DEFAULT
# Each transform, and the inputs on which it must be followed.
TRANSFORMS = {
    "classic": (
        [v1.Resize(24), v1.CenterCrop(20), v1.ToTensor(), v1.Normalize(MEAN, STD)],
        (*FILES, *PHOTO),
    ),
    "weights": ([WEIGHTS.transforms(resize_size=24, crop_size=20)], (*FILES, *PHOTO, *TENSORS)),
    "detector": ([DETECTOR.transforms()], (*RAW, "pillow I;16", "tensor [1345]HW *")),
    "to-tensor": (
        [v1.ToTensor()],
        (*RAW, "pillow F*", "pillow I", "array HW[1-5] *", "array HW *"),
    ),
    "one-mean": (
        [v1.Resize((16, 19)), v1.ToTensor(), v1.Normalize([0.5], [0.5])],
        (*RAW, "path JPEG RGB"),
    ),
    "four-means": ([v1.ToTensor(), v1.Normalize([0.5] * 4, [0.5] * 4)], ("pillow RGBA",)),
    "labels": (
        [v1.Resize(16, NEAREST), v1.Pad(2, 255), v1.PILToTensor()],
        (*FILES, *RAW, "pillow I", "pillow I wide", "pillow I;16"),
    ),
    "no-antialias": ([v2.Resize(24, antialias=False)], (*RAW, "tensor 3HW uint8")),
    "nearest-exact": ([v1.ToTensor(), v1.Resize((141, 2), NEAREST_EXACT)], RAW),
    "no-conversion": ([v1.Resize(24, BICUBIC), v1.CenterCrop(40)], (*RAW, *TENSORS)),
    "tensors": (
        [v1.Resize((16, 19)), v1.ConvertImageDtype(torch.float32), v1.Normalize([0.5], [0.5])],
        ("tensor [1345]HW uint8", "tensor [1345]HW float32"),
    ),
    "floats": ([v1.Resize(24), v1.Normalize(MEAN, STD)], ("tensor 3HW float32",)),
    "gray": ([v1.Resize(24), v1.Grayscale(3), v1.ToTensor()], (*FILES, "pillow RGBA", "pillow P")),
    "gray-tensor": ([v1.ToTensor(), v1.Grayscale(3)], PHOTO),
    "to-pillow": (
        [v1.ToPILImage(), v1.Resize(24), v1.ToTensor()],
        ("array HW[134] uint8", "tensor [134]HW uint8"),
    ),
    "pad": ([v1.Pad(3, 7.5), v1.Resize(24), v1.PILToTensor(), SCALE], RAW),
    "v2": (
        [v2.Resize(24), v2.CenterCrop(20), v2.ToImage(), SCALE, v2.Normalize(MEAN, STD)],
        (*FILES, *PHOTO, *TENSORS, "tensor 1HW uint8", "pillow L"),
    ),
    "v2-image-first": (
        [v2.ToImage(), v2.Resize(24), SCALE, v2.Normalize(MEAN, STD)],
        (*FILES, *PHOTO, *TENSORS, "array HW3 uint8", "array HW3 float32"),
    ),
    "v2-scale": ([v2.ToImage(), SCALE], ("array HW[1-5] *", "tensor [1-5]HW *", "pillow I;16")),
    "v2-half": ([v2.ToImage(), v2.ToDtype(torch.float16, scale=True)], TENSORS),
    "v2-unscaled": ([v2.ToImage(), v2.ToDtype(torch.float32)], ("tensor 3HW *",)),
    "v2-bytes": ([v2.ToImage(), v2.ToDtype(torch.uint8, scale=True)], ("tensor 3HW uint8",)),
    "v2-labels": (
        [v2.PILToTensor(), v2.Resize(16, NEAREST)],
        (*RAW, "pillow I", "pillow I wide", "pillow I;16"),
    ),
    "v2-rgb": (
        [v2.RGB(), v2.Resize(24), v2.ToImage(), SCALE, v2.Normalize(MEAN, STD)],
        (*RAW, "pillow 1", "pillow LA", *TENSORS),
    ),
    "v2-rgb-later": ([v2.CenterCrop(40), v2.RGB(), v2.ToImage()], ("pillow RGBA", "pillow L")),
    "v2-gray": ([v2.Grayscale(), v2.ToImage(), SCALE], (*RAW, "pillow 1")),
    "v2-to-tensor": ([v2.Resize(24), V2_TO_TENSOR], RAW),
    "v2-four-means": ([v2.ToImage(), SCALE, v2.Normalize([0.5] * 4, [0.5] * 4)], ("pillow RGBA",)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_torchvision(name, inputs, tmp_path):
    steps, equal = TRANSFORMS[name]
    transform = v1.Compose(steps)
    # v2's other steps leave a NumPy array alone.
    takes_arrays = isinstance(steps[0], v2.ToImage) or not isinstance(steps[0], v2.Transform)
    if name in ("one-mean", "four-means", "v2-four-means", "tensors"):  # files keep their channels
        inputs = {n: x for n, x in inputs.items() if not n.startswith(("path", "b")) or n in equal}
    assert_matches_tool(
        sp.load(transform), calling(transform, takes_arrays), inputs, equal, tmp_path
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_timm(channels, inputs, tmp_path):
    data = {"input_size": [channels, 20, 20], "mean": MEAN[:channels], "std": STD[:channels]}
    folder = model_folder(tmp_path, config={"architecture": "test_resnet", "pretrained_cfg": data})
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=data))
    tool = calling(transform, files="RGB" if channels == 3 else "L")
    equal = (*FILES, *(PHOTO if channels == 3 else ["pillow L"]))
    assert_matches_tool(sp.load(folder), tool, inputs, equal, tmp_path)
    if channels == 3:
        assert_matches_tool(
            sp.load(transform), tool, inputs, (*equal, "tensor 3HW float32"), tmp_path
        )


@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
def test_open_clip(mode, inputs, tmp_path):
    settings = {"resize_mode": mode, "fill_color": 9}
    config = {"model_cfg": {"vision_cfg": {"image_size": 20}}, "preprocess_cfg": settings}
    transform = open_clip.image_transform(20, is_train=False, **settings)
    equal = [*FILES, *PHOTO, "pillow L*d", "pillow LA", "pillow RGBA", "tensor 3HW uint8"]
    equal += [] if mode == "longest" else ["pillow 1", "pillow P", "pillow P with alpha"]
    pipe = sp.load(model_folder(tmp_path, open_clip_config=config))
    assert_matches_tool(pipe, calling(transform), inputs, equal, tmp_path)


SQUARE = {"height": 20, "width": 20}
UNSIGNED = ("path PNG [1LPR]*", "bytes PNG [1LPR]*", "path JPEG *", "bytes JPEG *")
BARE = ("array HW3 uint8", "array 3HW uint8", "tensor HW3 uint8", "tensor 3HW uint8")
# Each class, its settings, and the inputs on which it must be followed beside those above.
PROCESSORS = {
    "converts": (
        "CLIP",
        {"size": {"shortest_edge": 24}, "crop_size": SQUARE},
        (*RAW, "pillow 1", "pillow LA", "pillow P with alpha", "* 1HW uint8"),
    ),
    "three-means": ("ViT", {"size": SQUARE}, ()),
    "one-mean": ("ViT", {"size": SQUARE, "image_mean": 0.5, "image_std": 0.5}, ("pillow L",)),
    "no-means": ("RTDetr", {"size": SQUARE}, ("pillow L", "array 1HW uint8")),
    "unscaled": ("ViT", {"size": SQUARE, "do_rescale": False}, ()),
    "unscaled-floats": ("ViT", {"do_resize": False, "do_rescale": False}, ("* 3HW float32",)),
    "flips": ("MobileViT", {"size": {"shortest_edge": 24}, "crop_size": SQUARE}, ()),
    "pads": ("Detr", {"size": {"shortest_edge": 24, "longest_edge": 30}}, ()),
}


@pytest.mark.parametrize("backend", ["torchvision", "pil"])
@pytest.mark.parametrize("name", PROCESSORS)
def test_transformers(name, backend, inputs, tmp_path):
    prefix, settings, equal = PROCESSORS[name]
    config = {"image_processor_type": f"{prefix}ImageProcessor", **settings}
    folder = model_folder(tmp_path, preprocessor_config=config)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend=backend)

    def tool(given):
        return processor(given, return_tensors="pt")["pixel_values"][0]

    pipe = sp.load(folder, like="pillow" if backend == "pil" else None)
    assert_matches_tool(pipe, tool, inputs, (*UNSIGNED, *PHOTO, *BARE, *equal), tmp_path)
    fast = sp.accelerate(processor, strict=True)
    found = {
        name: outcome(lambda x: fast(x, return_tensors="pt")["pixel_values"], tool, given, given)
        for name, (_, given) in inputs.items()
    }
    assert "differs" not in found.values()
    assert {found[name] for name in (*PHOTO, *BARE, "path PNG RGBA")} == {"equal"}


def bgr_of(given, flags=cv2.IMREAD_COLOR):
    """Return the input as a BGR array. These tools take only files and BGR arrays."""
    if isinstance(given, str):
        return cv2.imread(given, flags)
    if not isinstance(given, np.ndarray) or given.shape[-1] != 3:
        raise NotAnInput
    return given


@pytest.mark.parametrize("color_type", ["color", "grayscale"])
def test_mmdeploy(color_type, inputs, tmp_path):
    step = mmdeploy_files.step
    steps = [step("LoadImageFromFile", color_type=color_type), step("Resize", size=[20, 24])]
    pipe = sp.load(mmdeploy_files.model_folder(tmp_path, *steps, step("ImageToTensor")))
    files = {name: given for name, given in inputs.items() if isinstance(given[1], str)}
    equal = FILES if color_type == "color" else ("* JPEG [LRt]*", "* PNG [1LI]*")
    assert_matches_tool(pipe, lambda path: mmcv_result(steps, path), files, equal, tmp_path)


def test_paddleocr(inputs, tmp_path):
    config, recipe = paddle_recipes.CASES["rec"]
    (tmp_path / "inference.yml").write_text(yaml.safe_dump(config))
    equal = (*FILES, "array HW3 uint8")
    assert_matches_tool(
        sp.load(tmp_path), lambda given: recipe(bgr_of(given)), inputs, equal, tmp_path
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_ultralytics(channels, inputs, tmp_path):
    """Against what its loaders do with a file, a Pillow image and an array."""

    def tool(given):
        if isinstance(given, PIL.Image.Image):
            image = PIL.ImageOps.exif_transpose(given)
            pixels = np.atleast_3d(image.convert("L" if channels == 1 else "RGB"))[..., ::-1]
        else:
            pixels = bgr_of(given, cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR)
            if pixels.ndim == 3 and channels == 1:
                pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        framed = np.atleast_3d(letterbox(np.squeeze(pixels).copy(), (32, 32)))
        return framed[..., ::-1].transpose(2, 0, 1).astype(np.float32) / 255

    metadata = {"task": "detect", "head": "Detect", "imgsz": [32, 32], "channels": channels}
    (tmp_path / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    equal = (*RAW, "array HW3 uint8", *(FILES if channels == 3 else ["* JPEG RGB"]))
    assert_matches_tool(sp.load(tmp_path), tool, inputs, equal, tmp_path)


def test_labels_are_not_taken_for_an_image():
    transform = v2.Compose([v2.Resize((4, 6)), v2.ToDtype(torch.float32, scale=True)])
    pipe, ids = sp.load(transform), torch.arange(63, dtype=torch.uint8).reshape(1, 7, 9)
    image = torchvision.tv_tensors.Image(ids)
    assert np.array_equal(pipe(image).numpy()[0], transform(image).numpy())
    with pytest.raises(sp.InputError, match="Mask"):
        pipe(torchvision.tv_tensors.Mask(ids))
