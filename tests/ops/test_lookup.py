"""The `Lookup` step, which no public op uses: on every device, fused, and exported."""

from dataclasses import dataclass

import numpy as np
import PIL.Image
import pytest

import samepix as sp
from samepix.core.spec import ImageSpec
from samepix.devices import get_device
from samepix.kernels.lang import jit
from samepix.ops import Op
from samepix.ops.steps import Lookup
from samepix.plan import Plan
from tests.support.noise import noise

BICUBIC = sp.Resize((20, 37), filter="bicubic", like="pillow")
AREA = sp.Resize((11, 17), filter="area", like="opencv")


@dataclass(frozen=True)
class LookUp(Op):
    tables: bytes

    def _checked(self):
        return {}

    def _steps(self, spec):
        return [Lookup(self.tables)]


def random_tables(channels, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (channels, 256), np.uint8)


def lookup(channels=3, seed=0):
    return LookUp(random_tables(channels, seed).tobytes())


# The ops, and the number of stages that they fuse into.
PIPELINES = {
    "alone": ([lookup()], 1),
    "twice": ([lookup(), lookup(seed=1)], 1),
    "after a resize": ([BICUBIC, lookup(), sp.Normalize(0.4, 0.2), sp.Layout("CHW")], 1),
    "after float sums": ([AREA, lookup(), sp.Flip("horizontal")], 1),
    "after a cast": ([sp.Normalize(divisor=2), sp.Cast("uint8"), lookup()], 1),
    "between pads": ([sp.Pad(edges=2, fill=(1, 2, 3)), lookup(), sp.Pad(50, fill=9)], 2),
    "of gray": ([sp.Convert("gray", source="rgb"), lookup(1)], 1),
    "before gray": ([lookup(), sp.Convert("gray", source="rgb")], 2),
    "before a resize": ([lookup(), BICUBIC], 2),
}


@pytest.mark.parametrize("channels", [1, 3, 4, 6])
def test_each_value_becomes_its_entry(device, channels):
    image, tables = noise(19, 67, channels), random_tables(channels)
    expected = np.dstack([tables[c][image[..., c]] for c in range(channels)])
    result = sp.Pipeline(lookup(channels))(sp.Image(image, axes="HWC"), device=device)
    np.testing.assert_array_equal(result.numpy()[0], expected, strict=True)


@pytest.mark.parametrize("name", PIPELINES)
def test_fusing_changes_no_value(fused_device, name):
    (ops, stages), image = PIPELINES[name], noise(31, 45, 3)
    assert len(Plan(ops, ImageSpec(31, 45, 3)).stages) == stages
    pipe = sp.Pipeline(*ops)
    expected = pipe(image, device="reference").numpy()
    np.testing.assert_array_equal(pipe(image, device=fused_device).numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_after_a_resized_deep_image_becomes_bytes(fused_device, dtype):
    image = PIL.Image.fromarray(noise(31, 45).astype(dtype) * (257 if dtype == "uint16" else 1))
    nearest = sp.Resize((20, 37), filter="nearest", like="pillow")
    pipe = sp.Pipeline(nearest, sp.Convert("gray"), lookup(1))
    expected = pipe(image, device="reference").numpy()
    np.testing.assert_array_equal(pipe(image, device=fused_device).numpy(), expected, strict=True)


def test_new_tables_compile_nothing(fused_device):
    """That includes the identity, which arithmetic could replace."""
    image = noise(31, 45, 3)

    def run(tables):
        pipe = sp.Pipeline(BICUBIC, LookUp(tables.tobytes()), sp.Normalize(0.4, 0.2))
        result = pipe(image, device=fused_device).numpy()
        np.testing.assert_array_equal(result, pipe(image, device="reference").numpy())
        return len(jit._loaded), len(getattr(get_device(fused_device), "_kernels", ()))

    compiled = run(random_tables(3))
    identity = np.tile(np.arange(256, dtype=np.uint8), 3)
    for tables in [identity, *[random_tables(3, seed) for seed in range(1, 6)]]:
        assert run(tables) == compiled


@pytest.mark.parametrize("ops", [[sp.Cast("int16"), lookup()], [sp.Flip("vertical"), lookup(1)]])
def test_other_types_and_channel_counts_are_refused(ops):
    with pytest.raises(sp.PipelineError, match=r"step 2.*the lookup table is for"):
        sp.Pipeline(*ops)(noise(5, 7, 3))


@pytest.mark.parametrize("name", PIPELINES)
def test_export(name, tmp_path):
    from tests.support.exporting import assert_exports

    assert_exports(sp.Pipeline(*PIPELINES[name][0]), [(31, 45), (8, 5)], tmp_path)
