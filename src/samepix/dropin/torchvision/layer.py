"""`Layer`: an image or a mask, with the steps that have been drawn for it and not yet run."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors

from samepix.arithmetic.augment import PILLOW, V1, V2
from samepix.arithmetic.augment.adjustments import MAX_ADJUSTMENTS, Adjustment
from samepix.core.dtypes import STORAGE
from samepix.core.geometry import Orientation
from samepix.core.views import HOST, View
from samepix.dropin.allocation import OutputAllocator
from samepix.errors import InputError
from samepix.io.source import Source
from samepix.ops import drawn
from samepix.ops.drawn import Action
from samepix.pipeline.drawn import Pass, run_passes
from samepix.pipeline.loading import copy_of

HOST_TENSORS = OutputAllocator(HOST, tensors=True)
_NO_ADJUSTMENTS = [0] * (1 + 3 * MAX_ADJUSTMENTS)
_CHW, _HWC, _CROP = drawn.layout("CHW"), drawn.layout("HWC"), drawn.reframe()
_new = tuple.__new__  # in half the time of a named tuple's constructor


class NotFusable(Exception):
    """samepix cannot reproduce a step. The message says why, without the values of one call."""


class Layer:
    """The attributes describe the image as it will be after the steps so far.

    A method that adds a step also ends the open pass if that step would need a new stage.

    Attributes:
        kind: The class that the original would hold it in.
        value: The object that it came from, as long as no step has changed it.
        reread: For a file, returns its pixels as Pillow decodes them.
        mask_like: For a mask, a tensor with its own type and leading axes.
        erased: Rectangles to overwrite at the end, each with its values.
        read_info: Returns the ``info`` of a Pillow image, which Pillow's functions hand on.
        is_interleaved: Whether the original's tensor would have its channels last in memory.
        has_gaps: Whether that tensor would be a view of some columns of a wider one.
    """

    reread: Callable[[], Source] | None = None
    read_info: Callable[[], dict[Any, Any]] = dict
    largest_intermediate = 0  # in pixels

    def __init__(self, kind: type, source: Source, channels: int, dtype: str, value: Any) -> None:
        self.kind, self.source, self.value = kind, source, value
        self.height, self.width = source.words[:2]
        self.channels, self.dtype = channels, dtype
        self.mask_like: Any = None
        self.erased: tuple[tuple[slice, slice, Any], ...] = ()
        self.is_interleaved = self.has_gaps = False
        self.last_values: Any = None  # what the last step's `add_values` was given
        self._passes: list[Pass] = []
        self._open_pass()

    def _open_pass(self) -> None:
        self._actions: list[Action] = []
        self._numbers: list[Any] = []
        self._takes_core = self._takes_colors = True
        self._is_reoriented = False
        self._adjusting: tuple[str, int] | None = None  # a library, and where its numbers start

    def _end_pass(self) -> None:
        self._passes.append(_new(Pass, ((*self._actions, _HWC), self._numbers)))
        self.largest_intermediate = max(self.largest_intermediate, self.height * self.width)
        self._open_pass()

    @property
    def is_pillow(self) -> bool:
        return self.kind is PIL.Image.Image

    def library(self, is_v2: bool) -> str:
        return PILLOW if self.kind is PIL.Image.Image else V2 if is_v2 else V1

    def add(self, action: Action, *numbers: float) -> None:
        self._actions.append(action)
        self._numbers += numbers
        self.value = self.last_values = None
        self.has_gaps = False

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        """Keep a rectangle that is inside the image."""
        has_gaps = self.has_gaps or width < self.width
        self.add(_CROP, top, left, height, width)
        self.height, self.width, self.has_gaps = height, width, has_gaps

    def pad(self, top: int, left: int, height: int, width: int, fill: tuple[float, ...]) -> None:
        """Keep a rectangle that overlaps the image, and may reach outside it."""
        if min(top, left, self.height - top - height, self.width - left - width) < 0:
            self.is_interleaved = False
        self.add(drawn.reframe(fill), top, left, height, width)
        self.height, self.width = height, width
        self._takes_core = self._takes_colors = False

    def reorient(self, orientation: Orientation) -> None:
        self.add(drawn.reorient(orientation))
        if orientation.transpose:
            self.height, self.width = self.width, self.height
        self._is_reoriented = True

    def add_core(self, action: Action, *numbers: float, by_rows: bool = False) -> None:
        """Add a step that reads more than one pixel for each that it writes.

        Only one that loads ``by_rows``, once each, is fused with earlier adjustments and flips.
        """
        if not self._takes_core or (not by_rows and (self._adjusting or self._is_reoriented)):
            self._end_pass()
        self.add(action, *numbers)
        self._takes_core, self._adjusting = False, None

    def adjust(self, library: str, kind: Adjustment, first: float = 0, second: float = 0) -> None:
        """Add a colour adjustment. It joins earlier ones across crops and flips, which commute."""
        if not self._takes_colors:
            self._end_pass()
        elif self._adjusting is not None:
            earlier_library, start = self._adjusting
            if earlier_library != library or self._numbers[start] == MAX_ADJUSTMENTS:
                self._end_pass()
        if self._adjusting is None:
            self._adjusting = library, len(self._numbers)
            self.add(drawn.adjust(library), *_NO_ADJUSTMENTS)
        start = self._adjusting[1]
        place = start + 1 + 3 * self._numbers[start]
        self._numbers[place : place + 3] = kind, first, second
        self._numbers[start] += 1

    def select(self, *channels: int) -> None:
        self.add(drawn.select(*channels))
        self.channels, self._adjusting, self.is_interleaved = len(channels), None, False

    def add_values(self, action: Action, dtype: str, description: Any) -> None:
        """Add elementwise steps, in place of the last step if `last_values` describes that."""
        if self.last_values is None:
            self.add(action)
            self.end_with_values()
        else:
            self._actions[-1] = action
        self.dtype, self.last_values = dtype, description

    def end_with_values(self) -> None:
        self._takes_core = self._takes_colors = False

    def erase(self, top: int, left: int, height: int, width: int, values: Any) -> None:
        """Overwrite a rectangle. Only conversions may follow until the layer has been computed."""
        self.erased += ((slice(top, top + height), slice(left, left + width), values),)
        self.value = None

    def become(self, kind: type) -> None:
        """Move the same pixels to another class."""
        if self.value is not None and kind is not self.kind:
            is_tensor = issubclass(kind, torch.Tensor) and issubclass(self.kind, torch.Tensor)
            self.value = self.value.as_subclass(kind) if is_tensor else None
        if self.kind is PIL.Image.Image:
            self.is_interleaved, self.has_gaps, self.read_info = self.channels == 3, False, dict
        self.kind = kind

    def detach(self) -> None:
        """Copy the source, so that changing its memory no longer changes the result."""
        source = self.source
        if source.is_ready:
            self.source = Source(source.spec, source.images, tuple(map(copy_of, source.planes)))
            self.value = None

    def passes(self, interleaved: bool = False) -> list[Pass]:
        """Return all passes. The last gives CHW, or HWC if ``interleaved``."""
        actions = *self._actions, _HWC if interleaved else _CHW
        return [*self._passes, _new(Pass, (actions, self._numbers))]

    def apply_erasures(self, pixels: Any) -> None:
        for rows, columns, values in self.erased:
            pixels[:, rows, columns] = values

    def for_original(self, on_damage: Callable[[], None]) -> Any:
        """Return the `result` in the original's memory order, which can change a float sum."""
        if self.value is None and self.is_interleaved and self.kind is not PIL.Image.Image:
            return self._interleaved(on_damage).permute(2, 0, 1).as_subclass(self.kind)
        return self.result(on_damage)

    def _interleaved(self, on_damage: Callable[[], None]) -> Any:
        view = computed([self], on_damage, HOST_TENSORS, interleaved=True)
        pixels = _tensor(view, view.shape[1:])
        if self.erased:
            self.apply_erasures(pixels.permute(2, 0, 1))
        return pixels

    def result(
        self, on_damage: Callable[[], None], allocator: OutputAllocator = HOST_TENSORS
    ) -> Any:
        """Run the steps, and return the object that the original would have."""
        if self.value is not None:
            return self.value
        if self.kind is PIL.Image.Image:
            array = self._interleaved(on_damage).numpy()
            image = PIL.Image.fromarray(array[..., 0] if self.channels == 1 else array)
            image.info = self.read_info()
            return image
        shape: tuple[int, ...] = self.channels, self.height, self.width
        if self.mask_like is not None:
            shape = *self.mask_like.shape[:-2], self.height, self.width
        if allocator.on_gpu:
            pixels = allocator.empty((self.source.images, *self.shape), self.dtype)
            computed([self], on_damage, allocator, pixels)
            pixels = pixels.view(shape)
        else:
            pixels = _tensor(computed([self], on_damage, allocator), shape)
        if self.mask_like is not None and self.mask_like.dtype is not torch.uint8:
            pixels = pixels.to(self.mask_like.dtype)
        if self.erased:
            self.apply_erasures(pixels)
        pixels.__class__ = self.kind  # `as_subclass` would build a second tensor
        return pixels

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def is_mask(self) -> bool:
        return self.kind is tv_tensors.Mask


