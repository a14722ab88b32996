"""``Pipeline.batches``."""

import _thread
import io
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.io import files
from samepix.io.formats.png import Png
from samepix.pipeline import batches, loading
from samepix.runtime import prefetch

PIPE = sp.Pipeline(sp.Letterbox(8), sp.Layout("CHW"))
TIMEOUT = 60


def pixels(seed, height=12, width=16):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def png(seed, *size):
    file = io.BytesIO()
    PIL.Image.fromarray(pixels(seed, *size)).save(file, "PNG")
    return file.getvalue()


def endless():
    return map(pixels, itertools.count())


def own_threads():
    return [t.name for t in threading.enumerate() if t.name.startswith("samepix-")]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(autouse=True)
def leaves_no_threads():
    yield
    wait_until(lambda: not own_threads())


@pytest.fixture(params=[1 << 20, 1000], ids=["whole", "in-chunks"])
def budget(request, monkeypatch):
    monkeypatch.setattr(batches, "_MAX_PIXEL_BYTES", request.param)


def test_batches_are_the_rows_of_one_call(device, budget):
    items = [png(seed, 9 + seed, 20 - seed) for seed in range(11)]
    made = list(PIPE.batches(iter(items), 4, device=device))
    whole = PIPE(items, device="reference")
    assert [(len(b), b.device, b.errors) for b in made] == [(n, device, {}) for n in (4, 4, 3)]
    assert_array_equal(np.concatenate([b.numpy() for b in made]), whole.numpy(), strict=True)
    assert_array_equal(np.concatenate([b.mask() for b in made]), whole.mask())
    assert_array_equal(np.concatenate([b.source_index for b in made]), np.arange(11))
    assert_array_equal(made[2][2].to_source([3, 4]), whole[10].to_source([3, 4]))


def test_results_may_differ_in_size(budget):
    (batch,) = sp.Pipeline().batches([png(seed, 20, 20 + seed) for seed in range(3)], 3)
    for seed, tensor in enumerate(batch):
        assert_array_equal(tensor.numpy(), pixels(seed, 20, 20 + seed))


def test_padding_is_to_the_largest_of_each_batch(budget):
    pipe = sp.Pipeline(sp.Pad(to_largest=True), sp.Crop(top=0, left=0, height=25, width=9))
    files = [png(0, 20, 20), png(1, 30, 9), png(2, 9, 9), png(3, 26, 9)]
    for start, batch in zip((0, 2), pipe.batches(files, 2), strict=True):
        assert_array_equal(batch.numpy(), pipe(files[start : start + 2]).numpy())


def test_an_item_of_several_images_is_the_source_of_them_all():
    (batch,) = PIPE.batches([np.stack([pixels(0), pixels(1)]), pixels(2)], 2)
    assert batch.source_index.tolist() == [0, 0, 1]


def test_what_is_broken_or_refused_is_skipped_and_batches_stay_full(tmp_path, budget):
    pipe = sp.Pipeline(sp.Crop(top=0, left=0, height=8, width=8))
    truncated = tmp_path / "cut.png"
    truncated.write_bytes(png(1)[:300])
    items = [png(0), truncated, b"no image", png(3), png(4, 2, 2), None, png(6), png(7), png(8)]
    made = [batch.to("cpu") for batch in pipe.batches(items, 2, on_error="skip")]
    assert [batch.source_index.tolist() for batch in made] == [[0, 3], [6, 7], [8]]
    assert [list(batch.errors) for batch in made] == [[1, 2], [4, 5], []]
    assert_array_equal(made[0].numpy(), [pixels(0)[:8, :8], pixels(3)[:8, :8]])
    assert str(made[0].errors[1]).startswith(f"image 1: {truncated}: ")
    assert str(made[1].errors[4]).startswith("image 4, step 1, Crop")
    assert [type(error) for error in made[1].errors.values()] == [sp.PipelineError, sp.InputError]


@pytest.mark.parametrize("good", [0, 2])
def test_errors_at_the_end_come_with_an_empty_batch(device, good):
    *_, last = PIPE.batches([png(0)] * good + [b"?"], 2, device=device, on_error="skip")
    assert (last.numpy().shape, list(last.errors)) == ((0, 3, 8, 8), [good])
    assert last.source_index.tolist() == []


def test_by_default_the_first_error_is_raised_with_its_index_in_the_stream():
    stream = PIPE.batches([png(0), png(1), png(2), png(3)[:300], b"?"], 2)
    assert len(next(stream)) == 2
    with pytest.raises(sp.InputError, match=r"^image 3: .*truncated"):
        next(stream)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_the_iterables_own_error_follows_the_images_before_it(on_error):
    def failing():
        yield from map(png, range(3))
        raise KeyError("lost")

    stream = PIPE.batches(failing(), 2, on_error=on_error)
    assert [len(next(stream)), len(next(stream))] == [2, 1]
    with pytest.raises(KeyError, match="lost"):
        next(stream)


def test_nothing_gives_nothing():
    assert list(PIPE.batches([], 3)) == []


