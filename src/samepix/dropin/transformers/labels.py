"""The labels that a processor transforms with its images: segmentation maps and COCO boxes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from samepix.core.geometry import Size
from samepix.dropin.transformers.call import ProcessorCall
from samepix.dropin.transformers.inputs import Inputs, read_images
from samepix.dropin.transformers.poses import BOXES
from samepix.errors import InputError, PipelineError
from samepix.importers.transformers.quirks import Quirk

MAPS, ANNOTATIONS, CLASS_IDS = "segmentation_maps", "annotations", "instance_id_to_semantic_id"
LABEL_KEYS = (MAPS, ANNOTATIONS, CLASS_IDS, BOXES)
_IGNORED = 255
_RAW_VALUES = dict.fromkeys(
    ("do_rescale", "do_normalize", "do_convert_rgb", "do_flip_channel_order"), False
)
_MASK_SIZES = {"size": "mask_size", "pad_size": "mask_pad_size"}


def read_labels(given: Mapping[str, Any], count: int, processor: Any) -> dict[str, Any]:
    """Return a call's labels with one item for each of its ``count`` images."""
    labels = dict(given)
    if MAPS in labels:
        labels[MAPS] = read_images(labels[MAPS], processor, ndim=2)
    if isinstance(labels.get(ANNOTATIONS), dict):
        labels[ANNOTATIONS] = [labels[ANNOTATIONS]]
    if isinstance(labels.get(CLASS_IDS), dict):
        labels[CLASS_IDS] = [labels[CLASS_IDS]] * count
    for key, value in labels.items():
        if len(value.items if isinstance(value, Inputs) else value) != count:
            raise InputError(f"{key} must have one item for each of the {count} image(s)")
    return labels


def label_outputs(call: ProcessorCall, labels: Mapping[str, Any]) -> dict[str, Any]:
    if BOXES in labels:
        raise PipelineError("boxes are not supported for this class")
    if ANNOTATIONS in labels:
        return {"labels": _detection_targets(call, labels[ANNOTATIONS])}
    if MAPS not in labels:
        return {}
    maps = [_as_bytes(each) for each in labels[MAPS].items]
    if "ignore_index" in call.settings:
        return _binary_masks(call, maps, labels.get(CLASS_IDS))
    if call.settings.get("do_reduce_labels"):
        # The background wraps around to the ignored id, which itself stays.
        maps = [each - (each != _IGNORED) for each in maps]
    rows = _resized(call, maps).rows()
    return {"labels": [row[0] for row in rows] if isinstance(rows, list) else rows[:, 0]}


def _as_bytes(segmentation_map: Any) -> Any:
    ids = np.asarray(segmentation_map)
    if ids.ndim != 2 or ids.dtype.kind not in "iu":
        raise InputError(f"a segmentation map has 2 axes of integers, not {ids.shape} {ids.dtype}")
    if ids.dtype != np.uint8 and not 0 <= ids.min() <= ids.max() <= _IGNORED:
        raise InputError("a segmentation map has ids outside 0 to 255")
    return ids.astype(np.uint8, copy=False)


def _resized(call: ProcessorCall, maps: list[Any]) -> ProcessorCall:
    changes: dict[str, Any] = dict(_RAW_VALUES)
    if Quirk.LABELS_SHARE_FILTER not in call.quirks:
        changes["resample"] = 0
    changes |= {key: call.settings[own] for key, own in _MASK_SIZES.items() if own in call.settings}
    return call.on_host(changes, maps)


def _binary_masks(call: ProcessorCall, maps: list[Any], class_ids: Any) -> dict[str, Any]:
    """Return MaskFormer's targets: a mask and a class for each id that a map has."""
    ignored, shift = call.settings["ignore_index"], int(bool(call.settings.get("do_reduce_labels")))
    if shift and ignored is None:
        raise PipelineError("do_reduce_labels needs ignore_index")
    resized = _resized(call, maps)
    outputs: dict[str, Any] = {"mask_labels": [], "class_labels": []}
    for index, (row, size) in enumerate(zip(resized.rows(), resized.unpadded_sizes, strict=True)):
        ids = row[0, : size[0], : size[1]]
        present = np.flatnonzero(np.bincount(ids.ravel())).tolist()
        kept = [each for each in present if each >= shift and each - shift != ignored]
        masks = np.full((len(kept), *row.shape[1:]), ignored or 0, np.float32)
        masks[:, : size[0], : size[1]] = ids == np.array(kept, np.uint8)[:, None, None]
        classes = kept if class_ids is None else [class_ids[index][each] for each in kept]
        outputs["mask_labels"].append(masks)
        outputs["class_labels"].append(np.array(classes, np.int64) - shift)
    return outputs


def _detection_targets(call: ProcessorCall, annotations: list[Any]) -> list[dict[str, Any]]:
    if call.settings.get("format") != "coco_detection":
        raise PipelineError("only annotations in the format coco_detection are supported")
    if call.settings.get("return_segmentation_masks"):
        raise PipelineError("return_segmentation_masks is not supported")
    sizes = zip(call.source_sizes, call.unpadded_sizes, call.plans, strict=True)
    return [
        _detection_target(call, annotation, source, resized, plan.result.size)
        for annotation, (source, resized, plan) in zip(annotations, sizes, strict=True)
    ]


def _detection_target(
    call: ProcessorCall, annotation: Any, source: Size, resized: Size, padded: Size
) -> dict[str, Any]:
    objects = [each for each in annotation["annotations"] if each.get("iscrowd", 0) == 0]
    if any("keypoints" in each for each in objects):
        raise PipelineError("annotations with keypoints are not supported")

    def column(key: str, dtype: str) -> Any:
        return np.array([each[key] for each in objects], dtype)

    # Each box is two points, whose last axis is x and y.
    boxes = column("bbox", "float32").reshape(-1, 2, 2)
    boxes[:, 1] += boxes[:, 0]
    boxes = boxes.clip(0, np.array(source[::-1], np.float32))
    has_area = (boxes[:, 1] > boxes[:, 0]).all(axis=1)
    scale = np.divide(resized, source)[::-1]
    boxes = boxes[has_area] * scale.astype(np.float32)
    if call.settings.get("do_convert_annotations"):
        boxes = np.stack([boxes.sum(axis=1) / 2, boxes[:, 1] - boxes[:, 0]], axis=1)
        boxes /= np.array(resized[::-1], np.float32)
        share = np.divide(resized, padded)[::-1]
        boxes *= share if call.on_pillow else share.astype(np.float32)
    return {
        "size": padded,
        "image_id": [annotation["image_id"]],
        "class_labels": column("category_id", "int64")[has_area],
        "boxes": boxes.reshape(-1, 4),
        "area": column("area", "float32")[has_area] * np.float32(scale.prod()),
        "iscrowd": np.zeros(len(boxes), np.int64),
        "orig_size": source,
    }
