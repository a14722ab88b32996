"""`Sample`: the inputs of one call, as they pass through the steps of a transform."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten
from torchvision import tv_tensors
from torchvision.transforms import functional as v1_functional
from torchvision.transforms import v2

from samepix.core.geometry import Size
from samepix.dropin.allocation import OutputAllocator
from samepix.dropin.options import Options
from samepix.dropin.torchvision import boxes, color, geometry, inputs
from samepix.dropin.torchvision.boxes import Boxes
from samepix.dropin.torchvision.geometry import Api
from samepix.dropin.torchvision.layer import Layer, NotFusable
from samepix.errors import PipelineError

Fused = Callable[..., None]
_BARE = (Layer, PIL.Image.Image, torch.Tensor, np.ndarray)
_LEAVES = (torch.Tensor, PIL.Image.Image, Layer, str, int, float)
_V2 = v2.Transform
_TARGETS = [
    getattr(tv_tensors, name)
    for name in ("Mask", "BoundingBoxes", "KeyPoints")  # the last is new in torchvision 0.23
    if hasattr(tv_tensors, name)
]
_APIS = {exact: (Api(False, exact), Api(True, exact)) for exact in (False, True)}
_DAMAGED = "a file is damaged, or past one of samepix's limits"


def name_of(step: Any) -> str:
    """Return the name of a step's class, or of a function."""
    return getattr(step, "__name__", None) or type(step).__name__


class Sample:
    """The flattened inputs of a call. An image is a `Layer`, and a mask is one once it has moved.

    Attributes:
        images: The indices of the leaves that a v2 step transforms as images.
        targets: The indices of the masks, boxes and keypoints.
        obstacle: Why no step can be fused for these inputs, if that is so.
        reasons: Why steps were passed on.
    """

    def __init__(self, arguments: tuple[Any, ...], options: Options) -> None:
        self.options, self._apis = options, _APIS[options.exact]
        self.reasons: dict[str, None] = {}
        self._is_spread = len(arguments) > 1
        self._load(arguments if self._is_spread else arguments[0])

    def _load(self, value: Any) -> None:
        self.leaves: list[Any]
        self._tree: Any
        self.is_bare = isinstance(value, _BARE)
        if self.is_bare:
            self.leaves, self._tree = [value], None
        elif _is_image_and_dict(value):  # torch takes several times as long to flatten it
            self.leaves, self._tree = [value[0], *value[1].values()], list(value[1])
        else:
            self.leaves, self._tree = tree_flatten(value)
        self.classify()

    def classify(self) -> None:
        """Find the images and the targets. A plain tensor is an image only if nothing else is."""
        self.images: list[int] = [0]
        self.targets: list[int] = []
        self.obstacle: str | None = None
        if not self.is_bare:
            self._sort_leaves()
        for index in self.images:
            if type(self.leaves[index]) is not Layer:
                self._adopt(index)
        if not (self.is_bare or self.obstacle):
            sizes = {_size_of(self.leaves[index]) for index in self.images + self.targets}
            self.obstacle = "the inputs differ in size" if len(sizes) > 1 else None

    def _sort_leaves(self) -> None:
        self.images, tensors = [], []
        for index, leaf in enumerate(self.leaves):
            kind = kind_of(leaf)
            if kind in _TARGETS:
                self.targets.append(index)
            elif issubclass(kind, PIL.Image.Image | tv_tensors.Image | tv_tensors.Video):
                self.images.append(index)
            elif issubclass(kind, tv_tensors.TVTensor):
                self.obstacle = f"a {kind.__name__} is among the inputs"
            elif issubclass(kind, torch.Tensor):
                tensors.append(index)
        self.images = self.images or tensors[:1]
        if not self.images:
            self.obstacle = "no image is among the inputs"

    @property
    def image(self) -> Layer:
        """The first image, which has the size of all. There must be no `obstacle`."""
        layer: Layer = self.leaves[self.images[0]]
        return layer

    @property
    def size(self) -> Size:
        return _size_of(self.leaves[self.images[0]])

    def api(self, step: Any) -> Api:
        return self._apis[isinstance(step, _V2)]

    # Passing on

    def note(self, step: Any, reason: str) -> None:
        """Record that the original is about to run a step, or raise if that is forbidden."""
        if self.options.strict:
            hint = "leave out strict=True to let the original run it"
            raise PipelineError(f"samepix cannot run it: {reason}", hint=hint, op=name_of(step))
        self.reasons[f"{name_of(step)}: {reason}"] = None

    def on_damage(self) -> None:
        self.note(PIL.Image.open, _DAMAGED)

    def pass_on(self, step: Any, reason: str) -> None:
        """Let the original run a whole step, its draws included."""
        self.note(step, reason)
        self.call(step, self.value())

    def call(self, step: Any, value: Any) -> None:
        self._load(step(*value) if self._is_spread else step(value))

    def leaf_value(self, index: int, allocator: OutputAllocator | None = None) -> Any:
        """Compute a leaf: as the call's result if there is an allocator, or else for a step."""
        leaf = self.leaves[index]
        if type(leaf) is Layer:
            if allocator is None:
                return leaf.for_original(self.on_damage)
            return leaf.result(self.on_damage, allocator)
        return leaf.result() if type(leaf) is Boxes else leaf

    def compute_leaf(self, index: int) -> Any:
        """Replace a leaf by the object that the original would have, and return that."""
        value = self.leaves[index] = self.leaf_value(index)
        return value

    def assembled(self, leaves: list[Any]) -> Any:
        if type(self._tree) is list:
            return leaves[0], dict(zip(self._tree, leaves[1:], strict=True))
        return leaves[0] if self._tree is None else tree_unflatten(leaves, self._tree)

    def value(self, allocator: OutputAllocator | None = None) -> Any:
        """Compute all that is pending, and return it in the inputs' structure."""
        if self.is_bare:
            return self.leaf_value(0, allocator)
        return self.assembled([self.leaf_value(i, allocator) for i in range(len(self.leaves))])

    # Steps whose draws have been made

    def fuse(
        self, step: Any, index: int, fused: Fused, original: Callable[..., Any], **arguments: Any
    ) -> None:
        """Add a step to a layer, or if that is impossible, call ``original`` on its value."""
        try:
            layer = self.leaves[index]
            if type(layer) is not Layer:
                adopt = inputs.image_layer if index in self.images else inputs.mask_layer
                layer = self.leaves[index] = adopt(layer)
            elif layer.erased and fused is not color.erase:
                layer = self.leaves[index] = inputs.image_layer(self.leaf_value(index))
            if "fill" in arguments and type(arguments["fill"]) is dict:
                kind = layer.kind if layer.value is None else type(layer.value)
                arguments["fill"] = _fill_for(arguments["fill"], kind)
            fused(layer, self._apis[isinstance(step, _V2)], **arguments)
        except NotFusable as reason:
            self.note(step, str(reason))
            self._call_on_leaf(index, original, arguments)
            if index in self.images:
                self._adopt(index)

    def _call_on_leaf(
        self, index: int, function: Callable[..., Any], arguments: Mapping[str, Any]
    ) -> None:
        value = self.leaf_value(index)
        if type(arguments.get("fill")) is dict:
            arguments = {**arguments, "fill": _fill_for(arguments["fill"], type(value))}
        self.leaves[index] = function(value, **arguments)

    def _adopt(self, index: int) -> None:
        try:
            self.leaves[index] = inputs.image_layer(self.leaves[index])
        except NotFusable as reason:
            self.obstacle = str(reason)

    def apply(self, step: Any, fused: Fused, **arguments: Any) -> None:
        """Apply the function of torchvision that ``fused`` is named after, as the step would."""
        if self.is_bare and "fill" not in arguments:  # the common case, without the dispatch
            layer = self.leaves[0]
            if type(layer) is Layer and not layer.erased:
                try:
                    fused(layer, self._apis[isinstance(step, _V2)], **arguments)
                    return
                except NotFusable:
                    pass  # nothing has changed, and `fuse` will pass it on
        original = partial(_call_function, step, fused.__name__)
        for index in self.images:
            self.fuse(step, index, fused, original, **arguments)
        if self.targets and fused.__module__ == geometry.__name__:
            for index in self.targets:
                self._move_target(step, index, fused, original, arguments)

    def _move_target(
        self,
        step: Any,
        index: int,
        fused: Fused,
        original: Callable[..., Any],
        arguments: dict[str, Any],
    ) -> None:
        leaf = self.leaves[index]
        if type(leaf) is Layer or (type(leaf) is tv_tensors.Mask and 0 not in leaf.shape):
            self.fuse(step, index, fused, original, **arguments)
            return
        move = boxes.MOVES.get(fused.__name__)
        if move and arguments.get("padding_mode", "constant") == "constant":
            quick = leaf if type(leaf) is Boxes else Boxes.of(leaf)
            if quick is not None:
                move(quick, **arguments)
                self.leaves[index] = quick
                return
        self._call_on_leaf(index, original, arguments)


