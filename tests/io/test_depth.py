"""Files and Pillow images of more than 8 bits."""

import cv2
import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.ops.read_as import ReadAs
from tests.support.encoding import chunk, encode, netpbm, opened, packed_tiff, png, tiff
from tests.support.noise import noise

MAX_SAMPLE_VALUE = 281
LAYOUTS = [{"byteorder": order, "compression": zip} for order in "<>" for zip in (None, "zlib")]


def deep(*channels, bits=16):
    return noise(6, 9, *channels, top=1 << bits, dtype=np.uint16)


def stored(image, **options):
    return sp.Pipeline(**options)(image, device="reference").numpy()[0]


def reduced(image, to="gray", **options):
    return sp.Pipeline(sp.Convert(to), **options)(image, device="reference").numpy()[0].squeeze()


def both(data):
    return data, opened(data)


# Gray


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM", "JPEG2000"])
def test_sixteen_bit_gray_keeps_its_values_until_convert(format):
    for given in both(encode(PIL.Image.fromarray(deep()), format)):
        assert_array_equal(stored(given), deep(), strict=True)
        assert_array_equal(reduced(given), deep() >> 8)


@pytest.mark.parametrize(("mode", "dtype"), [("I;16L", "<u2"), ("I;16B", ">u2"), ("I;16N", "=u2")])
def test_pillows_modes_of_either_byte_order(mode, dtype):
    image = PIL.Image.frombytes(mode, (9, 6), deep().astype(dtype).tobytes())
    assert_array_equal(stored(image), deep())
    assert_array_equal(reduced(image), deep() >> 8)


@pytest.mark.parametrize("bits", [None, 12])
def test_convert_before_and_after_other_ops(device, bits):
    values, convert = deep(bits=bits or 16), sp.Convert("rgb")
    resize = sp.Resize((12, 18), filter="nearest", like="pillow")
    enlarged = values.repeat(2, axis=0).repeat(2, axis=1)
    expected = np.dstack([enlarged >> (bits or 16) - 8] * 3).astype(np.uint8)
    data = png(values, 16, 0)
    for given in (*both(data), sp.read(data), sp.read(data).to(device)):
        for ops in ((convert, resize), (resize, convert)):
            result = sp.Pipeline(*ops, bits=bits)(given, device=device).numpy()[0]
            assert_array_equal(result, expected, strict=True)
        assert_array_equal(sp.Pipeline(resize)(given, device=device).numpy()[0], enlarged)


def test_an_image_remembers_its_bits_and_its_guard_on_any_device(device):
    data, pipe = png(deep(bits=10), 16, 0), sp.Pipeline(sp.Convert("gray"))
    result = pipe(sp.read(data, bits=10).to(device), device=device).numpy()
    assert_array_equal(result[0, ..., 0], deep(bits=10) >> 2)
    with pytest.raises(sp.InputError, match="bits=12"):
        pipe(sp.read(data).to(device), device=device)


def test_batches_reduce_deep_files_and_skip_only_the_doubtful(device):
    files = [png(deep(), 16, 0), png(deep(bits=12), 16, 0), png(noise(6, 9), 8, 0)]
    pipe = sp.Pipeline(sp.Convert("gray"))
    (batch,) = pipe.batches(files, 4, device=device, on_error="skip")
    assert_array_equal(batch.numpy()[..., 0], [deep() >> 8, noise(6, 9)])
    (batch,) = sp.Pipeline(*pipe.ops, bits=12).batches(files[1:], 4, device=device)
    assert_array_equal(batch.numpy()[..., 0], [deep(bits=12) >> 4, noise(6, 9)])


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_32_bit_levels_are_kept(dtype):
    values = noise(6, 9).astype(dtype)
    for given in both(tiff(values)):
        assert_array_equal(stored(given), values, strict=True)
        assert_array_equal(reduced(given), values.astype(np.uint8), strict=True)


@pytest.mark.parametrize(
    "values", [np.int32([-1, 9]), np.int32([0, 256]), np.float32([0, 0.5]), np.float32([np.nan])]
)
def test_values_that_eight_bits_would_lose_are_refused(values):
    image = PIL.Image.fromarray(values[None])
    assert_array_equal(stored(image), values[None])
    with pytest.raises(sp.InputError, match="do not say what white is"):
        reduced(image)


