"""Writes docs/contracts.md from the ops' promises, from which the tests take their tolerances."""

from pathlib import Path

from samepix.core.device_traits import DEVICES
from samepix.core.spec import ImageSpec
from samepix.ops import Laplacian, Normalize, Op, Rectify, Resize
from samepix.ops.contracts import Promise
from samepix.ops.interface import contract, op_types, promises_of
from samepix.ops.pointwise import FLOAT64_NORMALIZATIONS

PAGE = Path(__file__).parents[1] / "docs" / "contracts.md"
TEMPLATE = """\
# Contracts

<!-- Written by `python tools/contracts.py` from the op classes in src/samepix/ops. -->

An op's contract says how exact it is. It has two parts: how close the `reference` device is to a
library on x86-64, and how close each other device is to `reference`. `pipe.explain()` prints the
contract of each step. Fusing steps never changes a value.

- *Exact* means that every value is equal.
- *The range* is the difference between the largest and smallest of these: zero, the result and, for
  a resize or a warp, its input. For a filter, it also includes the input times the sum of the taps'
  magnitudes, because a derivative's large terms may cancel.
- A *recipe* is a tool's own sequence of OpenCV and NumPy calls, written out in the tests. All other
  comparisons use the installed library.

## `reference` against the libraries

{libraries}

[`like`](ops.md#like) lists the library versions that samepix distinguishes.

### Resizing types other than uint8

- Sums are float32, which has 24 bits of precision, so large int32 values lose their low bits.
- Longer sums accumulate more error. The bounds hold for downscaling an axis by up to 256 times. For
  OpenCV's `area` with integer factors they hold up to 32 times, because OpenCV's own sum drifts.
- Pillow cannot filter float16 or bfloat16, and OpenCV cannot filter those or int32. For these, the
  expected value is the library's result for a float32 copy, cast back.
- The bounds for OpenCV apply with IPP off. Its default x86-64 builds use IPP for `bilinear` and
  `bicubic`, and IPP samples at slightly different positions. No bound is promised against IPP: on
  noise up to 3,500 pixels wide, it differed by up to 10 on 16-bit types, and by 1.3e-4 of the range
  on float32.
- Where `bicubic` or `lanczos` overshoots an integer type, samepix saturates. torchvision wraps
  around. So does Pillow on int32 and, before 12.3, in the low byte of uint16. Pillow returns int16
  as int32, which the tests saturate.
- torchvision converts int32 to float32 and back, even for `nearest`. samepix copies the pixel.
- torchvision filters all these types as float32. samepix uses the same weights and fused
  multiply-adds as torch's x86-64 Linux build on a processor with AVX2, and glibc's `sinf` for
  `lanczos`. Other builds may round differently.
- torchvision truncates its float32 result to uint16. samepix rounds it, and so can be 1 higher.
- For `bilinear` without `antialias`, torch has two float kernels, and samepix matches the generic
  one. torch uses the other if the result's height plus width is at most 128, if the tensor is
  channels-last with over 3 channels, or if it has 3 channels and torch has one thread, as in a
  `DataLoader` worker. In those cases only the bound holds.
- Without `antialias`, torch can multiply neighbouring pixels by zero along an axis that is not
  resized, which spreads an infinity or NaN. samepix copies along that axis.

### Filters and warps

- DALI outputs the input's type or float32. For another `dtype`, or float16 or bfloat16 input,
  the expected value is its float32 result, cast. The tests against OpenCV cover uint8, int16 and
  float32 results.
- OpenCV 5 computes a warp's positions in float32, and samepix in float64. The bound is tested for
  coordinates up to 4,000. Beyond that, OpenCV's own positions drift.
- For `opencv-4`, the float64 sums of a warp are computed at OpenCV 4's positions. 16-bit types are
  tested with IPP off, because default builds pass some of those warps to IPP, which samples at
  different positions.

### Other differences

- For a result 1 pixel wide, torchvision can repeat one value down the column, or fail. samepix
  applies the same rule at every width.
- torch's `nearest-exact` has two kernels, which pick different pixels for a few sizes. One runs if
  the result's height plus width is at most 128, or the tensor is channels-last with over 3
  channels. samepix follows both. An image counts as channels-last if its last axis is C at that
  step, and otherwise as a contiguous tensor, whatever its strides.
- Without AVX2, torchvision computes uint8 `bilinear` in float32. samepix gives the AVX2 bytes.
- Without AVX2, v2's `Grayscale` has no fused multiply-adds, and so matches `torchvision-v1`.
- `Convert(like="mmdeploy")` converts YUV to gray through RGB, as mmdeploy does, with OpenCV's
  constants. It is tested against those two OpenCV calls, not against mmdeploy.
- torch's casts to integers truncate and wrap, so the tests of `Cast` round and clamp first. NaN
  becomes the integer 0.

## Devices against `reference`

{devices}

The wgpu devices are {wgpu}. Their language, WGSL, has no IEEE division and may
flush subnormal numbers to zero. `metal` and `dx12` are untested.

A uint8 image that is cast to float32 and resized with `like="torchvision"` is exact on wgpu too.

*Perspective* means `Rectify`, and `Warp` with a 3x3 matrix in the op or in `regions`. WGSL has no
float64, so a position very near a rounding tie may round the other way, and that value may differ
by any amount. The 99.9% does not hold for a matrix that puts many positions exactly on ties.

## Whole pipelines

A pipeline whose ops are all exact is exact. Otherwise its bound is not that of any one op: each
op adds its own bound to the error so far, after its steps have scaled that error.

| Step | An error `e` in its input becomes at most |
|---|---|
| `Normalize` | `e / (divisor * std)` |
| A filter | `e` times the sum of the taps' magnitudes |
| A resize or warp | `e`; more with `bicubic` and `lanczos`, which overshoot |
| Rounding to an integer type | `floor(e) + 1` |
| Rounding to a float type | `e` plus that type's rounding |

So on wgpu, a last-bit error in `Normalize` of int16 can become one level in a following
`Cast("uint8")`, and 4 after a further `Normalize` with `std=0.25`. The fractions of values that may
be outside a bound also add up. `check` computes this bound for your pipeline and images, and tests
against it.
"""


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def names(words: tuple[str, ...]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def device_row(case: str, op: Op, dtype: str) -> list[str]:
    spec = ImageSpec(1, 1, 3, dtype)
    return [case, *[str(contract(op, spec, name).device) for name in ("cpu", "cuda", "vulkan")]]


def page() -> str:
    bilinear = Resize(2, filter="bilinear", like="opencv")
    lite = Resize(2, filter="bilinear", like="rapidocr-lite")
    in_float64 = Normalize(like=FLOAT64_NORMALIZATIONS[0])
    on_grid, off_grid = (
        Rectify(filter="bilinear", border="constant", like=like) for like in ("opencv-4", "opencv")
    )
    devices = [
        device_row("Any case not listed below", bilinear, "uint8"),
        device_row("Resize and Letterbox, `rapidocr-lite`", lite, "uint8"),
        device_row(
            f"Normalize of types other than uint8, {names(FLOAT64_NORMALIZATIONS)}",
            in_float64,
            "int16",
        ),
        device_row("Normalize of types other than uint8, any other `like`", Normalize(), "int16"),
        device_row("Resize and Letterbox of other integers, except nearest", bilinear, "int16"),
        device_row("Resize and Letterbox of floats, except nearest", bilinear, "float32"),
        device_row("Filters and affine Warp of float32", Laplacian(), "float32"),
        device_row("Filters of float32, to an integer", Laplacian(dtype="uint8"), "float32"),
        device_row("Perspective, `opencv-4` or nearest", on_grid, "uint8"),
        device_row("The same, of float32", on_grid, "float32"),
        device_row("Other perspective, of integers", off_grid, "uint8"),
        *[
            device_row(f"Other perspective, of {dtype}", off_grid, dtype)
            for dtype in ("float32", "float16", "bfloat16")
        ],
    ]
    owners: dict[tuple[str, Promise], list[str]] = {}
    for name, op_type in op_types().items():
        for row in promises_of(op_type).items():
            owners.setdefault(row, []).append(name)
    rows = sorted(owners.items(), key=lambda row: len(row[1]))  # shared "other cases" come last
    libraries = [[", ".join(ops), x.case, str(x.bound), x.against] for (_, x), ops in rows]
    return TEMPLATE.format(
        libraries=table(["Op", "Input, `like`", "Bound", "Against"], libraries),
        devices=table(["Case", "`cpu`", "`cuda`", "wgpu"], devices),
        wgpu=names([name for name, traits in DEVICES.items() if not traits.has_ieee_floats]),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