def _is_image_and_dict(value: Any) -> bool:
    if type(value) is not tuple or len(value) != 2 or type(value[1]) is not dict:
        return False
    return all(isinstance(leaf, _LEAVES) for leaf in (value[0], *value[1].values()))


def transformed(step: Any, value: Any, parameters: dict[str, Any]) -> Any:
    """Let a v2 step transform one leaf. The method was private before torchvision 0.21."""
    return (getattr(step, "transform", None) or step._transform)(value, parameters)


def kind_of(leaf: Any) -> type:
    """Return the class that the original would hold a leaf in."""
    if type(leaf) is Layer:
        return leaf.kind
    return tv_tensors.BoundingBoxes if type(leaf) is Boxes else type(leaf)


def _size_of(leaf: Any) -> Size:
    if type(leaf) is Layer or type(leaf) is Boxes:
        return leaf.height, leaf.width
    height, width = getattr(leaf, "canvas_size", None) or _size_of_pixels(leaf)
    return height, width


def _size_of_pixels(leaf: Any) -> Any:
    return leaf.size[::-1] if isinstance(leaf, PIL.Image.Image) else leaf.shape[-2:]


def _fill_for(fills: Mapping[Any, Any], kind: type) -> Any:
    return fills[kind] if kind in fills else fills.get("others")


def _call_function(step: Any, name: str, value: Any, **arguments: Any) -> Any:
    if isinstance(step, v2.Transform):
        return step._call_kernel(getattr(v2.functional, name), value, **arguments)
    return getattr(v1_functional, "convert_image_dtype" if name == "to_dtype" else name)(
        value, **arguments
    )
