"""`accelerate` against the processors that it replaces."""

import copy
import pickle
import tracemalloc

import numpy as np
import PIL.Image
import pytest
import tokenizers
import torch
import torchvision
import transformers

import samepix as sp
from samepix.core import interop
from samepix.devices import host
from samepix.importers.transformers.classes import PROCESSORS
from tests.support.noise import noise
from tests.support.vlms import SURVEY, each_backend, each_model, original

pytestmark = pytest.mark.peers

WIDE, TALL, SMALL = (
    PIL.Image.fromarray(noise(*size, 3)) for size in [(70, 190), (150, 61), (9, 9)]
)
CLEAR = PIL.Image.fromarray(noise(40, 57, 4))


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, transformers.BatchFeature | transformers.BatchEncoding):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray | torch.Tensor):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()
    else:
        assert ours == theirs


@each_model
@each_backend
def test_nesting_containers_and_return_tensors(model, backend):
    theirs = original(model, backend)
    ours, compared = sp.accelerate(theirs, strict=True), 0
    arrays = [np.asarray(WIDE), np.asarray(TALL).transpose(2, 0, 1), torch.tensor(noise(3, 33, 47))]
    for images in WIDE, CLEAR, [WIDE, TALL, SMALL], [[WIDE, SMALL], [TALL]], *arrays:
        for kind in "pt", "np", None:
            try:
                expected = theirs(images, return_tensors=kind)
            except (ValueError, RuntimeError):
                continue
            assert_same(ours(images, return_tensors=kind), expected)
            compared += 1
    assert compared >= 15


def test_every_class_is_exact_or_refused_as_the_manual_says():
    """Each backend of each class, on drawn images, nestings and keywords."""
    words = {}
    for name, kinds in SURVEY["processor_classes"]().items():
        verdicts = [SURVEY["judged"](kind, draws=6, large=False) for kind in kinds]
        assert [verdict for verdict in verdicts if verdict.word == "wrong"] == []
        words[name] = max(verdict.word for verdict in verdicts)
    supported = {name for name, word in words.items() if word in ("exact", "inexact")}
    assert set(PROCESSORS) == supported
    assert len(supported) >= 125
    assert SURVEY["table"](words) in SURVEY["PAGE"].read_text(), "run: make docs"


def test_the_survey_sees_a_wrong_pixel(monkeypatch):
    monkeypatch.setattr(sp, "accelerate", lambda theirs, strict: type(theirs)(resample=0))
    assert SURVEY["judged"](transformers.ViTImageProcessor, draws=0).word == "wrong"


def test_inside_a_processor_it_pickles_and_saves_as_the_original(tmp_path):
    words = ["?", "<|image_pad|>", "<|video_pad|>", "cat"]
    model = tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, unk_token="?")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(model), additional_special_tokens=words[1:3]
    )
    videos = transformers.Qwen2VLVideoProcessor()
    theirs = transformers.Qwen2VLProcessor(original("Qwen2-VL"), tokenizer, videos)
    ours = copy.deepcopy(theirs)
    ours.image_processor = sp.accelerate(ours.image_processor, strict=True)
    call = {"images": [WIDE, TALL], "text": ["<|image_pad|>cat<|image_pad|>"], "max_pixels": 5000}
    for each in ours, pickle.loads(pickle.dumps(ours)):
        assert type(each.image_processor) is not type(theirs.image_processor)
        assert_same(each(**call, return_tensors="pt"), theirs(**call, return_tensors="pt"))
    for name, each in ("ours", ours), ("theirs", theirs):
        each.save_pretrained(tmp_path / name)
    for file in (tmp_path / "theirs").iterdir():
        assert (tmp_path / "ours" / file.name).read_bytes() == file.read_bytes()


@each_backend
def test_torchvisions_name_for_a_filter(backend):
    theirs, mode = original("SigLIP2", backend), torchvision.transforms.InterpolationMode.BICUBIC
    assert_same(
        sp.accelerate(theirs, strict=True)(WIDE, resample=mode), theirs(WIDE, resample=mode)
    )


def test_an_ordinary_call_does_not_run_the_original(monkeypatch):
    theirs = original("Idefics3")
    ours, expected = sp.accelerate(theirs), theirs(WIDE)
    for name in "preprocess", "_preprocess", "resize":
        monkeypatch.setattr(type(theirs), name, None)
    assert_same(ours(WIDE), expected)


