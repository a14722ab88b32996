"""Writes a pickle of each kind of object to tests/released, beside what the object could do.

Run it once for each new pickle format. It needs transformers, and never replaces a folder.
"""

import hashlib
import io
import json
import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import PIL.Image

import samepix as sp

PINS = runpy.run_path(str(Path(__file__).with_name("pins.py")))
FOLDER, IMAGES = PINS["FOLDER"], PINS["IMAGES"][:2]
BOXES = [[[3, 4, 50, 40], [0, 0, 8, 8], [9, 2, 25, 18]], [[1, 2, 20, 15]]]
QUADS = [[[[4, 3], [40, 6], [38, 20], [2, 16]]], [[[2, 1], [8, 1], [8, 17], [2, 17]]]]
POINTS = [[0, 0], [1.5, 2], [7, 3.25]]
LINEAR = {"filter": "bilinear", "like": "pillow"}


def _rotated_png():
    exif = PIL.Image.Exif()
    exif[PIL.Image.ExifTags.Base.Orientation] = 6
    file = io.BytesIO()
    PIL.Image.fromarray(PINS["_noise"](19, 23, 3)).save(file, "PNG", exif=exif)
    return file.getvalue()


def _pipelines():
    for path in sorted(FOLDER.glob("format-*/*.json")):
        yield f"pipeline-{path.parent.name}-{path.stem}", sp.load(path)
    yield "pipeline-rectify", sp.load(FOLDER / "format-1-rectify.json")
    yield "pipeline-imagenet", sp.load("imagenet")
    yield "op", sp.Normalize(0.5, 0.25)


def _images():
    yield "image-rotated", sp.read(_rotated_png())
    deep = io.BytesIO()
    PIL.Image.fromarray(PINS["_noise"](5, 7).astype(np.uint16) << 4).save(deep, "PNG")
    yield "image-deep", sp.read(deep, bits=12)
    yield "image-yuv", sp.Image(PINS["_noise"](12, 8), "nv12", matrix="bt709")
    yield "image-clip", sp.Image(PINS["_noise"](2, 3, 5, 4), "bgr", axes="FCHW")


def _every_resize():
    """Each tap rule, for bytes and for floats."""
    ops = [sp.Convert("rgba")]
    for dtype in "uint8", "float32":
        ops.append(sp.Cast(dtype))
        for like, resizer in PINS["RESIZERS"].items():
            for filter in () if resizer.bytes_only and dtype != "uint8" else resizer.filters:
                for antialias in resizer.antialias[: 1 if filter == "lanczos" else None]:
                    size = (12, 10) if len(ops) % 2 else (7, 9)
                    ops.append(sp.Resize(size, filter=filter, like=like, antialias=antialias))
    return sp.Pipeline(*ops)


def _batches():
    letterbox = sp.Pipeline(sp.Convert("rgb"), sp.Letterbox(16), sp.Normalize(), sp.Layout("CHW"))
    resize = sp.Pipeline(sp.Convert("gray"), sp.Resize(8, **LINEAR), sp.Flip("horizontal"))
    tile = sp.Tile(16, rule="internvl", max_patches=6, **LINEAR)
    patches = sp.Pipeline(sp.Resize((8, 16), **LINEAR), sp.Patchify(2, merge=2, frames=2))
    yield "plain", letterbox([*IMAGES, _rotated_png()])
    yield "arrays", resize(IMAGES)
    yield "ragged", sp.Pipeline(sp.Resize(shorter=8, **LINEAR), sp.Cast("float16"))(IMAGES)
    yield "padded", sp.Pipeline(sp.Resize(shorter=8, **LINEAR), sp.Pad(to_largest=True))(IMAGES)
    yield "resized", _every_resize()(IMAGES[1])
    yield "filtered", sp.load(FOLDER / "format-1" / "filters.json")(IMAGES)
    yield "boxes", resize([IMAGES[0], _rotated_png()], regions=[BOXES[0], [[1, 2, 15, 20]]])
    yield "letterboxed-boxes", letterbox(IMAGES, regions=BOXES)
    yield "no-boxes", resize(IMAGES[0], regions=[])
    yield "quads", sp.load(FOLDER / "format-1-rectify.json")(IMAGES, regions=QUADS)
    yield "tiles", sp.Pipeline(tile, sp.Layout("CHW"))(IMAGES)
    yield "patches", patches(np.stack([PINS["_noise"](9, 20, 3)] * 2))
    yield "stream", next(letterbox.batches([IMAGES[0], b"broken", IMAGES[1]], 2, on_error="skip"))


