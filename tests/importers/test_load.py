"""How `load` tells sources apart, and what it says of configs that it cannot use."""

import json
import pickle
import subprocess
import sys

import pytest

import samepix as sp
from samepix.cli import execute
from samepix.importers import config
from tests.support.pictures import assert_same_as_preset

CLIP = {"image_processor_type": "CLIPImageProcessor", "size": 32, "crop_size": 32}
TIMM = {"architecture": "resnet18", "pretrained_cfg": {"input_size": [3, 35, 35]}}
OPEN_CLIP = {"model_cfg": {"vision_cfg": {"image_size": 48}}, "preprocess_cfg": {}}
FILES = {
    "preprocessor_config.json": CLIP,
    "open_clip_config.json": OPEN_CLIP,
    "config.json": TIMM,
}


@pytest.fixture
def write(tmp_path):
    def file(document, name="settings.json"):
        path = tmp_path / name
        path.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
        return path

    return file


def assumed(pipe):
    return [line[9:] for line in pipe.explain().splitlines() if line.startswith("assumed: ")]


def timm(**data):
    return {"pretrained_cfg": data}


def processor(prefix, **settings):
    return {"image_processor_type": f"{prefix}ImageProcessor", **settings}


def test_a_config_becomes_ops(write):
    mean, std = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
    assert sp.load(write(CLIP), like="pillow-11.3").ops[1:] == (
        sp.Convert("rgb", source="rgb", background=255),
        sp.Resize(shorter=32, filter="bicubic", like="pillow-11.3"),
        sp.CenterCrop(32, like="transformers-pillow"),
        sp.Normalize(mean, std, divisor=255),
        sp.Layout("CHW"),
    )
    assert_same_as_preset(sp.load(write(timm(crop_pct=0.875))), "imagenet")
    assert_same_as_preset(sp.load(write({"model_cfg": {"vision_cfg": {}}})), "clip")


def test_a_folder_gives_its_first_config_and_says_which(write, tmp_path):
    paths = [write(document, name) for name, document in FILES.items()]
    write({"processor_class": "CLIPProcessor"}, "processor_config.json")
    for path in paths:
        assert sp.load(tmp_path) == sp.load(path)
        assert path.name in assumed(sp.load(tmp_path))[0]
        path.unlink()
    with pytest.raises(sp.PipelineError, match=r"has no config.*'preprocessor_config.json'"):
        sp.load(tmp_path)


def test_a_broken_config_in_a_folder_is_not_skipped(write, tmp_path):
    write(TIMM, "config.json")
    write(b"{", "preprocessor_config.json")
    with pytest.raises(sp.PipelineError, match=r"preprocessor_config.json, line 1"):
        sp.load(tmp_path)
    (tmp_path / "processor_config.json").symlink_to("gone")
    with pytest.raises(sp.InputError, match=r"cannot read .*processor_config.json"):
        sp.load(tmp_path)


@pytest.mark.parametrize("document", FILES.values())
@pytest.mark.parametrize("like", ["pillow-11.3", "torchvision", "opencv-4"])
def test_like_names_who_resized(document, like, write):
    expected = sp.Resize(1, filter="bicubic", like=like).like
    ops = sp.load(write(document), like=like).ops
    assert [op.like for op in ops if isinstance(op, sp.Resize)] == [expected]


@pytest.mark.parametrize("document", FILES.values())
def test_an_imported_pipeline_saves_and_pickles(document, write, tmp_path):
    pipe = sp.load(write(document))
    pipe.save(tmp_path / "pipe.json")
    assert sp.load(tmp_path / "pipe.json") == pipe
    assert assumed(pickle.loads(pickle.dumps(pipe))) == assumed(pipe) != []