def test_the_next_batch_is_decoded_meanwhile_and_no_more():
    opened = []

    class Path:
        def __fspath__(self):
            opened.append(self)
            return os.devnull

    size = 4 * os.cpu_count()
    items = itertools.chain(map(pixels, range(size)), iter(Path, None))
    stream = PIPE.batches(items, size, on_error="skip")
    next(stream)
    wait_until(lambda: len(set(opened)) >= size)
    time.sleep(0.1)
    assert len(set(opened)) == size


def test_large_images_are_not_kept_for_a_whole_batch(monkeypatch):
    monkeypatch.setattr(batches, "_MAX_PIXEL_BYTES", 2 * pixels(0).nbytes)
    copies, alive, copy_of = [], [], loading.copy_of

    def counted(plane):
        copy = copy_of(plane)
        copies.append(weakref.ref(copy.owner))
        alive.append(sum(reference() is not None for reference in copies))
        return copy

    monkeypatch.setattr(loading, "copy_of", counted)
    size = 100 + 10 * os.cpu_count()
    assert next(PIPE.batches(endless(), size)).shape == (size, 3, 8, 8)
    assert max(alive) < 12 + 2 * os.cpu_count()


def test_a_live_source_is_not_read_past_its_batch_and_does_not_block_the_exit():
    more = threading.Event()

    def camera():
        yield from map(pixels, range(2))
        more.wait(TIMEOUT)

    for batch in PIPE.batches(camera(), 2):
        assert len(batch) == 2
        break
    assert own_threads() == ["samepix-reader"]
    more.set()


def test_a_thread_may_outlive_the_main_one():
    script = """
import threading, numpy, samepix

def work():
    threading.main_thread().join()
    print(sum(map(len, samepix.Pipeline().batches([numpy.zeros((2, 2), "uint8")] * 9, 4))))

threading.Thread(target=work).start()
"""
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=variables).strip() == b"9"


def test_leaving_the_loop_stops_the_threads():
    for _ in PIPE.batches(endless(), 2):
        assert own_threads()
        break
    assert own_threads() == []


