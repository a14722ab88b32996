"""`accelerate` and `load` on the installed transformers. CI runs this on several releases."""

import copy
import json
import logging
import pickle

import av
import numpy as np
import PIL.ExifTags
import PIL.Image
import pytest
import tokenizers
import torch
import transformers

import samepix as sp
from samepix.dropin.transformers.probes import difference
from tests.support.importers import assert_same_rows
from tests.support.noise import noise

pytestmark = pytest.mark.peers

WIDE, TALL = (PIL.Image.fromarray(noise(*size, 3)) for size in [(70, 190), (150, 61)])
CLEAR = PIL.Image.fromarray(noise(40, 57, 4))
SQUARE = {"height": 32, "width": 32}
CAPPED = {"shortest_edge": 48, "longest_edge": 80}
SMALL = {
    "CLIP": {},
    "Detr": {"size": CAPPED},
    "Idefics3": {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}},
    "Janus": {"size": SQUARE, "do_convert_rgb": True},
    "Mask2Former": {"size": CAPPED, "ignore_index": 255},
    "Pixtral": {"size": {"longest_edge": 96}},
    "Qwen2VL": {"min_pixels": 3136, "max_pixels": 20000},
    "Segformer": {"size": SQUARE},
    "Siglip2": {"max_num_patches": 16, "do_convert_rgb": True},
}
# Each class's settings, and the keywords of its calls.
ROUNDED = {
    "Cohere2Vision": ({"size": {"height": 64, "width": 64}}, [{}]),
    "ConvNext": ({"size": {"shortest_edge": 32}}, [{}]),
    "Eomt": ({"size": {"shortest_edge": 48, "longest_edge": 900}}, [{}]),
    "Janus": ({"size": SQUARE}, [{}]),
    "Llava": (
        {"size": {"shortest_edge": 32}, "crop_size": SQUARE, "image_mean": [0.5] * 3},
        [{"do_pad": True, "image_mean": [level] * 3} for level in (0.5, 0.2)],
    ),
}
RGB_ONLY = ("Idefics3ImageProcessor", "PixtralImageProcessor", "SmolVLMImageProcessor")
AREAS = {"shortest_edge": 20000, "longest_edge": 60000}
VIDEO = {
    "Qwen2VL": {"size": AREAS},
    "Qwen3VL": {"size": AREAS},
    "Glm4v": {"size": AREAS},
    "LlavaOnevision": {"size": SQUARE},
    "InternVL": {"size": SQUARE},
    "SmolVLM": {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}},
}
# The suffixes of the torchvision and the Pillow backend.
SUFFIXES = ("", "Pil") if hasattr(transformers, "CLIPImageProcessorPil") else ("Fast", "")
each_backend = pytest.mark.parametrize("suffix", SUFFIXES, ids=["torchvision", "pillow"])


def original(prefix, suffix=SUFFIXES[0], **settings):
    kind = getattr(transformers, f"{prefix}ImageProcessor{suffix}")
    return kind(**copy.deepcopy(SMALL[prefix]) | settings)


def converts_last(prefix, suffix):
    """Return whether this is an old Pillow class that converts after resizing."""
    return prefix in ("Idefics3", "Pixtral") and ("Fast", suffix) == SUFFIXES


def video_processor(prefix):
    return getattr(transformers, f"{prefix}VideoProcessor")(**copy.deepcopy(VIDEO[prefix]))


def assert_native(theirs, *calls):
    """Assert that samepix itself reproduces each call, given as arguments and keywords."""
    ours = sp.accelerate(theirs, strict=True)
    for arguments, keywords in calls:
        keywords = {"return_tensors": "pt"} | keywords
        expected = theirs(*copy.deepcopy(arguments), **copy.deepcopy(keywords))
        assert difference(ours(*arguments, **keywords), expected) is None
    assert (sp.usage(ours).accelerated, sp.usage(ours).passed_on) == (len(calls), 0)


@each_backend
@pytest.mark.parametrize("prefix", ["CLIP", "Idefics3", "Janus", "Pixtral", "Qwen2VL", "Siglip2"])
def test_ordinary_calls_are_native(prefix, suffix):
    raw = {"do_rescale": False, "do_normalize": False}
    calls = [([[WIDE, TALL]], {}), ([WIDE], raw)]
    if not converts_last(prefix, suffix):
        calls.append(([[CLEAR, TALL.convert("1")]], {}))
    assert_native(original(prefix, suffix), *calls, ([np.asarray(TALL)], {}))


