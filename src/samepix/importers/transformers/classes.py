"""The tables of transformers' processor classes, each a family of steps and its defaults."""

from samepix.importers.transformers.canvas_classes import CANVAS, FLOAT
from samepix.importers.transformers.plain_classes import PLAIN
from samepix.importers.transformers.vlm_classes import VIDEO, VISION_LANGUAGE

_IMAGE = PLAIN | FLOAT | CANVAS | VISION_LANGUAGE
PROCESSORS = {f"{prefix}ImageProcessor": row for prefix, row in _IMAGE.items()}
VIDEO_PROCESSORS = {f"{prefix}VideoProcessor": row for prefix, row in VIDEO.items()}
MODEL_TYPES = {kind: name for name, row in PROCESSORS.items() for kind in row.model_types.split()}
