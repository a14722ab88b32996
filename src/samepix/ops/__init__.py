"""What to compute: the ops that users write, and the steps that they are lowered to."""

from samepix.ops.base import Op as Op
from samepix.ops.crop_pad import CenterCrop as CenterCrop
from samepix.ops.crop_pad import Crop as Crop
from samepix.ops.crop_pad import Flip as Flip
from samepix.ops.crop_pad import Pad as Pad
from samepix.ops.crop_pad import Rotate90 as Rotate90
from samepix.ops.filters import GaussianBlur as GaussianBlur
from samepix.ops.filters import Laplacian as Laplacian
from samepix.ops.filters import SeparableFilter as SeparableFilter
from samepix.ops.filters import Sobel as Sobel
from samepix.ops.per_image import PerImage as PerImage
from samepix.ops.pointwise import Cast as Cast
from samepix.ops.pointwise import Convert as Convert
from samepix.ops.pointwise import Layout as Layout
from samepix.ops.pointwise import Normalize as Normalize
from samepix.ops.read_as import ReadAs as ReadAs
from samepix.ops.regions import CropBoxes as CropBoxes
from samepix.ops.resize import Letterbox as Letterbox
from samepix.ops.resize import Resize as Resize
from samepix.ops.resize import WithSizeRule as WithSizeRule
from samepix.ops.tiling import Patchify as Patchify
from samepix.ops.tiling import Tile as Tile
from samepix.ops.warp import Rectify as Rectify
from samepix.ops.warp import Warp as Warp