@each_backend
@pytest.mark.parametrize("prefix", ["Segformer", "Mask2Former"])
def test_segmentation_maps_are_native(prefix, suffix):
    maps = [noise(*image.size[::-1]) % 5 for image in (WIDE, TALL)]
    as_images = {"segmentation_maps": [PIL.Image.fromarray(each) for each in maps]}
    calls = [([[WIDE, TALL]], {"segmentation_maps": maps}), ([[WIDE, TALL]], as_images)]
    # With do_reduce_labels, 4.57's fast Segformer loses all maps but one, so that is passed on.
    reduces = (prefix, suffix) != ("Segformer", "Fast")
    assert_native(original(prefix, suffix, do_reduce_labels=reduces), *calls)


def installed(name):
    """Return a class, or skip the test on a release that lacks it."""
    return getattr(transformers, name, None) or pytest.skip(f"this release has no {name}")


@each_backend
@pytest.mark.parametrize("prefix", ROUNDED)
def test_size_rules_that_differ_on_few_images(prefix, suffix):
    settings, keywords = ROUNDED[prefix]
    theirs = installed(f"{prefix}ImageProcessor{suffix}")(**copy.deepcopy(settings))
    sizes = np.random.default_rng(0).integers(30, 130, (12, 2)).tolist()
    images = [PIL.Image.fromarray(noise(*size, 3)) for size in sizes]
    assert_native(theirs, *(([image], each) for each in keywords for image in images))
    pipe = sp.load(theirs)
    for image in images:
        assert_same_rows(pipe(image), theirs(image, return_tensors="pt")["pixel_values"])


@pytest.mark.parametrize("prefix", ["Qwen3VL", "Glm4v"])
def test_odd_frame_counts(prefix):
    shapes = np.random.default_rng(0).integers((1, 60, 60), (5, 150, 150), (24, 3)).tolist()
    clips = [noise(2 * pairs + 1, height, width, 3) for pairs, height, width in shapes]
    theirs, every = video_processor(prefix), {"do_sample_frames": False}
    assert_native(theirs, *(([clip], every) for clip in clips))
    pipe = sp.load(theirs)
    for clip in clips:
        assert pipe(clip).grid.tolist() == theirs(clip, **every)["video_grid_thw"].tolist()


def transparent_images():
    """Yield an image for each way in which Pillow stores transparency."""
    yield CLEAR.convert("P")  # its palette has alpha
    for mode, key in ("RGB", (0, 0, 0)), ("L", 0), ("P", 0), ("P", bytes(range(256))):
        image = WIDE.convert(mode)
        image.paste(0, (60, 20, 130, 50))
        image.info["transparency"] = key
        yield image


@each_backend
@pytest.mark.parametrize("prefix", ["CLIP", "Idefics2"])
def test_each_kind_of_transparency(prefix, suffix):
    theirs = installed(f"{prefix}ImageProcessor{suffix}")(size=dict(SQUARE))
    ours, pipe = sp.accelerate(theirs, strict=True), sp.load(theirs)
    for image in transparent_images():
        expected = theirs(image, return_tensors="pt")
        assert difference(ours(image, return_tensors="pt"), expected) is None
        try:
            rows = pipe(image)
        except sp.SamepixError as error:
            assert prefix == "Idefics2" and f"mode {image.mode}" in str(error)
        else:
            assert_same_rows(rows, expected["pixel_values"])


def test_images_of_one_size_that_the_original_stacks():
    """Some releases mix up the tiles of a stack, and test a whole stack for colour."""
    theirs = installed(f"Lfm2VlImageProcessor{SUFFIXES[0]}")(
        tile_size=64, max_image_tokens=4, min_image_tokens=2
    )
    calls = [(theirs, [WIDE, WIDE.rotate(180)])]
    matcher = installed(f"EfficientLoFTRImageProcessor{SUFFIXES[0]}")(size=dict(SQUARE))
    calls.append((matcher, [WIDE, TALL.convert("L").convert("RGB")]))
    for theirs, images in calls:
        results = [each(images, return_tensors="pt") for each in (sp.accelerate(theirs), theirs)]
        assert difference(*results) is None


