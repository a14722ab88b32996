"""What to compute: the ops that users write, and the steps that they are lowered to."""

from samepix.ops.base import Op
from samepix.ops.crop_pad import CenterCrop, Crop, Flip, Pad, Rotate90
from samepix.ops.filters import GaussianBlur, Laplacian, SeparableFilter, Sobel
from samepix.ops.per_image import PerImage
from samepix.ops.pointwise import Cast, Convert, Layout, Normalize
from samepix.ops.read_as import ReadAs
from samepix.ops.regions import CropBoxes
from samepix.ops.resize import Letterbox, Resize, WithSizeRule
from samepix.ops.tiling import Patchify, Tile
from samepix.ops.warp import Rectify, Warp
