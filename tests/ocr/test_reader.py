"""The reader and its command, on toy networks. The real ones are in ocr/test_rapidocr.py."""

import importlib.metadata
import io
import json

import numpy as np
import PIL.Image
import pytest

import samepix as sp
from samepix.cli import execute
from samepix.devices import get_device
from samepix.ocr import Reader
from samepix.ocr.page import best_background
from tests.support import toy_ocr_models as toy_models
from tests.support.toy_ocr_models import BLOCK, page

LINES = {(180, 22): "rg", (30, 25): "bgr", (40, 100): "grbgrbg"}
TEXTS = ["bgr", "rg", "grbgrbg"]
SMALL = {"detector_side": 160}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return toy_models.write(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def reader(models):
    return Reader(models, **SMALL)


@pytest.fixture
def ocr(models, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("samepix.cli.ocr.command.set_threads", lambda count: None)
    pictures = [
        PIL.Image.fromarray(page(lines)[..., ::-1]) for lines in (LINES, {}, {(9, 9): "gb"})
    ]
    pictures[0].save("page.png")
    pictures[0].save("scan.tif", save_all=True, append_images=pictures[1:])

    def run(*words):
        status = execute(["ocr", "--models", str(models), "--detector-side", "160", *words])
        return status, *capsys.readouterr()

    return run


def texts(lines):
    return [line.text for line in lines]


def assert_around(line, x, y, scale=1):
    centre = np.array([x + len(line.text) * BLOCK / 2, y + BLOCK / 4]) * scale - 0.5
    np.testing.assert_allclose(line.quad.mean(axis=0), centre, atol=1.5 * scale)
    sp.Pipeline(sp.Rectify(filter="nearest", border="constant", like="opencv"))(
        np.zeros((1, 1), np.uint8), regions=[line.quad]
    )


def test_lines_come_in_reading_order_with_their_quads(reader):
    lines = reader(page(LINES))
    assert texts(lines) == TEXTS
    for line, corner in zip(lines, [(30, 25), (180, 22), (40, 100)], strict=True):
        assert_around(line, *corner)
        assert 0.9 < line.score <= 1


def test_quads_are_in_the_source_of_a_shrunk_page(models):
    large = page({(40, 100): "grb"}).repeat(3, axis=0).repeat(3, axis=1)
    (line,) = Reader(models, max_side=320, **SMALL)(large)
    assert_around(line, 40, 100, scale=3)


def test_quads_are_in_the_source_of_a_strip(reader):
    (line,) = reader(page({(100, 14): "grb"}, size=(40, 640)))
    assert_around(line, 100, 14)


@pytest.mark.parametrize("size", [(160, 320), (1, 1), (1, 3000), (3000, 2)])
def test_a_blank_page_has_no_lines(reader, size):
    assert reader(page({}, size)) == []


def test_every_kind_of_input(reader, tmp_path):
    bgr = page(LINES)
    picture = PIL.Image.fromarray(bgr[..., ::-1])
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    picture.rotate(90, expand=True).save(tmp_path / "rotated.png", exif=exif)
    planes = sp.Image(bgr.transpose(2, 0, 1), "bgr", axes="CHW")
    opaque = np.dstack([bgr, np.full(bgr.shape[:2], 255, np.uint8)])
    expected = [(line.text, line.quad.tolist()) for line in reader(bgr)]
    for image in (picture, tmp_path / "rotated.png", planes, opaque, sp.Pipeline()(bgr)[0]):
        assert [(line.text, line.quad.tolist()) for line in reader(image)] == expected


def test_more_lines_than_go_at_once(reader):
    words = ["bg", "gr", "rb"]
    lines = {(20 + n % 7 * 90, 20 + n // 7 * 44): words[n % 3] for n in range(70)}
    assert texts(reader(page(lines, (480, 672)))) == list(lines.values())


def test_settings_take_effect(models):
    def read(**settings):
        return Reader(models, **SMALL | settings)(page(LINES))

    assert texts(read(dictionary=["1", "2", "<3>"])) == ["12<3>", "<3>2", "2<3>12<3>12"]
    assert texts(read(detector_limit="max", detector_side=256)) == TEXTS
    assert np.ptp(read(grow=0.5)[0].quad[:, 1]) < np.ptp(read()[0].quad[:, 1])
    for nothing in ({"min_score": 1}, {"threshold": 1}, {"box_threshold": 1}, {"std": 5}):
        assert read(**nothing) == []


def test_line_ends_in_a_dictionary_and_a_classifier_of_another_size(tmp_path):
    import onnx

    toy_models.write(tmp_path, characters="b\r\ng\r\nr\r\n\r\n")
    classifier = onnx.load(tmp_path / "toy_cls.onnx")
    _, _, height, width = classifier.graph.input[0].type.tensor_type.shape.dim
    height.dim_value, width.dim_value = 80, 160
    onnx.save(classifier, tmp_path / "toy_cls.onnx")
    assert texts(Reader(tmp_path, **SMALL)(page(LINES))) == TEXTS


def test_a_new_opset_and_no_classifier(tmp_path):
    (toy_models.write(tmp_path, opset=18) / "toy_cls.onnx").unlink()
    assert texts(Reader(tmp_path, **SMALL)(page(LINES))) == TEXTS


def test_only_the_page_goes_up_and_only_the_map_and_classes_come_down(models, gpu, monkeypatch):
    reader, device, shapes = Reader(models, device=gpu, **SMALL), get_device(gpu), []
    assert texts(reader(page(LINES))) == TEXTS  # the weights and tables are there from now on
    download, uploads = device.download, device.uploads

    def noted(view, stream):
        shapes.append(view.shape)
        return download(view, stream)

    monkeypatch.setattr(device, "download", noted)
    assert texts(reader(page(LINES))) == TEXTS
    assert device.uploads == uploads + 1
    # In bytes: the map, then two floats for each step and for each line, in aligned slots.
    assert shapes == [(4 * 160 * 320,), (2 * 512 + 8 * 336 // 8,), (256 + 8,)]

    resident = sp.Image(page(LINES), "bgr").to(gpu)
    uploads = device.uploads
    assert texts(reader(resident)) == TEXTS
    assert device.uploads == uploads


def test_the_reference_device(models):
    assert texts(Reader(models, device="reference", **SMALL)(page(LINES))) == TEXTS


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 30}, "threshold is a probability"),
        ({"max_side": 0}, "max_side"),
        ({"min_side": 3000}, "must be at most max_side"),
        ({"detector_limit": "both"}, "detector_limit"),
        ({"grow": -1}, "grow"),
        ({"mean": (1, 2)}, "mean"),
        ({"dictionary": ["a"]}, "has 1 entries, but .*toy_rec.onnx needs 3"),
        ({"dictionary": ["blank", "b", "g", "r"]}, "has 4 entries"),
        ({"dictionary": "absent.txt"}, "absent.txt: cannot be read"),
        ({"dictionary": 3}, "dictionary must be the name"),
    ],
)
def test_bad_settings(models, settings, message):
    with pytest.raises(sp.SamepixError, match=message):
        Reader(models, **settings)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ([page({})], "one page at a time"),
        (np.stack([page({})] * 2), "not a batch of 2"),
        (page({}).astype(np.float32), "must be uint8"),
        (np.zeros((40, 40, 4), np.float32), "must be uint8"),
        (None, "not an image"),
    ],
)
def test_bad_pages(reader, image, message):
    with pytest.raises(sp.InputError, match=message):
        reader(image)


