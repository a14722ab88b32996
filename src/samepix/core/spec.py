"""`ImageSpec`: an image's metadata, which is all that planning may depend on."""

from typing import NamedTuple

from samepix.core.geometry import UPRIGHT, Orientation, Size

# The channels of each format, in order; Y is gray.
RGB_FORMATS = {"gray": "Y", "rgb": "RGB", "bgr": "BGR", "rgba": "RGBA", "bgra": "BGRA"}


class YuvFormat(NamedTuple):
    """How a YUV format samples and stores its three components."""

    packing: str  # "planar", "semi-planar" or "packed"
    order: str  # of the components in memory
    shift_y: int  # log2 of the rows that share a chroma sample
    shift_x: int
    bits: int = 8
    unused_low_bits: int = 0

    @property
    def dtype(self) -> str:
        return "uint8" if self.bits == 8 else "uint16"


YUV_FORMATS = {
    "nv12": YuvFormat("semi-planar", "YUV", 1, 1),
    "nv21": YuvFormat("semi-planar", "YVU", 1, 1),
    "i420": YuvFormat("planar", "YUV", 1, 1),
    "yv12": YuvFormat("planar", "YVU", 1, 1),
    "i422": YuvFormat("planar", "YUV", 0, 1),
    "i444": YuvFormat("planar", "YUV", 0, 0),
    "yuyv": YuvFormat("packed", "YUYV", 0, 1),
    "uyvy": YuvFormat("packed", "UYVY", 0, 1),
    "p010": YuvFormat("semi-planar", "YUV", 1, 1, bits=10, unused_low_bits=6),
    "i010": YuvFormat("planar", "YUV", 1, 1, bits=10),
    "i210": YuvFormat("planar", "YUV", 0, 1, bits=10),
    "i410": YuvFormat("planar", "YUV", 0, 0, bits=10),
}
MATRICES = ("bt601", "bt709", "bt2020")
RANGES = ("limited", "full")
AXES = "FDHWC"  # frames, depth, height, width, channels


def are_axes(axes: object) -> bool:
    """Return whether ``axes`` is a permutation of W, HW or DHW, optionally with F and C."""
    if not isinstance(axes, str) or len(set(axes)) != len(axes):
        return False
    return set(axes) - set("FC") in (set("W"), set("HW"), set("DHW"))


class Depth(NamedTuple):
    """The bit depth of a 16-bit, 32-bit or float gray input, which `Convert` reduces to 8 bits."""

    dtype: str
    bits: int | None = None  # in use, if the file or the caller states it
    levels: tuple[float, float] | None = None  # the lowest and the highest value, once known
    is_inverted: bool = False  # whether the file stores white as 0, and the values are corrected


class Provenance(NamedTuple):
    """Where an image's values came from. Some ops' rules depend on that."""

    container: str | None = None  # "file", "frame", "pillow", "array" or torch's "tensor"
    mode: str | None = None  # of a Pillow image that `ReadAs` reads, until it is converted
    depth: Depth | None = None
    from_bytes: bool = False  # whether a wider type holds what were 8-bit pixels


class ImageSpec(NamedTuple):
    """An image's metadata at one step. The size is as stored, before ``orientation`` is applied."""

    height: int
    width: int
    channels: int
    dtype: str = "uint8"
    format: str | None = None
    axes: str = "HWC"
    matrix: str | None = None
    range: str | None = None
    orientation: Orientation = UPRIGHT
    depth: int = 1
    frames: int = 1
    provenance: Provenance = Provenance()

    @property
    def size(self) -> Size:
        return self.height, self.width

    @property
    def shape(self) -> tuple[int, ...]:
        lengths = self.frames, self.depth, self.height, self.width, self.channels
        return tuple([lengths[AXES.index(axis)] for axis in self.axes])

    @property
    def spatial_axes(self) -> str:
        """``W``, ``HW`` or ``DHW``."""
        return "".join(axis for axis in "DHW" if axis in self.axes)

    @property
    def stacked(self) -> bool:
        """Whether it is a volume or a clip."""
        return "D" in self.axes or "F" in self.axes

    def sized(self, size: Size) -> "ImageSpec":
        return ImageSpec._make(size + self[2:])

    def retyped(self, dtype: str) -> "ImageSpec":
        """Return the spec of the same values, on the same scale, in another dtype."""
        if self.dtype != "uint8" or dtype == "uint8":
            return self._replace(dtype=dtype)
        return self._replace(dtype=dtype, provenance=self.provenance._replace(from_bytes=True))

    def __str__(self) -> str:
        shape = "x".join(map(str, self.shape))
        words = (shape, self.axes, self.dtype, self.format, self.matrix, self.range)
        return " ".join(word for word in words if word)