def test_load_orients_a_file_as_the_release_does(tmp_path):
    path, exif = str(tmp_path / "rotated.jpg"), PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = 6
    WIDE.save(path, exif=exif)
    theirs = original("CLIP")
    expected = theirs(theirs.fetch_images(path), return_tensors="pt")["pixel_values"]
    assert_same_rows(sp.load(theirs)(path), expected)


@each_backend
def test_detection_annotations_are_native(suffix):
    boxes = [[3.5, 4, 20, 31.25], [50, 60, 300, 9], [5, 5, 0, 4]]
    objects = [{"bbox": box, "area": 7.5, "category_id": 2} for box in boxes]
    targets = [{"image_id": 1, "annotations": objects}, {"image_id": 2, "annotations": []}]
    calls = [
        ([[WIDE, TALL]], {"annotations": targets}),
        ([[WIDE, TALL]], {"annotations": targets[::-1]}),
        ([TALL], {"annotations": targets[0]}),
    ]
    assert_native(original("Detr", suffix), *calls)


@each_backend
def test_a_call_that_is_not_reproduced_is_passed_on(suffix, caplog):
    theirs, floats = original("CLIP", suffix), noise(40, 50, 3).astype(np.float32) / 255
    ours, keywords = sp.accelerate(theirs, dtype="float16"), {"do_rescale": False}
    with caplog.at_level(logging.WARNING, "samepix"):
        results = [ours(floats, **keywords, return_tensors="pt") for _ in range(2)]
    expected = theirs(floats, **keywords, return_tensors="pt")["pixel_values"].half()
    assert torch.equal(results[1]["pixel_values"], expected)
    ours(WIDE)
    usage = sp.usage(ours)
    assert (usage.accelerated, usage.passed_on, list(usage.reasons.values())) == (1, 2, [2])
    assert caplog.text.count("it is float32") == 1
    with pytest.raises(sp.InputError, match="it is float32"):
        pickle.loads(pickle.dumps(sp.accelerate(theirs, strict=True)))(floats, **keywords)


def test_a_changed_attribute_is_followed():
    theirs = original("CLIP")
    ours = sp.accelerate(theirs, strict=True)
    for each in ours, theirs:
        each(WIDE)
        each.crop_size["height"] = 100
    assert difference(ours(WIDE), theirs(WIDE)) is None


@pytest.mark.parametrize("prefix", VIDEO)
def test_clips_are_native(prefix):
    clip = noise(9, 70, 130, 3)
    frames = [PIL.Image.fromarray(frame) for frame in clip[:5]]
    every = {"do_sample_frames": False}
    metadata = [{"total_num_frames": 9, "fps": 3.0, "duration": 3.0}]
    sampled = {"do_sample_frames": True, "video_metadata": metadata}
    sampled |= {"num_frames": 4, "fps": 2} if prefix == "SmolVLM" else {"fps": 2}
    tensor = torch.from_numpy(clip).permute(0, 3, 1, 2).contiguous()
    calls = [([clip], every), ([[frames]], every), ([[tensor]], sampled)]
    assert_native(video_processor(prefix), *calls)


@pytest.mark.parametrize("prefix", ["Qwen2VL", "Qwen3VL"])
def test_capped_clips_are_native(prefix):
    theirs, every = video_processor(prefix), {"do_sample_frames": False}
    if not hasattr(theirs, "cap_pixels_per_frame"):
        pytest.skip("this release has no cap")
    theirs.size = type(theirs.size)(shortest_edge=3000, longest_edge=900000)
    theirs.max_video_tokens = 40 if prefix == "Qwen2VL" else 8
    clips, capped = [noise(5, 130, 200, 3), noise(8, 210, 90, 3)], {"cap_pixels_per_frame": True}
    grids = [theirs(clips, **every, **each)["video_grid_thw"] for each in ({}, capped)]
    assert (grids[0] != grids[1]).any(dim=1).all()
    assert_native(theirs, ([clips], every | capped), ([list(clips[0])], every | capped))


@pytest.mark.skipif(not transformers.__version__.startswith("4"), reason="5.x refuses tensors")
def test_constants_in_tensors_that_print_alike():
    means = [0.48145466, 0.4578275, 0.40821073], [0.4815, 0.4578, 0.4082]
    calls = [([WIDE], {"image_mean": torch.tensor(mean)}) for mean in means]
    assert_native(original("CLIP"), *calls)