def test_bad_models_are_named(tmp_path):
    def refused(message, folder=tmp_path):
        with pytest.raises(sp.InputError, match=message):
            Reader(folder)

    refused(r"absent: it is not a folder.*\.\[ocr\]", tmp_path / "absent")
    refused(r"has no \*det\*\.onnx")
    toy_models.write(tmp_path, characters=None)
    refused("toy_rec.onnx: the model has no 'character'")
    detector = toy_models.write(tmp_path) / "toy_det.onnx"
    detector.write_bytes(detector.read_bytes()[:100])
    refused("toy_det.onnx: cannot be decoded")
    detector.write_bytes((tmp_path / "toy_rec.onnx").read_bytes())
    refused("toy_det.onnx: it is not a PP-OCR detector")
    (tmp_path / "other_det.onnx").touch()
    refused(r"several .*other_det.onnx, toy_det.onnx")


@pytest.mark.parametrize("location", ["absent.bin", "../outside.bin"])
def test_external_weights_must_be_in_the_folder(tmp_path, location):
    (folder := tmp_path / "models").mkdir()
    path = toy_models.write(folder) / "toy_det.onnx"
    model = toy_models.onnx.load(path)
    weight = model.graph.initializer[0]
    (tmp_path / "outside.bin").write_bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value=location)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(sp.InputError, match=rf"toy_det.onnx: .*{location}"):
        Reader(folder)


def test_without_rapidocr_the_error_says_how_to_get_models(monkeypatch):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "files", absent)
    with pytest.raises(sp.InputError, match=r"pip install '\.\[ocr\]'"):
        Reader()


def test_the_command_reads_every_page_of_a_tiff(ocr):
    status, out, err = ocr("scan.tif")
    assert (status, out) == (0, "bgr\nrg\ngrbgrbg\n\f\n\f\ngb\n")
    assert "scan.tif, page 2: found no text" in err


def test_the_command_writes_json_and_draws(ocr, reader, tmp_path):
    assert ocr("scan.tif", "--json", "-o", "out.json", "--draw", "boxes.tif")[:2] == (0, "")
    pages = json.loads((tmp_path / "out.json").read_text())["pages"]
    assert [(one["page"], len(one["lines"])) for one in pages] == [(1, 3), (2, 0), (3, 1)]
    first = reader(page(LINES))[0]
    assert pages[0]["lines"][0]["quad"] == first.quad.tolist()
    with PIL.Image.open("boxes.tif") as drawn:
        assert drawn.n_frames == 3
        assert drawn.getpixel(tuple(map(int, first.quad[:2].mean(axis=0)))) == (255, 0, 0)