def test_explain_lists_the_defaults_taken_and_no_others(write):
    lines = assumed(sp.load(write(CLIP | {"do_rescale": True})))
    assert {"like = 'torchvision'", "resample = 3", "do_center_crop = True"} <= set(lines)
    assert not [line for line in lines if line.startswith(("size", "crop_size", "do_rescale"))]
    assert "like = 'torchvision'" not in assumed(sp.load(write(CLIP), like="torchvision"))
    assert "pretrained_cfg.crop_pct = 0.875" in assumed(sp.load(write(TIMM)))
    assert "preprocess_cfg.resize_mode = 'shortest'" in assumed(sp.load(write(OPEN_CLIP)))


def test_a_switch_that_the_class_ignores_is_mentioned(write):
    pipe = sp.load(write(processor("Segformer", do_center_crop=True, crop_size=8)))
    assert pipe == sp.load(write(processor("Segformer")))
    assert "do_center_crop has no effect" in pipe.explain()


def test_with_no_class_named(write):
    bare = write({"size": 40, "do_resize": True}, "preprocessor_config.json")
    assert sp.load(bare) == sp.load(write(processor("ViT", size=40)))
    assert "no file names a class" in assumed(sp.load(bare))[0]
    write({"model_type": "resnet"}, "config.json")
    assert sp.load(bare) == sp.load(write(processor("ConvNext", size=40)))
    write({"model_type": "fuyu"}, "config.json")
    with pytest.raises(sp.PipelineError, match="'fuyu' is not understood"):
        sp.load(bare)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("document", FILES.values())