def _models():
    import onnx.parser

    graph = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 18]> '
        "model (float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y) { y = Neg(x) }"
    )
    pipe = sp.Pipeline(sp.Letterbox(8), sp.Normalize(), sp.Layout("CHW"))
    model = sp.Model(graph, preprocess=pipe, options={"intra_op_num_threads": 1})
    yield "model", model
    yield "outputs", model(IMAGES)


def objects():
    """The name of each object that is pinned, and the object. None needs transformers."""
    yield from _pipelines()
    yield from _images()
    for name, batch in _batches():
        yield f"batch-{name}", batch
        if name in ("plain", "boxes", "quads", "tiles", "patches"):
            yield f"tensor-{name}", batch[-1]
    yield from _models()


def _processor():
    import transformers

    sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 24, "width": 24}}
    return sp.accelerate(transformers.CLIPImageProcessor(**sizes), dtype="float16")


def _transform():
    from torchvision import transforms

    steps = [transforms.ToPILImage(), transforms.Resize(24), transforms.ToTensor()]
    return sp.accelerate(transforms.Compose(steps), dtype="float16")


def _digest(array):
    array = np.asarray(array)
    return f"{array.shape} {array.dtype} {hashlib.sha256(array.tobytes()).hexdigest()[:16]}"


def _row_facts(row):
    return [_digest(row), _digest(row.mask()), row.to_source(POINTS).round(6).tolist()]


def facts(value):
    """What a user can get out of an object, as plain data."""
    if isinstance(value, sp.Normalize):
        return facts(sp.Pipeline(value))
    if isinstance(value, sp.Pipeline):
        quads = QUADS if any(isinstance(op, sp.Rectify) for op in value.ops) else None
        return [value.orient, [_digest(row) for row in value(IMAGES, regions=quads)]]
    if isinstance(value, sp.Image):
        described = [value.height, value.width, value.format, value.matrix, value.range, value.time]
        return [described, _digest(sp.Pipeline(sp.Convert("rgb"))(value))]
    if isinstance(value, sp.Tensor):
        return [_row_facts(value), _digest(sp.Pipeline()(value))]
    if isinstance(value, sp.Batch):
        rows = hashlib.sha256(repr([_row_facts(row) for row in value]).encode()).hexdigest()[:16]
        errors = {
            str(index): str(error)[:8] for index, error in vars(value).get("errors", {}).items()
        }
        return [repr(value), rows, value.source_index.tolist(), value.grid.tolist(), errors]
    if isinstance(value, sp.Model):
        return facts(value(IMAGES))
    if hasattr(value, "original"):
        return _digest(value(PINS["_noise"](40, 50, 3)))
    if hasattr(value, "inputs"):
        return [_digest(value["y"]), facts(value.inputs["x"])]
    return _digest(value(PINS["_noise"](40, 50, 3), return_tensors="np")["pixel_values"])


def main(version):
    folder = FOLDER / f"pickles-{version}"
    folder.mkdir()
    recorded = {}
    for name, value in [*objects(), ("processor", _processor()), ("transform", _transform())]:
        recorded[name] = facts(value)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in recorded.items()]
    (folder / "facts.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(int(sys.argv[1]))