def test_a_class_that_has_changed_is_refused(monkeypatch):
    kind, resize = transformers.Siglip2ImageProcessor, transformers.Siglip2ImageProcessor.resize
    monkeypatch.setattr(kind, "resize", lambda *given, **named: resize(*given, **named) // 2 * 2)
    with pytest.raises(
        sp.PipelineError, match=r"Siglip2ImageProcessor is refused.*in pixel_values, .* differ"
    ):
        sp.accelerate(kind())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrower_pixels(dtype):
    theirs = original("Qwen2-VL")
    pixels = sp.accelerate(theirs, dtype=dtype, strict=True)(WIDE, return_tensors="pt")[
        "pixel_values"
    ]
    assert torch.equal(pixels, theirs(WIDE, return_tensors="pt")["pixel_values"].to(dtype))


def test_on_a_gpu(gpu):
    if gpu != "cuda":
        with pytest.raises(sp.DeviceError, match="cannot be on"):
            sp.accelerate(original("Mllama"), device=gpu)
        return
    theirs, images = original("Mllama"), [[WIDE, SMALL], [TALL]]
    pixels = sp.accelerate(theirs, device=gpu, strict=True)(images, return_tensors="pt")[
        "pixel_values"
    ]
    assert pixels.is_cuda
    assert torch.equal(pixels.cpu(), theirs(images, return_tensors="pt")["pixel_values"])


@pytest.mark.parametrize("prefix", ["Qwen2VL", "Idefics3"])
def test_peak_memory_is_the_output_and_bounded_scratch(prefix, threads):
    threads(2)  # each allocates its scratch when it first gets work, which may be in any test
    ours = sp.accelerate(getattr(transformers, f"{prefix}ImageProcessor")(), strict=True)
    images = [PIL.Image.fromarray(noise(1080, 1920, 3))] * 4
    ours(images[:2], return_tensors="pt")
    host._pool.clear()
    tracemalloc.start()
    outputs = ours(images, return_tensors="pt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    nbytes = sum(value.nbytes for value in outputs.values())
    assert 0.99 * nbytes <= peak <= 1.125 * nbytes + (24 << 20)


@pytest.mark.parametrize(
    ("images", "keywords", "words"),
    [
        ([WIDE, PIL.Image.new("RGB", (500, 2))], {}, "image 1.*200"),
        (WIDE, {"do_resize": False}, "image 0.*70x190"),
        (WIDE, {"do_sharpen": True}, "do_sharpen"),
        (WIDE, {"min_pixels": 10**9, "max_pixels": 2 * 10**9}, "limit"),
        (np.zeros((30, 30, 3), np.float32), {}, "image 0: it is float32"),
        ([], {}, "empty|cannot take"),
    ],
)
def test_bad_input_is_named(images, keywords, words):
    with pytest.raises(sp.SamepixError, match=words):
        sp.accelerate(original("Qwen2-VL"), strict=True)(images, **keywords)


@each_backend
def test_rgba_arrays_are_blended_as_by_each_backend(backend):
    colors, alphas = np.indices((256, 256), np.uint8)
    every_pair = np.stack([colors, colors, colors, alphas], axis=-1)
    kind = getattr(transformers, f"CLIPImageProcessor{backend}")
    theirs = kind(do_resize=False, do_center_crop=False, do_normalize=False, do_rescale=False)
    assert_same(sp.accelerate(theirs, strict=True)(every_pair), theirs(every_pair))


def test_the_cpu_does_not_read_a_tensor_that_is_on_a_gpu(monkeypatch):
    ours = sp.accelerate(transformers.CLIPImageProcessor(), strict=True)
    tensor, view_of = torch.from_numpy(noise(3, 50, 60)), interop._view_of_torch
    ours(tensor, device="cpu")
    monkeypatch.setattr(interop, "_view_of_torch", lambda *x: view_of(*x)._replace(device="cuda:0"))
    with pytest.raises(sp.InputError, match="it is on cuda:0"):
        ours(tensor, device="cpu")


def test_what_is_not_supported_is_named():
    with pytest.raises(sp.PipelineError, match="FuyuImageProcessor"):
        sp.accelerate(transformers.FuyuImageProcessor())
    with pytest.raises(sp.PipelineError, match="not a str"):
        sp.accelerate("Qwen/Qwen2-VL")