def test_a_video_file_is_native(tmp_path):
    path = str(tmp_path / "clip.mp4")
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=10, width=96, height=64)
        for pixels in noise(25, 64, 96, 3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    assert_native(video_processor("LlavaOnevision"), ([path], {}))
    theirs = video_processor("Qwen3VL")
    results = [
        each(path, return_tensors="pt", return_metadata=True)
        for each in (sp.accelerate(theirs, strict=True), theirs)
    ]
    described = [result.pop("video_metadata")[0] for result in results]
    assert difference(*results) is None
    assert described[0].timestamps == described[1].timestamps


def test_a_whole_processor():
    words = ["?", "<|image_pad|>", "<|video_pad|>", "cat"]
    model = tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, unk_token="?")
    is_old = transformers.__version__.startswith("4")
    kind = transformers.Qwen2TokenizerFast if is_old else transformers.PreTrainedTokenizerFast
    tokenizer = kind(
        tokenizer_object=tokenizers.Tokenizer(model), additional_special_tokens=words[1:3]
    )
    theirs = transformers.Qwen2VLProcessor(
        original("Qwen2VL"), tokenizer, video_processor("Qwen2VL")
    )
    parts = theirs.image_processor, theirs.video_processor
    ours = pickle.loads(pickle.dumps(sp.accelerate(theirs, strict=True)))
    call = {"images": [WIDE], "videos": [noise(4, 60, 90, 3)], "return_tensors": "pt"}
    call["text"] = ["<|image_pad|>cat<|video_pad|>"]
    assert difference(ours(**call), theirs(**call)) is None
    assert sp.usage(ours).accelerated == 2
    assert (theirs.image_processor, theirs.video_processor) == parts


@each_backend
@pytest.mark.parametrize("prefix", ["CLIP", "Idefics3", "Janus", "Qwen2VL"])
def test_load_takes_a_live_processor(prefix, suffix):
    processor = original(prefix, suffix)
    pipe, image = sp.load(processor), CLEAR
    if converts_last(prefix, suffix):
        with pytest.raises(sp.SamepixError, match="mode RGBA"):
            pipe(image)
        image = TALL
    assert_same_rows(pipe(image), processor(image, return_tensors="pt")["pixel_values"])


@pytest.mark.parametrize("prefix", ["Qwen2VL", "Qwen3VL", "InternVL"])
def test_a_bare_clip_is_a_clip(prefix):
    processor, clip = video_processor(prefix), noise(5, 70, 130, 3)
    expected = processor(clip, do_sample_frames=False, return_tensors="pt")["pixel_values_videos"]
    pipe = sp.load(processor)
    for given in clip, torch.from_numpy(clip).permute(0, 3, 1, 2):
        assert torch.equal(torch.from_dlpack(pipe(given)), expected)


@pytest.mark.skipif(not transformers.__version__.startswith("4.57"), reason="needs that release")
@pytest.mark.filterwarnings("ignore")
def test_like_4_57_has_that_releases_defaults_and_arithmetic(tmp_path):
    from samepix.importers.transformers.classes import PROCESSORS

    wrong, compared = [], 0
    for name in (name + suffix for name in PROCESSORS for suffix in SUFFIXES):
        if not hasattr(transformers, name) or name.startswith(("Timm", "OneFormer")):
            continue
        config = {"image_processor_type": name} | ({"apply_ocr": False} if "Layout" in name else {})
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
        processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
        takes_alpha = (
            not name.startswith(("Chameleon", "Idefics2", "Mllama")) and name not in RGB_ONLY
        )
        image = CLEAR if takes_alpha and getattr(processor, "do_convert_rgb", None) else TALL
        try:
            batch = sp.load(tmp_path, like="transformers-4.57")(image)
            expected = processor(image, return_tensors="pt")
        except sp.SamepixError as error:
            wrong += [] if "accelerate" in str(error) else [f"{name}: {error}"]
            continue
        except (KeyError, ValueError, TypeError):  # a few classes fail with their own defaults
            continue
        pixels = (
            expected
            if torch.is_tensor(expected)
            else next(value for key, value in expected.items() if "pixel_values" in key)
        )
        ours = torch.from_dlpack(batch).flatten().float()
        theirs = pixels.flatten()[: len(ours)].float()
        tolerance = 1e-5 if "DepthPro" in name else 0  # it resizes floats
        if ours.shape != theirs.shape or (ours - theirs).abs().max() > tolerance:
            wrong.append(name)
        compared += 1
    assert not wrong, "\n".join(wrong)
    assert compared >= 90