@pytest.mark.parametrize("bits", [7, 17, 12.0, True])
def test_impossible_bits(bits):
    with pytest.raises(sp.InputError, match="bits must be an integer from 8 to 16"):
        sp.read(png(deep(), 16, 0), bits=bits)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_min_is_white(compression):
    data = tiff(deep(), photometric="miniswhite", compression=compression)
    for given in both(data):
        assert_array_equal(stored(given), 65535 - deep())
        assert_array_equal(reduced(given), 255 - (deep() >> 8))
    as_stored = sp.Pipeline(ReadAs("torchvision", stored=True, types=["uint16"]))
    assert_array_equal(as_stored(opened(data), device="reference").numpy()[0], deep())


def test_min_is_white_with_12_bits_in_use():
    values = deep(bits=12)
    for given in both(tiff(values, photometric="miniswhite")):
        assert_array_equal(reduced(given, bits=12), 255 - (values >> 4))
        with pytest.raises(sp.InputError, match="bits=12"):
            reduced(given)
    stated = tiff(values, {MAX_SAMPLE_VALUE: 4095}, photometric="miniswhite")
    assert_array_equal(reduced(stated), 255 - (values >> 4))


@pytest.mark.parametrize(
    "write",
    [
        lambda values: packed_tiff(values, 12),
        lambda values: tiff(values, {MAX_SAMPLE_VALUE: 4095}),
        lambda values: netpbm(values, 4095),
        lambda values: netpbm(values, 4095, plain=True),
    ],
    ids=["packed", "MaxSampleValue", "maxval", "plain"],
)
@pytest.mark.parametrize("used", [12, 7])
def test_a_stated_depth_comes_before_bits_and_needs_no_guard(write, used):
    values = deep(bits=used)
    assert_array_equal(stored(write(values)), values)
    for bits in (None, 10):
        for given in both(write(values)):
            assert_array_equal(reduced(given, bits=bits), values >> 4)


@pytest.mark.parametrize("highest", [3000, 65535])
def test_a_max_sample_value_that_states_no_depth(highest):
    with pytest.raises(sp.InputError, match="bits=12"):
        reduced(tiff(deep(bits=11), {MAX_SAMPLE_VALUE: highest}))


def test_any_maxval_is_white():
    assert reduced(netpbm(np.array([[0, 500, 1000]]), 1000)).tolist() == [0, 128, 255]
    with pytest.raises(sp.InputError, match="1001, over its maxval"):
        reduced(netpbm(np.array([[1001]]), 1000))
    with pytest.raises(sp.InputError, match="truncated"):
        reduced(netpbm(deep(), 65535)[:-1])


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("dtype", ["uint16", "int16", "int32", "float32"])
def test_tiff_samples_in_either_byte_order(dtype, layout):
    values = deep().astype(dtype)
    assert_array_equal(stored(tiff(values, **layout)), values)


def test_a_gray_tiff_that_claims_separate_planes():
    data = encode(PIL.Image.fromarray(deep()), "TIFF", tiffinfo={284: 2})
    assert opened(data).tag_v2[284] == 2
    assert_array_equal(stored(data), deep())


def test_a_pillow_image_with_swapped_bytes_is_refused():
    with pytest.raises(sp.InputError, match="pass the file"):
        stored(opened(tiff(deep().astype(np.int16), byteorder=">", compression="zlib")))


def test_unsigned_32_bit_tiff():
    assert stored(tiff(np.uint32([[0, 2**31 - 1]]))).tolist() == [[0, 2**31 - 1]]
    with pytest.raises(sp.InputError, match="uint32"):
        stored(tiff(np.uint32([[0, 2**31]])))


def test_a_tiff_palette_of_8_bit_entries_is_not_black():
    palette, indices = noise(3, 256, top=256, dtype=np.uint16), noise(6, 9)
    data = tiff(indices, photometric="palette", colormap=palette)
    assert_array_equal(stored(data), palette.T[indices])


# Colour