def test_ctrl_c_stops_the_threads(request):
    # A job in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupting():
        yield pixels(0)
        _thread.interrupt_main()
        yield from endless()

    with pytest.raises(KeyboardInterrupt):
        next(PIPE.batches(interrupting(), 100_000))
    assert own_threads() == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_an_unfinished_loop_hangs_neither_a_forked_child_nor_the_exit():
    code = """if True:
        import itertools, os, numpy as np, samepix as sp
        images = itertools.repeat(np.zeros((4, 4), "u1"))
        stream = sp.Pipeline().batches(images, 2, device="reference")
        next(stream)
        if os.fork() == 0:
            try:
                next(stream)
            except sp.InputError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    said = subprocess.check_output([sys.executable, "-c", code], env=environment, timeout=TIMEOUT)
    assert b"call batches() in this process" in said


@pytest.mark.parametrize(
    ("pipe", "arguments", "keywords", "cause"),
    [
        (PIPE, ("photos/", 2), {}, "not a str"),
        (PIPE, (7, 2), {}, "not a int"),
        (PIPE, ([], 0), {}, "positive integer"),
        (PIPE, ([], 2.0), {}, "positive integer"),
        (PIPE, ([], 1 << 40), {}, "limit batch"),
        (PIPE, ([], 2), {"on_error": "ignore"}, "'skip'"),
        (PIPE, ([], 2), {"device": "tpu"}, "no device"),
        (sp.Pipeline(sp.Laplacian(sp.PerImage([3, 5]))), ([], 2), {}, "PerImage"),
        (
            sp.Pipeline(sp.Rectify(filter="nearest", border="constant", like="opencv")),
            ([], 2),
            {},
            "regions",
        ),
    ],
)
def test_a_bad_argument_is_refused_at_once(pipe, arguments, keywords, cause):
    with pytest.raises(sp.SamepixError, match=cause):
        pipe.batches(*arguments, **keywords)


LEVELS = list(range(0, 80, 10))


def flat(level):
    return np.full((6, 8, 3), level, np.uint8)


def encoded(level, format="BMP"):
    file = io.BytesIO()
    PIL.Image.fromarray(flat(level)).save(file, format)
    return file.getvalue()


def pages(tmp_path):
    first, *others = (PIL.Image.fromarray(flat(level)) for level in LEVELS)
    first.save(tmp_path / "pages.tif", save_all=True, append_images=others)
    with PIL.Image.open(tmp_path / "pages.tif") as image:
        yield from PIL.ImageSequence.Iterator(image)


def refilling(make, fill, wrap=lambda held: held):
    def items(tmp_path):
        held = make()
        for level in LEVELS:
            fill(held, level)
            yield wrap(held)

    return items


def rewrite(file, level):
    file.seek(0)
    file.write(encoded(level))


def overwrite(buffer, level):
    buffer[:] = encoded(level)


def gray():
    return np.zeros((6, 8), np.uint8)


REFILLED = {
    "pages": pages,
    "array": refilling(gray, np.ndarray.fill),
    "view": refilling(gray, np.ndarray.fill, lambda array: array[::-1]),
    "Image": refilling(gray, np.ndarray.fill, sp.Image),
    "yuv": refilling(gray, np.ndarray.fill, lambda array: sp.Image(array, "nv12")),
    "Pillow-over-an-array": refilling(gray, np.ndarray.fill, PIL.Image.fromarray),
    "Pillow": refilling(lambda: PIL.Image.new("L", (8, 6)), lambda x, v: x.paste(v, (0, 0, 8, 6))),
    "bytearray": refilling(bytearray, overwrite),
    "file": refilling(io.BytesIO, rewrite),
    "Pillow-over-a-file": refilling(io.BytesIO, rewrite, PIL.Image.open),
    "out": refilling(gray, np.ndarray.fill, lambda array: sp.Pipeline()(array, out=OUT)),
}
OUT = gray()[None]


@pytest.mark.parametrize("kind", REFILLED)
def test_an_iterable_may_refill_what_it_has_given(kind, tmp_path):
    made = sp.Pipeline(sp.Convert("gray")).batches(REFILLED[kind](tmp_path), 4)
    assert [row.numpy().max() for batch in made for row in batch] == LEVELS


def test_an_image_on_a_gpu_is_copied_there(gpu):
    clip = np.stack([pixels(0), pixels(1)])
    images = [sp.Image(pixels(2)), sp.Image(pixels(3)[..., 0], "nv12"), sp.Image(clip, axes="FHWC")]
    pipe = sp.Pipeline(sp.Convert("rgb", source="bgr"))
    (batch,) = pipe.batches((image.to(gpu) for image in images), 3)
    assert batch.device == gpu
    for row, image in zip(batch, images, strict=True):
        assert_array_equal(row.numpy(), pipe(image).numpy()[0])


def test_a_pillow_image_without_other_references_is_not_copied(tmp_path, monkeypatch):
    (tmp_path / "a.png").write_bytes(png(0))
    monkeypatch.setattr(loading, "copy_of", None)
    (batch,) = PIPE.batches((PIL.Image.open(tmp_path / "a.png") for _ in range(3)), 3)
    assert_array_equal(batch.numpy(), PIPE([pixels(0)] * 3).numpy())


def test_an_open_file_from_an_iterator_is_named_in_its_error(tmp_path):
    (tmp_path / "cut.png").write_bytes(png(0)[:60])
    with open(tmp_path / "cut.png", "rb") as file:
        (batch,) = PIPE.batches(iter([file]), 1, on_error="skip")
    assert batch.errors[0].file == str(tmp_path / "cut.png")


def test_a_refusal_after_padding_to_the_largest_skips_only_its_image():
    pipe = sp.Pipeline(sp.Pad(to_largest=True), sp.Normalize((0.1, 0.2, 0.3)))
    items = [pixels(0), pixels(1, 40, 40)[..., 0], pixels(2, 9, 20), pixels(3), pixels(4)[..., 0]]
    first, last = pipe.batches(items, 2, on_error="skip")
    assert_array_equal(first.numpy(), pipe([items[0], items[2]]).numpy())
    assert (first.source_index.tolist(), last.source_index.tolist()) == ([0, 2], [3])
    assert [(error.image, error.step) for b in (first, last) for error in b.errors.values()] == [
        (1, 2),
        (4, 2),
    ]
    with pytest.raises(sp.PipelineError, match="image 1, step 2, Normalize"):
        list(pipe.batches(items, 2))


def test_an_image_that_makes_the_padding_unfit_is_the_one_that_is_skipped():
    pipe = sp.Pipeline(sp.Pad(to_largest=True), sp.Patchify(4))
    (batch,) = pipe.batches([pixels(0), pixels(1, 13, 16), pixels(2, 7, 7)], 3, on_error="skip")
    assert (sorted(set(batch.source_index)), list(batch.errors)) == ([0, 2], [1])


@pytest.mark.parametrize("streams", [False, True])
def test_decoding_in_flight_is_bounded_by_bytes(streams, monkeypatch, threads):
    each, live, peaks, decode = 12 * 16 * 4, [], [], files._File.decode

    def counted(file):
        live.append(file)
        time.sleep(0.01)  # lets the other threads begin theirs
        peaks.append(len(live))
        live.remove(file)
        return decode(file)

    threads(8)
    monkeypatch.setattr(files._File, "decode", counted)
    monkeypatch.setattr(prefetch, "_DECODING_BYTES", 2 * each)
    monkeypatch.setattr(prefetch, "_PHOTO_BYTES", 0)
    items = [png(0)] * 24
    assert len(next(PIPE.batches(items, 24)) if streams else PIPE(items)) == 24
    assert max(peaks) <= 3


def test_a_lack_of_memory_is_never_skipped(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    encoded = [png(0)]
    monkeypatch.setattr(Png, "direct_pixels", exhausted)
    with pytest.raises(sp.DeviceError, match="memory"):
        list(PIPE.batches(encoded, 1, on_error="skip"))