def test_a_dictionary_cannot_steer_the_terminal(ocr, tmp_path):
    (tmp_path / "keys.txt").write_bytes("\x1b[2J\r\n字\r\nr\r\n".encode())
    assert ocr("page.png", "--dictionary", "keys.txt")[1].startswith("\\x1b[2J字r\n")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["scan.tif", "--draw", "boxes.png"], 2, "there are 3 pages"),
        (["page.png", "--draw", "boxes.txt"], 2, "--draw takes"),
        (["page.png", "--draw", "page.png"], 2, "is the input"),
        (["page.png", "-o", "page.png"], 2, "is the input"),
        (["page.png", "--mean", "1,2"], 2, "--mean takes"),
        (["page.png", "--min-score", "2"], 2, "min_score"),
        (["absent.png", "-o", "old.txt"], 1, "absent.png"),
        (["cut.png", "-o", "old.txt"], 1, "cut.png"),
        (["old.txt"], 1, "old.txt: not an image"),
    ],
)
def test_a_failed_command_loses_nothing(ocr, tmp_path, words, status, message):
    (tmp_path / "old.txt").write_text("kept")
    (tmp_path / "cut.png").write_bytes((tmp_path / "page.png").read_bytes()[:200])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = ocr(*words)
    assert done[0] == status
    assert message in done[2]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_model_truncated_before_its_opset_is_refused_by_name(tmp_path):
    path = toy_models.write(tmp_path, characters=None) / "toy_rec.onnx"
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(sp.InputError, match=r"toy_rec\.onnx.*truncated"):
        Reader(tmp_path, dictionary=["b", "g", "r"])


def read_with(folder, data):
    (folder / "keys.txt").write_bytes(data)
    return texts(Reader(folder, dictionary=folder / "keys.txt", **SMALL)(page({(30, 25): "bgr"})))


@pytest.fixture(params=["b\ng\nr", None], ids=["metadata", "no metadata"])
def folder(request, tmp_path):
    return toy_models.write(tmp_path, characters=request.param)


@pytest.mark.parametrize(
    ("saved", "text"),
    [
        ("x \ny \nz \n", "xyz"),
        ("\ufeffx\t\r\n y\xa0\r\nz\u3000\r\n\r\n \r\n\t\r\n", "xyz"),
        ("x\ry\rz", "xyz"),
        ("x\r\r\ny\r\r\nz\r\r\n", "xyz"),
        ("x\n \nz\n", "x z"),
        ("x \n  \nz \n", "x z"),
        ("x\ny\n \n\n", "xy "),
        ("\u3000 \ny \nz \n", "\u3000yz"),
        ("x\ny\n\u3000\n \n", "xy\u3000"),
        ("x\ny\nz\n \n", "xyz"),
    ],
)
def test_dictionaries_as_editors_save_them(folder, saved, text):
    assert read_with(folder, saved.encode()) == [text]


def test_a_list_of_a_files_lines(models):
    reader = Reader(models, dictionary=["x \n", " \n", "z\r\n", "\n"], **SMALL)
    assert texts(reader(page({(30, 25): "bgr"}))) == ["x z"]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"x\n\nz\n", "line 2 of the dictionary is empty"),
        (b"x\t0\ny\t1\nz\t2\n", "line 1 .* not a single entry"),
        (b'x\n","\nz\n', "line 2 .* without quotes"),
        (b"keys\nx\ny\nz\n", "has 4 entries"),
        ("x\ny\nz".encode("utf-16"), "not UTF-8"),
        ("x\ny\nz".encode("utf-16-le"), "save it as UTF-8"),
    ],
)
def test_an_ambiguous_dictionary_is_refused(folder, saved, cause):
    with pytest.raises(sp.InputError, match=cause) as caught:
        read_with(folder, saved)
    assert caught.value.file == str(folder / "keys.txt")


def test_no_page_of_a_tiff_is_dropped(reader, tmp_path):
    picture, path = PIL.Image.fromarray(page(LINES)[..., ::-1]), tmp_path / "scan.tif"
    picture.save(path)
    assert texts(reader(path)) == texts(reader(io.BytesIO(path.read_bytes()))) == TEXTS
    picture.save(path, save_all=True, append_images=[picture])
    for source in path, path.read_bytes(), io.BytesIO(path.read_bytes()):
        with pytest.raises(sp.InputError, match="this TIFF has several"):
            reader(source)


def test_the_background_suits_an_image_that_is_on_a_gpu(gpu):
    gray_ink = np.zeros((8, 8, 4), np.uint8)
    gray_ink[2:4] = 128, 128, 128, 255
    assert best_background(sp.Image(gray_ink, "rgba").to(gpu)) == 255
