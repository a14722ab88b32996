"""The reader on the models in rapidocr's wheel, compared with RapidOCR itself."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

pytest.importorskip("rapidocr")

import samepix as sp
from samepix.bench import cases, measurements, ocr_rows, text_pages
from samepix.bench.machine import is_software
from samepix.bench.workload import BenchCase, repeating
from samepix.bench.workloads import WORKLOADS
from samepix.devices import get_device
from samepix.ocr import Reader
from samepix.ocr.recogniser import Recogniser
from samepix.runtime.threads import thread_count

pytestmark = pytest.mark.peers

FONT = ImageFont.load_default(28)
PHRASE = "Invoice number 20481 is due"
SMALL = {"detector_side": 32}  # leaves a page at its size, which is quicker


@pytest.fixture(scope="module")
def reader():
    return Reader()


@pytest.fixture(scope="module")
def quick():
    return Reader(**SMALL)


@pytest.fixture(scope="module")
def oracle():
    def refuse(*arguments):
        pytest.fail("RapidOCR tried to download something")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rapidocr.utils.download_file.DownloadFile.run", refuse)
        yield ocr_rows.rapidocr(thread_count())


def drawn(size, lines, paper="white", mode="RGB"):
    picture = Image.new(mode, size[::-1], paper)
    for corner, text, *ink in lines:
        ImageDraw.Draw(picture).text(corner, text, *ink or ["black"], FONT)
    return picture


def texts(lines):
    return [line.text for line in lines]


def assert_as_rapidocr(lines, theirs, pixels):
    assert texts(lines) == list(theirs.txts)
    np.testing.assert_allclose([line.quad for line in lines], theirs.boxes, atol=pixels)


def test_a_page_where_rapidocr_wrongly_rotates_long_lines(reader, oracle):
    page, expected = text_pages.rendered_page(736, 1240, lines=10)
    lines = reader(page)
    assert texts(lines) == expected
    assert list(oracle(page, use_cls=True).txts) != expected
    assert_as_rapidocr(lines, oracle(page, use_cls=False), pixels=0)


def test_rotated_lines(reader, oracle):
    page = Image.new("RGB", (960, 736), "white")
    line = drawn((44, 400), [((8, 4), PHRASE)])
    places = {12: (20, 10), -25: (480, 10), 55: (350, 340)}
    places |= {90: (30, 300), 180: (250, 250), 270: (860, 300)}
    for angle, corner in places.items():
        page.paste(line.rotate(angle, Image.BICUBIC, expand=True, fillcolor="white"), corner)
    lines = reader(page)
    assert texts(lines) == [PHRASE] * len(places)
    assert_as_rapidocr(lines, oracle(np.array(page), use_cls=True), pixels=0)


@pytest.mark.parametrize("size", [(40, 1000), (29, 400)])
def test_strips(reader, oracle, size):
    strip = np.array(drawn(size, [((8, size[0] // 2 - 18), PHRASE)]))
    assert texts(reader(strip)) == list(oracle(strip, use_cls=True).txts) == [PHRASE]


def test_a_line_does_not_depend_on_the_others(quick):
    page, _ = text_pages.rendered_page(320, 800, lines=4)
    quads = [line.quad for line in quick(page)]
    sheet = sp.Pipeline()(sp.Image(page, "bgr"))[0]
    alone = [quick._readings(sheet, np.array([quad]))[0] for quad in quads]
    assert len(alone) == 4
    assert list(quick._readings(sheet, np.array(quads))) == alone


def test_short_words_are_rotated_only_if_they_then_read_better(quick):
    assert texts(quick(drawn((96, 320), [((20, 30), "up"), ((200, 30), "NO")]))) == ["up", "NO"]
    assert texts(quick(drawn((96, 320), [((20, 30), "Hello")]).rotate(180))) == ["Hello"]


SHORT = ["86", "6", "9", "106", "901", "NO", "ON", "1", "7", "d", "up", "1906"]


def short_lines(top):
    return [((20 + n % 4 * 110, top + n // 4 * 70), text) for n, text in enumerate(SHORT)]


@pytest.mark.parametrize("angle", [0, 90, 180, 270])
def test_short_lines_follow_the_page(quick, angle):
    page = drawn((320, 448), [((20, 20), PHRASE), *short_lines(100)]).rotate(angle, expand=True)
    found = {}
    for line in quick(page):
        x, y = line.quad.mean(axis=0)
        marked = np.zeros(page.size[::-1], bool)
        marked[int(y), int(x)] = True
        ((y, x),) = np.argwhere(np.rot90(marked, -angle // 90))
        found[(y - 80) // 70, x // 110] = line.text
    assert [found[place] for place in sorted(found)] == [PHRASE, *SHORT]


def test_a_page_of_reversible_lines_is_taken_to_be_upright(quick):
    assert sorted(texts(quick(drawn((256, 448), short_lines(30))))) == sorted(SHORT)


def test_each_half_of_a_folded_leaflet_has_its_own_direction(quick):
    half = np.array(drawn((160, 448), [((20, 70), PHRASE), ((20, 16), "86")]))
    assert texts(quick(np.vstack([half, half[::-1, ::-1]]))) == ["86", PHRASE, PHRASE, "86"]


@pytest.mark.parametrize("angle", [0, 180])
def test_lines_against_the_pages_direction_are_read_and_mislead_no_other(quick, angle):
    lines = [((20, 16 + 56 * row), PHRASE) for row in range(4)]
    page = drawn((416, 448), [*lines, ((20, 250), "86")])
    page.paste(drawn((48, 448), [((20, 6), "Paid in full on Monday")]).rotate(180), (0, 300))
    page.paste(drawn((48, 448), [((20, 6), "Hello")]).rotate(180), (0, 360))
    expected = [*[PHRASE] * 4, "86", "Paid in full on Monday", "Hello"]
    assert texts(quick(page.rotate(angle))) == expected[:: -1 if angle else 1]


def test_long_lines_upside_down_are_rotated_unless_that_is_switched_off(quick):
    page, expected = text_pages.rendered_page(400, 640, lines=3)
    assert texts(quick(page[::-1, ::-1])) == expected[::-1]
    assert not set(texts(Reader(turn_threshold=1, **SMALL)(page[::-1, ::-1]))) & set(expected)


@pytest.mark.parametrize("paper", ["white", "black"])
def test_a_blank_page(quick, paper):
    assert quick(drawn((200, 300), [], paper)) == []


@pytest.mark.parametrize("inks", [["white"], ["black"], ["gray"], ["white", "black"]])
def test_text_on_transparency(quick, inks, tmp_path):
    lines = [((20, 20 + 60 * row), PHRASE, ink) for row, ink in enumerate(inks)]
    # What is stored under no alpha is the ink's colour, so dropping alpha would show nothing.
    clear = (*Image.new("RGB", (1, 1), inks[0]).getpixel((0, 0)), 0)
    drawn((160, 448), lines, clear, "RGBA").save(tmp_path / "text.png")
    assert texts(quick(tmp_path / "text.png")) == [PHRASE] * len(inks)


def test_a_small_page_on_a_gpu(quick, gpu):
    page = np.array(drawn((64, 224), [((12, 14), "Total 20481")]))
    reader, device = Reader(device=gpu, **SMALL), get_device(gpu)
    reader(page)  # the weights go up at their first use
    uploads, downloads = device.uploads, device.downloads
    (line,), (expected,) = reader(page), quick(page)
    assert line.text == expected.text == "Total 20481"
    assert line.score == pytest.approx(expected.score, abs=1e-3)
    np.testing.assert_array_equal(line.quad, expected.quad)
    # Up, the page. Down, the detector's map and the line's classes.
    assert (device.uploads - uploads, device.downloads - downloads) == (1, 2)


def run_row(name, size, device="cpu"):
    return ocr_rows.run(BenchCase(WORKLOADS["ocr"], repeating(name, size), device), 0)


def test_the_detector_row(gpu, monkeypatch):
    monkeypatch.setattr(measurements, "_MIN_ROUNDS", 1)
    result = run_row("detector", (64, 64), gpu)
    assert result.samepix.exact
    assert len(result.peers) + len(result.skipped) == 1


def test_the_row_of_widths_never_repeats_a_new_one(monkeypatch):
    widths, recognise = [], Recogniser.__call__

    def recorded(recogniser, crops):
        widths.append([crop.shape[1] for crop in crops])
        return recognise(recogniser, crops)

    monkeypatch.setattr(Recogniser, "__call__", recorded)
    monkeypatch.setattr(ocr_rows, "_CROPS", 3)
    assert run_row("new-widths", (48, 340)).samepix.exact
    assert len(set(np.ravel(widths[::2])) - {340}) == 12
    assert widths[1::2] == [[340] * 3] * 4


def test_software_drivers_get_no_rows(gpu):
    if not is_software(get_device(gpu).description):
        pytest.skip("this is a real GPU")
    assert [str(case) for case in cases(["ocr"], ["cpu", gpu])] == ["ocr page on cpu"]
    with pytest.raises(sp.InputError, match="need a real GPU"):
        cases(["ocr"], [gpu])


def test_the_page_row_checks_text_and_the_memory_of_each_process(monkeypatch):
    monkeypatch.setattr(measurements, "_MIN_ROUNDS", 1)
    result = run_row("page", (400, 400))
    assert result.samepix.exact
    assert [peer.name for peer in result.peers] == ["RapidOCR"]
    assert result.samepix.peak_bytes != result.peers[0].peak_bytes