COLOUR = {
    "PNG": lambda samples: png(samples, 16, 2),
    "PPM": lambda samples: netpbm(samples, 65535),
    **{f"TIFF {each}": lambda samples, each=each: tiff(samples, **each) for each in LAYOUTS},
    "planar": lambda samples: tiff(samples, planarconfig="separate"),
    "planar big-endian": lambda samples: tiff(samples, planarconfig="separate", byteorder=">"),
    "tiled": lambda samples: tiff(samples, tile=(16, 16)),
}


@pytest.mark.parametrize("kind", COLOUR)
@pytest.mark.parametrize("bits", [8, 10, 12])
def test_colour_with_fewer_bits_in_use(kind, bits):
    samples = deep(3, bits=bits)
    data = COLOUR[kind](samples)
    assert_array_equal(reduced(data, "rgb", bits=bits), samples >> bits - 8)
    assert_array_equal(stored(sp.read(data, bits=bits)), samples >> bits - 8)
    with pytest.raises(sp.InputError, match=f"no value above {samples.max()}.*bits=12"):
        reduced(data, "rgb")


@pytest.mark.parametrize("kind", COLOUR)
def test_colour_with_all_bits_in_use(kind):
    def eight_bits(samples):
        return np.rint(samples / 257) if kind == "PPM" else samples >> 8

    write, dark = COLOUR[kind], deep(3, bits=12)
    assert_array_equal(stored(write(deep(3))), eight_bits(deep(3)))
    assert_array_equal(stored(write(dark), bits=16), eight_bits(dark))
    assert not stored(write(dark * 0)).any()
    with pytest.raises(sp.InputError, match="does not fit in 12 bits"):
        stored(write(deep(3)), bits=12)


@pytest.mark.parametrize("opaque", [4095, 65535])
@pytest.mark.parametrize(
    ("channels", "write"),
    [
        (2, lambda samples: png(samples, 16, 4)),
        (4, lambda samples: png(samples, 16, 6)),
        (4, lambda samples: tiff(samples, extrasamples=[2])),
    ],
)
def test_alpha_does_not_hide_dark_colour(channels, write, opaque):
    samples = deep(channels, bits=12)
    samples[..., -1] = opaque
    pixels = stored(write(samples), bits=12)
    assert (pixels[..., :3] == samples[..., :-1] >> 4).all() and (pixels[..., 3] == 255).all()
    with pytest.raises(sp.InputError, match="bits=12"):
        stored(write(samples))


def test_a_transparent_colour_is_matched_in_all_16_bits():
    samples = np.array([[[0x8001] * 3, [0x8002] * 3]])
    data = png(samples, 16, 2, chunk(b"tRNS", b"\x80\x01" * 3))
    assert stored(data).tolist() == [[[128, 128, 128, 0], [128, 128, 128, 255]]]


@pytest.mark.parametrize(
    ("channels", "write"),
    [
        (3, lambda samples: tiff(samples, planarconfig="separate", compression="zlib")),
        (3, lambda samples: cv2.imencode(".jp2", samples.repeat(8, 0).repeat(8, 1))[1].tobytes()),
        (4, lambda samples: tiff(samples | np.uint16([0, 0, 0, 65535]), extrasamples=[1])),
    ],
    ids=["compressed planes", "JPEG 2000", "associated alpha"],
)
def test_colour_whose_low_bytes_cannot_be_read(channels, write):
    assert stored(write(deep(channels))).max() > 200
    dark = write(deep(channels, bits=11))
    assert stored(dark, bits=16)[..., :3].max() < 16
    for bits in (None, 12):
        with pytest.raises(sp.InputError, match="only the high ones"):
            stored(dark, bits=bits)


def test_bits_is_not_advised_where_it_would_change_nothing():
    planes = {"planarconfig": "separate", "compression": "zlib"}
    twelve = {MAX_SAMPLE_VALUE: 4095}
    for ops, data, advice in [
        ([], tiff(deep(3), twelve), "correct the file"),
        ([], tiff(deep(3, bits=12), twelve, **planes), "; convert it to PNG"),
        ([ReadAs("opencv")], tiff(deep(3), **planes), "; convert it to PNG"),
    ]:
        with pytest.raises(sp.InputError, match=advice):
            sp.Pipeline(*ops, bits=16)(data)