class _Memory(ctypes.c_char * (1 << 46)):  # type: ignore[misc]
    """A buffer at any address, which NumPy adopts in a quarter of the time of `View.as_array`."""

    __slots__ = ("owner",)


def _tensor(view: View, shape: tuple[int, ...]) -> Any:
    """Return a contiguous result on the host as a tensor of this shape."""
    memory = _Memory.from_address(view.address)
    memory.owner = view.owner
    pixels = torch.from_numpy(np.ndarray(shape, STORAGE[view.dtype], memory))
    return pixels.view(torch.bfloat16) if view.dtype == "bfloat16" else pixels


def computed(
    layers: list[Layer],
    on_damage: Callable[[], None],
    allocator: OutputAllocator,
    out: Any = None,
    interleaved: bool = False,
) -> View:
    """Run the passes of layers whose results have one shape.

    Files that samepix refuses as damaged go to Pillow, which the user may have told to accept them.
    """
    passes = [layer.passes(interleaved) for layer in layers]
    try:
        sources = [layer.source for layer in layers]
        return run_passes(sources, passes, allocator.device, allocator.stream, out)
    except InputError:
        if not any(layer.reread for layer in layers):
            raise
        on_damage()
    sources = [layer.reread() if layer.reread else layer.source for layer in layers]
    return run_passes(sources, passes, allocator.device, allocator.stream, out)
