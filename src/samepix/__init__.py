"""Images to a vision model's input: fused, on any device, with its training library's bytes."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from samepix.core.limits import set_limits
from samepix.devices import available_devices, empty_cache
from samepix.errors import DeviceError, InputError, PipelineError, SamepixError
from samepix.image import Image
from samepix.importers import load
from samepix.ops.crop_pad import CenterCrop, Crop, Flip, Pad, Rotate90
from samepix.ops.filters import GaussianBlur, Laplacian, SeparableFilter, Sobel
from samepix.ops.per_image import PerImage
from samepix.ops.pointwise import Cast, Convert, Layout, Normalize
from samepix.ops.read_as import ReadAs
from samepix.ops.regions import CropBoxes
from samepix.ops.resize import Letterbox, Resize
from samepix.ops.tiling import Patchify, Tile
from samepix.ops.warp import Rectify, Warp
from samepix.pickles.moved import MovedModules
from samepix.pipeline import Pipeline
from samepix.runtime.threads import set_threads
from samepix.tensor import Batch, Tensor

if TYPE_CHECKING:
    from samepix.dropin import accelerate, usage
    from samepix.export import export_onnx
    from samepix.io.files import read
    from samepix.io.video import read_video
    from samepix.models import Model
    from samepix.parity.checking import check
    from samepix.parity.identification import identify

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Cast",
    "CenterCrop",
    "Convert",
    "Crop",
    "CropBoxes",
    "DeviceError",
    "Flip",
    "GaussianBlur",
    "Image",
    "InputError",
    "Laplacian",
    "Layout",
    "Letterbox",
    "Model",
    "Normalize",
    "Pad",
    "Patchify",
    "PerImage",
    "Pipeline",
    "PipelineError",
    "ReadAs",
    "Rectify",
    "Resize",
    "Rotate90",
    "SamepixError",
    "SeparableFilter",
    "Sobel",
    "Tensor",
    "Tile",
    "Warp",
    "accelerate",
    "available_devices",
    "check",
    "empty_cache",
    "export_onnx",
    "identify",
    "load",
    "read",
    "read_video",
    "set_limits",
    "set_threads",
    "usage",
]

# First, because a leftover `__pycache__` of an old module would import as an empty package.
sys.meta_path.insert(0, MovedModules())

# Names whose modules load on first use.
_LAZY = {
    "accelerate": "samepix.dropin",
    "check": "samepix.parity.checking",
    "export_onnx": "samepix.export",
    "identify": "samepix.parity.identification",
    "Model": "samepix.models",
    "read": "samepix.io.files",
    "read_video": "samepix.io.video",
    "usage": "samepix.dropin",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'samepix' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
