"""`ReadAs`: another tool's rules for reading inputs, which an imported pipeline must follow."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

from samepix.core.dtypes import STORAGE
from samepix.core.spec import RGB_FORMATS, YUV_FORMATS, ImageSpec
from samepix.errors import Hint, PipelineError, brief, one_of
from samepix.ops.base import Category, Op
from samepix.ops.checks import choice, integer, items
from samepix.ops.contracts import COPIES
from samepix.ops.pointwise import Convert
from samepix.ops.steps import Relabel, Step

DEEP_MODES = ("I;16", "I;16L", "I;16B", "I;16N", "I", "F")
PILLOW_MODES = (
    *("1", "L", "LA", "La", "P", "PA", "RGB", "RGBA", "RGBa", "RGBX"),
    *("CMYK", "YCbCr", "LAB", "HSV", *DEEP_MODES),
)
_FORMATS_BY_CHANNELS = {1: "gray", 3: "rgb", 4: "rgba"}


class Tool(NamedTuple):
    """How a tool reads pixels from an input.

    Attributes:
        decoder: The decoder that gives a file's pixels and orientation, without alpha: ``pillow``
            (``exif_transpose`` and ``convert``), ``torchvision`` (``decode_image``), ``opencv``
            (``imread``) or ``mmcv-pillow``. None for a tool that takes no files.
        gray: Whether it asks its decoder, and Pillow, for gray.
        channels_first: The containers whose bare arrays it may read as CHW.
        only_channels_first: The containers that it always reads as CHW.
        pillow_alpha: What gives a Pillow image transparency: an alpha ``band``, or also a colour
            ``key`` in its ``info``.
        orients_pillow: Whether it applies the EXIF orientation of Pillow images.
        takes_clips: Whether each input is a clip, as a bare array with four axes then is.
    """

    decoder: str | None = None
    gray: bool = False
    channels_first: tuple[str, ...] = ()
    only_channels_first: tuple[str, ...] = ()
    pillow_alpha: Literal["band", "key"] = "band"
    orients_pillow: bool = False
    takes_clips: bool = False


_ANY_ARRAY = ("array", "tensor")
TOOLS = {
    "torchvision": Tool(channels_first=("tensor",), only_channels_first=("tensor",)),
    "transformers": Tool("torchvision", channels_first=_ANY_ARRAY, pillow_alpha="key"),
    "transformers-pillow": Tool("pillow", channels_first=_ANY_ARRAY, pillow_alpha="key"),
    "transformers-video": Tool(channels_first=_ANY_ARRAY, takes_clips=True),
    "opencv": Tool("opencv"),
    "opencv-gray": Tool("opencv", gray=True),
    "mmcv-pillow": Tool("mmcv-pillow"),
    "ultralytics": Tool("opencv", orients_pillow=True),
    "ultralytics-gray": Tool("opencv", gray=True, orients_pillow=True),
}


@dataclass(frozen=True)
class ReadAs(Op):
    """Read each input as another tool does, and refuse those for which samepix would differ.

    `load` makes this the first op of an imported pipeline. After a `Convert` it only checks the
    element type and the channels.

    Args:
        tool: The tool whose rules for decoding, orientation and the axes of bare arrays apply:
            ``torchvision``, ``transformers``, ``transformers-pillow``, ``transformers-video``,
            ``opencv``, ``opencv-gray``, ``mmcv-pillow``, ``ultralytics`` or ``ultralytics-gray``.
        stored: Whether Pillow images give their stored values, as ``numpy.asarray`` does, such as
            a palette's indices. Otherwise they give their colours.
        files: The format that files and video frames become, if no `Convert` follows at once.
        modes: The modes of Pillow images that are accepted. By default, all.
        channels: The channel counts of arrays and stored values that are accepted. By default, all.
        types: The element types that are accepted.
        tensors: The element types of torch tensors that the tool itself takes, and to which
            ``Resize(on_tensors=)`` applies. Others are read as arrays. False refuses all tensors.

    Examples:
        >>> pipe = sp.Pipeline(sp.ReadAs("transformers"), sp.Layout("HWC"))
        >>> pipe(np.zeros((3, 40, 60), np.uint8)).shape  # transformers reads this array as CHW
        (1, 40, 60, 3)
    """

    tool: str
    _: KW_ONLY
    stored: bool = False
    files: str | None = None
    modes: Sequence[str] | None = None
    channels: Sequence[int] | None = None
    types: Sequence[str] = ("uint8",)
    tensors: Sequence[str] | Literal[False] | None = None

    _category, _promises = Category.POINTWISE, COPIES

    def _checked(self) -> dict[str, object]:
        choice("tool", self.tool, TOOLS)
        choice("stored", self.stored, (False, True))
        choice("files", self.files, (None, *RGB_FORMATS))
        counts = None if self.channels is None else _listed("channels", self.channels)
        return {
            "modes": None if self.modes is None else _among("modes", self.modes, PILLOW_MODES),
            "channels": counts and tuple(sorted(integer("channels", each) for each in counts)),
            "types": _among("types", self.types, STORAGE),
            "tensors": self.tensors and _among("tensors", self.tensors, STORAGE),
        }

    @property
    def _converts(self) -> bool:
        """Whether it converts files, frames and BGR to the tool's format, as no `Convert` will."""
        return self.stored or self.files is not None

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        container, depth = spec.provenance.container, spec.provenance.depth
        is_decoded = container in ("file", "frame") or spec.format in YUV_FORMATS
        if not (is_decoded or depth):
            self._check(spec)
        if container == "tensor" and spec.dtype not in (self.tensors or ()):
            spec = spec._replace(provenance=spec.provenance._replace(container="array"))
        if self._converts and (is_decoded or depth or spec.format in ("bgr", "bgra")):
            own = "gray" if depth else _FORMATS_BY_CHANNELS[spec.channels]
            return Convert(self.files if is_decoded and self.files else own)._steps(spec)
        format = spec.format
        if self._converts and container != "pillow":
            format = format or _FORMATS_BY_CHANNELS.get(spec.channels)
        if format in YUV_FORMATS:
            return []
        return [Relabel(format, spec.axes, spec.provenance)]

    def _check(self, spec: ImageSpec) -> None:
        container, mode = spec.provenance.container, spec.provenance.mode
        if mode in DEEP_MODES and not (self._takes(mode) and spec.dtype in self.types):
            raise PipelineError(
                f"the Pillow image has the mode {mode}, and the tool would clip, misread or "
                "resample such values by a rule that samepix lacks",
                hint="pass an 8-bit image, or load(..., bits=16) to reduce it to 8 bits first",
            )
        if mode is not None and not self._takes(mode):
            wanted = "RGB" if self._takes("RGB") else (self.modes or ())[0]
            raise PipelineError(
                f"the Pillow image has the mode {mode}, which the tool does not convert first",
                hint=f"pass image.convert({wanted!r}), or the file",
            )
        if container == "tensor" and self.tensors is False:
            raise PipelineError(
                "the tool has other rules for torch tensors than for images",
                hint="say what it was fed with load(..., like='torchvision') or like='pillow'",
            )
        types = [*self.types, *(self.tensors or () if container == "tensor" else ())]
        if spec.dtype not in types:
            raise PipelineError(
                f"the image is {spec.dtype}, and this preprocessing is reproduced for "
                f"{one_of(dict.fromkeys(types))} only",
                hint=Hint(
                    "pass the image as it was before it was scaled, or write the ops out with "
                    "Normalize(..., divisor=) for its scale"
                ),
            )
        is_raw = container != "pillow" or self.stored
        if is_raw and self.channels is not None and spec.channels not in self.channels:
            raise PipelineError(
                f"the image has {spec.channels} channel(s), and the tool's result is reproduced "
                f"for {one_of(self.channels)} only",
                hint="convert it to RGB first",
            )

    def _takes(self, mode: str) -> bool:
        return self.modes is None or mode in self.modes


def reading_op(ops: Sequence[Op]) -> ReadAs | None:
    """Return the op that decides how inputs are read, unless a `Convert` comes before it."""
    first = next((op for op in ops if isinstance(op, ReadAs | Convert)), None)
    return first if isinstance(first, ReadAs) else None


def chosen_yuv_rule(ops: Sequence[Op]) -> str | None:
    """Return the ``yuv`` of the `Convert` that YUV input would meet first, if there is one."""
    for op in ops:
        if isinstance(op, Convert) or (isinstance(op, ReadAs) and op._converts):
            return op.yuv if isinstance(op, Convert) else None
    return None


def _listed(name: str, value: object) -> list[object]:
    if not (values := items(value)):
        raise PipelineError(f"{name} must be a list of one value or more, not {brief(value)}")
    return values


def _among(name: str, value: object, choices: Collection[str]) -> tuple[str, ...]:
    given = [choice(f"each of {name}", each, choices) for each in _listed(name, value)]
    return tuple(each for each in choices if each in given)
