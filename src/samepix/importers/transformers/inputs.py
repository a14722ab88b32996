"""Which inputs a processor takes, and whether it converts them."""

from samepix.importers.common import modes_except
from samepix.importers.transformers.builder import OpBuilder
from samepix.importers.transformers.quirks import Quirk
from samepix.ops import Convert, Normalize, Op, ReadAs
from samepix.ops.resampling import ResamplingOp

_MODES_BY_CHANNELS = {1: "L", 3: "RGB", 4: "RGBA"}


def without_conversion(ops: list[Op], on_pillow: bool) -> tuple[list[Op], tuple[int, ...]]:
    """Return the ops of a processor without ``do_convert_rgb``, and the channel counts that work.

    Gray stays gray, except that torchvision broadcasts it over three means.
    """
    first = ops[0] if ops else None
    if means := _means(ops):
        return ops, (means,) if on_pillow or means != 3 else (1, 3)
    if isinstance(first, Convert):
        return (ops[1:], (1, 3)) if first.to == "rgb" else (ops, (3,))
    return ops, (1, 3)


def with_reading(ops: list[Op], build: OpBuilder, is_video: bool) -> list[Op]:
    """Return a processor's ops after a `ReadAs` that reads inputs as the processor does."""
    if is_video:
        return [ReadAs("transformers-video", channels=(1, 3)), *ops]
    opens_with_pillow = build.on_pillow or Quirk.OPENS_WITH_PILLOW in build.quirks.active
    tool = "transformers-pillow" if opens_with_pillow else "transformers"
    rescales = any(isinstance(op, Normalize) and op.divisor != 1 for op in ops)
    # The Pillow backend converts floats to bytes to resize them.
    rounds = build.on_pillow and any(
        isinstance(getattr(op, "inner", op), ResamplingOp) for op in ops
    )
    types = ("uint8",) if rescales or rounds else ("uint8", "float32")
    if Quirk.CONVERTS_OTHERWISE in build.quirks.active:
        return [ReadAs(tool, modes=("RGB",), channels=(3,), types=types), *ops]
    if build.is_on("do_convert_rgb"):
        # The torchvision backend blends an RGBA array with a rounding of its own.
        blended = None if build.on_pillow else (1, 3)
        modes = modes_except("La", "RGBa", "LAB")
        return [ReadAs(tool, modes=modes, channels=blended, types=types), *ops]
    if _means(ops) == 3:
        # Images on which the processor fails are converted. It would misread these modes.
        modes = modes_except("YCbCr", "LAB", "HSV", *(() if build.on_pillow else ("1", "P")))
        return [ReadAs(tool, modes=modes, types=types), *ops]
    ops, channels = without_conversion(ops, build.on_pillow)
    modes = tuple(_MODES_BY_CHANNELS[n] for n in channels if n in _MODES_BY_CHANNELS) or ("RGB",)
    reading = ReadAs(tool, stored=True, files="rgb", modes=modes, channels=channels, types=types)
    return [reading, *ops]


def _means(ops: list[Op]) -> int | None:
    """Return the number of channels that the constants are for, or None if they suit any."""
    constants = [each for op in ops if isinstance(op, Normalize) for each in (op.mean, op.std)]
    return next((len(each) for each in constants if isinstance(each, tuple)), None)
