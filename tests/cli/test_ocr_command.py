"""``samepix ocr`` on PDFs, on broken inputs and on existing outputs, with toy networks."""

import json
import os
import sys
from pathlib import Path

import PIL.Image
import pytest

import samepix as sp
from tests.support.commands import on_linux

pdfium = pytest.importorskip("pypdfium2")
toy_models = pytest.importorskip("tests.support.toy_ocr_models")


def sheet(text):
    return PIL.Image.fromarray(toy_models.page({(30, 25): text}, (200, 400))[..., ::-1])


def write_pdf(name, *texts):
    first, *rest = (sheet(text).convert("P") for text in texts)  # which is stored without loss
    first.save(name, "PDF", save_all=True, append_images=rest, resolution=200)


@pytest.fixture
def ocr(cli):
    for folder in ("models", "scans"):
        Path(folder).mkdir()
    toy_models.write(Path("models"))
    sheet("rg").save("scans/a.png")
    write_pdf("scans/b.PDF", "bgr", "gb")
    return lambda *words: cli("ocr", "--models", "models", "--detector-side", "200", *words)


@on_linux
def test_every_page_of_a_pdf_is_read_and_named(ocr):
    done = ocr("scans", "--draw", "boxes.tif")
    names = ["scans/a.png", "scans/b.PDF, page 1", "scans/b.PDF, page 2"]
    pages = [f"==> {n} <==\n{text}\n" for n, text in zip(names, ["rg", "bgr", "gb"], strict=True)]
    assert (done.status, done.out.decode()) == (0, "\f\n".join(pages))
    with PIL.Image.open("boxes.tif") as drawn:
        assert [drawn.seek(n) or drawn.tag_v2[285] for n in range(drawn.n_frames)] == names
    pages = json.loads(ocr("scans/b.PDF", "--json").out)["pages"]
    assert [(p["page"], p["height"], p["width"]) for p in pages] == [(1, 200, 400), (2, 200, 400)]


def test_a_page_past_the_limit_is_not_rendered_and_costs_no_other(ocr, monkeypatch):
    document = pdfium.PdfDocument("scans/b.PDF")
    document.new_page(14400, 14400, index=1)
    document.save("large.pdf")
    document.close()
    render = pdfium.PdfPage.render

    def only_small(page, scale):
        assert page.get_width() < 1000
        return render(page, scale)

    monkeypatch.setattr(pdfium.PdfPage, "render", only_small)
    done = ocr("large.pdf", "--json")
    found = json.loads(done.out)
    assert (done.status, [page["page"] for page in found["pages"]]) == (1, [1, 3])
    assert [error["page"] for error in found["errors"]] == [2]
    assert "large.pdf, page 2: a size of 40000x40000" in done.err
    assert "--limit pixels=" in done.err


def encrypted(data):
    keys = b"/O <%s> /U <%s>" % (b"11" * 32, b"22" * 32)
    head, trailer, tail = data.rpartition(b"trailer\n<<")
    return head + trailer + b"/Encrypt <</Filter /Standard /V 1 /R 2 /P -4 %s>>" % keys + tail


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "the PDF is truncated"),
        (lambda data: data[:9] + b"\n%%EOF", "the PDF is damaged"),
        (lambda data: b"", "the file is empty"),
        (encrypted, "the PDF is encrypted"),
    ],
)
def test_a_broken_pdf_is_named_and_the_rest_is_read(ocr, damage, cause):
    Path("bad.pdf").write_bytes(damage(Path("scans/b.PDF").read_bytes()))
    done = ocr("bad.pdf", "scans/a.png", "-o", "out.txt")
    assert f"bad.pdf: {cause}" in done.error(1)
    assert Path("out.txt").read_text() == "rg\n"


def test_a_pdf_without_pypdfium2_names_the_extra(ocr, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    assert "pip install '.[ocr]'" in ocr("scans/b.PDF").error(1)


def test_a_failed_device_stops_the_command_and_keeps_the_old_output(ocr, monkeypatch):
    def failing(reader, image):
        raise sp.DeviceError("out of memory")

    monkeypatch.setattr("samepix.ocr.Reader.__call__", failing)
    Path("out.txt").write_text("old")
    assert ocr("scans", "-o", "out.txt").error(1) == "samepix: error: out of memory"
    assert Path("out.txt").read_text() == "old"


@pytest.mark.parametrize(
    "flags",
    [
        "-o scans/a.png",
        "--draw scans/a.png",
        "-o scans/b.PDF",
        "-o models/toy_det.onnx",
        "-o models/notes.txt",
        "-o rgb.json --json",
        "-o labels.csv",
        "-o keys.txt --dictionary keys.txt",
        "-o list.txt @list.txt",
    ],
)
def test_a_file_that_is_not_an_earlier_output_stays(ocr, flags):
    sheet("gb").save("c.png")
    for name in ("models/notes.txt", "keys.txt", "labels.csv"):
        Path(name).write_text("b\ng\nr\n")
    Path("list.txt").write_text("c.png\n")
    path = Path(flags.split()[1])
    before = path.read_bytes()
    assert "another name" in ocr("c.png", *flags.split()).error(2)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "flags",
    ["-o out.txt", "-o models/out.json --json", "--draw o.png", "--draw o.jpg", "--draw o.tif"],
)
def test_the_command_replaces_its_own_output(ocr, flags):
    assert [ocr("scans/a.png", *flags.split()).status for _ in range(2)] == [0, 0]


def test_its_text_in_the_models_folder_is_replaced_until_it_is_edited(ocr):
    try:
        os.setxattr("rgb.json", "user.test", b"1")
    except (AttributeError, OSError):
        pytest.skip("the file system has no extended attributes")
    arguments = "scans/a.png", "-o", "models/out.txt"
    assert [ocr(*arguments).status for _ in range(2)] == [0, 0]
    Path("models/out.txt").write_text("b\ng\nr\n")
    assert ocr(*arguments).status == 2