def test_a_config_survives_an_editor(document, encoding, write):
    edited = json.dumps(document, indent=2).replace("\n", "\r\n").encode(encoding)
    assert sp.load(write(edited, "edited.json")) == sp.load(write(document))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_survives_an_editor(encoding, write):
    text = "pretrained_cfg:\r\n  input_size: [3, 35, 35]  # größe\r\n"
    assert sp.load(write(text.encode(encoding), "edited.yml")) == sp.load(write(TIMM))


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.json", b"", "line 1, column 1: not valid JSON"),
        ("a.json", b'{\n"size": 224\n"do_resize": true}', "line 3, column 1: .*delimiter"),
        ("a.json", b'{\n"size": "\xe9"}', "line 2: .*not utf-8"),
        ("a.json", b'{"size": 1, "size": 2}', "'size' is given twice"),
        ("a.json", b"[" * 100_000, "not valid JSON"),
        ("a.json", b"[1, 2]", "neither a saved pipeline nor"),
        ("a.json", b'{"feature_extractor_type": "WhisperFeatureExtractor"}', "neither a saved"),
        ("a.yml", b"a: 1\nb: [1, 2\nc: 3", "line 3, column 2: not valid YAML"),
        ("a.yml", b"a: \xff", "not valid YAML"),
        ("a.yml", b"a: !!int x", "not valid YAML"),
        ("a.yml", b"a: 1\nb: 2\na: 3", "line 3.*'a' is given twice"),
        ("a.yml", LAUGHS.encode(), "aliases"),
        ("a.yml", b"&loop [*loop]", "aliases"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_broken_file_gets_its_name_line_and_cause(name, data, cause, write):
    with pytest.raises(sp.PipelineError, match=f"{name}.*{cause}"):
        sp.load(write(data, name))


def test_a_huge_file_is_not_read(write, monkeypatch):
    monkeypatch.setattr(config, "MAX_BYTES", 1 << 20)
    with pytest.raises(sp.PipelineError, match="over 1 MiB"):
        sp.load(write(b" " * (2 << 20)))


def test_no_code_is_run(write, tmp_path):
    made = tmp_path / "made"
    with pytest.raises(sp.PipelineError, match=r"line 1.*python/object"):
        sp.load(write(f"size: !!python/object/apply:os.mkdir ['{made}']".encode(), "a.yml"))
    write(f"import os; os.mkdir({str(made)!r})".encode(), "own.py")
    write(CLIP | {"auto_map": {"AutoImageProcessor": "own.Own"}}, "preprocessor_config.json")
    with pytest.raises(sp.PipelineError, match="'auto_map' is not understood"):
        sp.load(tmp_path)
    assert not made.exists()


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (CLIP | {"do_flip_channel_order": True}, "key 'do_flip_channel_order'.*custom="),
        (CLIP | {"crop_pct": 0.9}, "key 'crop_pct'"),
        (processor("Fuyu"), "processor 'FuyuImageProcessor'.*custom="),
        ({"size": 224, "do_center_crop": True}, "names no processor class"),
        ({"image_processor": []}, "image_processor must be a mapping"),
        (CLIP | {"size": "224"}, "size must be an integer or a list or a mapping, not '224'"),
        (CLIP | {"size": None}, "size must be"),
        (CLIP | {"size": 0}, "size.shortest_edge must be from 1"),
        (CLIP | {"size": {"longest_edge": 9}}, "size must give 'height and width'"),
        (CLIP | {"crop_size": [1, 2, 3]}, "crop_size must give"),
        (CLIP | {"resample": 9}, "resample must be a filter's number"),
        (CLIP | {"resample": 4}, "torchvision has no filter 'box'"),
        (CLIP | {"do_resize": "false"}, "do_resize must be true or false"),
        (CLIP | {"rescale_factor": 0}, "rescale_factor must be above 0"),
        (CLIP | {"rescale_factor": 255, "do_normalize": False}, "overflows uint8"),
        (CLIP | {"image_std": [1, 0, 1]}, "std.*divide by 0"),
        (CLIP | {"image_mean": [1, float("nan"), 1]}, "mean must be finite"),
        (processor("ViT", do_center_crop=True), "'crop_size' is missing"),
        (processor("ConvNext", size=224, crop_pct=0), "crop_pct must be above 0"),
        (processor("ConvNext", size=[224, 224]), "size must give 'shortest_edge'"),
        (processor("DPT", do_pad=True), "'size_divisor' is missing"),
        (timm(crop_border_pixels=4), "key 'crop_border_pixels'"),
        (timm(crop_mode="rrc"), "crop_mode must be 'center', 'squash' or 'border'"),
        (timm(interpolation="random"), "interpolation must be .*not 'random'"),
        (timm(crop_pct=-1), "crop_pct must be a share"),
        (timm(input_size=[224, 224]), r"input_size must be \[channels"),
        (timm(input_size=[13, 64, 64]), "takes 13 channels"),
        (timm(input_size=[1, 64, 64]), "mean has 3 values"),
        ({"architecture": "x86"}, "'input_size' is missing"),
        (OPEN_CLIP | {"preprocess_cfg": {"gamma": 2}}, "key 'gamma'"),
        (OPEN_CLIP | {"preprocess_cfg": {"resize_mode": "tile"}}, "resize_mode must be"),
        (OPEN_CLIP | {"preprocess_cfg": {"mode": "L"}}, "mode must be 'RGB'"),
        ({"model_cfg": {"audio_cfg": {}}}, "'model_cfg.vision_cfg' is missing"),
        ({"model_cfg": {"vision_cfg": {"timm_model_name": "naflexvit_base"}}}, "NaFlex"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_understood_is_refused_by_name(document, cause, write):
    with pytest.raises(sp.PipelineError, match=f"settings.json: .*{cause}"):
        sp.load(write(document))


def test_any_wrong_value_gets_an_error_of_ours(write):
    shared = "size crop_size pad_size resample image_mean rescale_factor do_pad auto_map"
    own = "crop_pct max_size ensure_multiple_of size_divisor image_processor_type"
    data = "input_size mean std crop_pct crop_mode interpolation resize_mode fill_color size mode"
    wrong = [None, True, -1, 1e999, 10**400, "x", [], [[]], [3, "x", None], {"height": []}]
    refusals = 0
    for value in wrong:
        documents = [
            processor(prefix, **{"size": 64, "do_center_crop": prefix == "CLIP", key: value})
            for prefix in ("CLIP", "ConvNext", "Detr", "DPT")
            for key in f"{shared} {own}".split()
        ]
        for key in data.split():
            documents += [timm(**{"crop_mode": "border", key: value})]
            documents += [OPEN_CLIP | {"preprocess_cfg": {"resize_mode": "longest", key: value}}]
        documents += [TIMM | {"model_args": value}, {"model_cfg": {"vision_cfg": value}}]
        for document in documents:
            try:
                sp.load(write(document))
            except sp.PipelineError:
                refusals += 1
    assert refusals > len(wrong) * len(documents) // 2


@pytest.mark.parametrize(
    "document",
    [
        CLIP | {"to_bgr": True},
        timm(to_bgr=True),
        OPEN_CLIP | {"preprocess_cfg": {"to_bgr": True}},
    ],
)
def test_custom_handles_a_key(document, write):
    custom = {"to_bgr": lambda settings: [sp.Convert("bgr")] if settings["to_bgr"] else []}
    assert sp.load(write(document), custom=custom).ops[-2:] == (sp.Convert("bgr"), sp.Layout("CHW"))


def test_custom_handles_a_whole_processor(write):
    custom = {"OwnImageProcessor": lambda settings: [sp.Pad(settings["side"])]}
    assert sp.load(write(processor("Own", side=9)), custom=custom) == sp.Pipeline(sp.Pad(9))


def test_wrong_calls(write):
    path = write(CLIP | {"odd": 1})
    for source, arguments, cause in [
        (path, {"custom": {"odd": [sp.Pad(9)]}}, "custom must map"),
        (path, {"custom": {"odd": lambda settings: None}}, "must return a list of ops"),
        (path, {"revision": "main"}, "revision goes only with"),
        (path, {"like": "gimp"}, "like must be"),
        ("clip", {"custom": {"odd": list}}, "a preset has no step"),
        ("timm/resnet18", {}, "neither a preset nor a file.*'hf:owner/name'"),
        (CLIP, {}, "object of type dict"),
    ]:
        with pytest.raises(sp.PipelineError, match=cause):
            sp.load(source, **arguments)


def test_the_command_line_takes_the_same_sources(write, tmp_path, capsys):
    write(CLIP, "preprocessor_config.json")
    assert execute(["explain", str(tmp_path), "--like", "pillow", "--no-orient", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["assumed"] == assumed(sp.load(tmp_path, like="pillow"))
    assert execute(["explain", str(tmp_path), "--revision", "main"]) == 2


def test_the_tools_themselves_are_not_imported(write):
    paths = [str(write(document, name)) for name, document in FILES.items()]
    tools = {"transformers", "timm", "open_clip", "torch", "huggingface_hub"}
    script = (
        f"import sys, samepix; [*map(samepix.load, {paths})]; print({tools} & {{*sys.modules}})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("document", [*FILES.values(), {"samepix": 1, "ops": []}])
def test_an_entry_of_custom_that_is_not_used_is_refused(document, write):
    with pytest.raises(sp.PipelineError, match=r"custom has an entry for 'do_miror'"):
        sp.load(write(document), custom={"do_miror": lambda settings: []})


def test_one_used_entry_of_custom_does_not_excuse_another(write):
    path, custom = write(CLIP | {"do_mirror": True}), {"do_mirror": lambda settings: []}
    assert sp.load(path, custom=custom) == sp.load(write(CLIP, "plain.json"))
    with pytest.raises(sp.PipelineError, match="an entry for 'do_resize'"):
        sp.load(path, custom=custom | {"do_resize": lambda settings: []})


def test_orient_and_bits_go_to_every_source_and_are_saved(write, tmp_path):
    for source in "imagenet", write(CLIP):
        pipe = sp.load(source, orient=False, bits=12)
        assert pipe == sp.Pipeline(*sp.load(source).ops, orient=False, bits=12) != sp.load(source)
        pipe.save(tmp_path / "saved.json")
        assert sp.load(tmp_path / "saved.json") == pipe
        assert sp.load(tmp_path / "saved.json", bits=10).bits == 10
    for wrong in {"orient": "no"}, {"bits": 7}, {"bits": 12.0}:
        with pytest.raises(sp.PipelineError, match=f"{min(wrong)} must be"):
            sp.load("imagenet", **wrong)
