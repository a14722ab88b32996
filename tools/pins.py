"""Writes tests/released: the public interface, and a checksum for each `like` and size rule.

A checksum that is already there is never rewritten.
"""

import hashlib
import importlib
import inspect
import itertools
import json
from pathlib import Path

import numpy as np
import typer

import samepix as sp
from samepix.arithmetic.normalization import NORMALIZATIONS
from samepix.arithmetic.resize.libraries import RESIZERS
from samepix.arithmetic.sizes.aspect import CENTER_CROPS
from samepix.arithmetic.sizes.rules import rules_with
from samepix.cli import _app
from samepix.core.spec import MATRICES, RANGES
from samepix.ops import WithSizeRule

FOLDER = Path(__file__).parents[1] / "tests" / "released"
MODULES = ("samepix", "samepix.testing", "samepix.ocr", "samepix.ray")
# Classes that only come back from calls, and are not imported by name.
RESULTS = (
    *("samepix.models.Outputs", "samepix.pipeline.batches.StreamBatch"),
    *("samepix.parity.report.Report", "samepix.parity.report.stage.Stage"),
    *("samepix.parity.diagnosis.Diagnosis", "samepix.parity.diagnosis.Cause"),
    "samepix.parity.identification.Identification",
    "samepix.io.video.reader.VideoReader",
)


def _signature(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return signature.replace(parameters=bare, return_annotation=signature.empty)


def _members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("samepix")]
    names = {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}
    for member in sorted(key for key in names if key == "__call__" or not key.startswith("_")):
        value = getattr(kind, member, None)
        is_method = inspect.isroutine(value) and callable(value)  # a `lazy` is not
        yield f"{name}.{member}{_signature(value) if is_method else ''}"


def python_interface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value) and issubclass(value, Exception):
                yield f"{path}: {', '.join(base.__name__ for base in value.__bases__)}"
                continue
            yield f"{path}{'' if value in (sp.Batch, sp.Tensor) else _signature(value)}"
            yield from _members(path, value) if inspect.isclass(value) else ()
    for module, _, name in (path.rpartition(".") for path in RESULTS):
        yield from _members(name, getattr(importlib.import_module(module), name))


def command_line():
    for name, command in typer.main.get_command(_app).commands.items():
        for each in command.params:
            flags = " ".join([*each.opts, *each.secondary_opts])
            yield f"samepix {name} {flags}" + ("" if each.required else f" = {each.default!r}")


def interface():
    return "".join(f"{line}\n" for line in (*python_interface(), *command_line()))


def _noise(*shape):
    """The same on every machine, and with every NumPy."""
    data = hashlib.shake_128(repr(shape).encode()).digest(int(np.prod(shape)))
    return np.frombuffer(data, np.uint8).reshape(shape)


IMAGES = [sp.Image(_noise(*size, 3), "rgb") for size in [(61, 97), (19, 23), (301, 3)]]
REGIONS = {
    sp.CropBoxes: [[-2.3, 4.5, 17.5, 11.2], [6.1, 0.4, 9.9, 70], [3, 3, 3.2, 3.1]],
    sp.Warp: [[[0.9, 0.2, -3.3], [-0.1, 1.1, 2.7]], [[0, -2, 21.5], [0.5, 0, 0]]],
}
# The size formulas that no saved pipeline uses, with their arguments.
FORMULAS = {
    "paddleocr-line": {"size": (24, 30)},
    "paddlex-line": {"size": (24, 30)},
    "siglip2": {"pixels": (0, 900), "multiple_of": 4},
    "pixtral": {"longer": 150, "multiple_of": 4},
    "tvp": {"longer": 150},
    "aria": {"shorter": 30, "longer": 47},
    "lfm2": {"pixels": (100, 900), "multiple_of": 4},
    "janus-truncated": {"shorter": 3, "longer": 47},
}
# The same for the rules of `WithSizeRule` and of `Tile`.
WITH_SIZE_RULE = {
    "donut": {"size": (150, 150)},
    "muse": {"patch_size": 4, "max_patches": 50},
    "nemotron": {"patch_size": 4, "patches": (20, 200), "merge_size": 2},
    "step3": {"longer": 150},
}
TILE = {
    **{rule: {} for rule in ("granite", "ovis2", "perception-lm", "llama4")},
    "molmo2": {"overlap": 4},
    "glm5": {"pixels": (1024, 4096)},
    "step3": {"thumbnail": 40, "longer": 110},
}


def _ops():
    for resizer in RESIZERS.values():
        choices = resizer.versions.values(), resizer.filters, resizer.antialias
        for like, filter, antialias in itertools.product(*choices):
            if antialias == resizer.antialias[0] or filter in ("bilinear", "bicubic"):
                op = sp.Resize((40, 31), filter=filter, like=like, antialias=antialias)
                yield f"resize {like} {filter}{' antialias' * antialias}", op
    for rounding in rules_with("rounding"):
        sizing = {"shorter": 45, "multiple_of": 4, "rounding": rounding}
        yield f"rounding {rounding}", sp.Resize(**sizing, filter="nearest", like="opencv")
    for rounding, sizing in FORMULAS.items():
        op = sp.Resize(**sizing, rounding=rounding, filter="nearest", like="opencv")
        yield f"rounding {rounding}", op
    for like in NORMALIZATIONS:
        yield f"normalize {like}", sp.Normalize((0.485, 0.456, 0.406), 0.229, like=like)
    for like in CENTER_CROPS:
        yield f"crop {like}", sp.CenterCrop((16, 30), like=like)
    for like in "opencv", "pillow", "torchvision", "torchvision-v1":
        yield f"gray {like}", sp.Convert("gray", like=like)
    for like in "dali", "opencv":
        yield f"laplacian {like}", sp.Laplacian(5, dtype="int16", like=like)
        yield f"blur {like}", sp.GaussianBlur(1.3, like=like)
    matrix = [[0.9, 0.2, -3.3], [-0.1, 1.1, 2.7]]
    for like, filter in itertools.product(
        ("opencv-4", "opencv"), ("nearest", "bilinear", "bicubic")
    ):
        yield (
            f"warp {like} {filter}",
            sp.Warp(matrix, 33, filter=filter, border="constant", like=like),
        )
    for rule in "internvl", "idefics3", "mllama", "gemma3", "cohere2", "cohere2-transposed":
        yield f"tile {rule}", sp.Tile(16, rule=rule, filter="bilinear", like="pillow")
    method = {"filter": "bilinear", "like": "pillow"}
    for rule, settings in WITH_SIZE_RULE.items():
        yield f"size rule {rule}", WithSizeRule(sp.Resize(1, **method), rule, settings)
    for rule, settings in TILE.items():
        yield f"tile {rule}", sp.Tile(16, rule=rule, **method, **settings)


def checksum(pipe, images, device):
    digest = hashlib.sha256()
    regions = [REGIONS[type(op)] for op in pipe.ops if op._regions]
    for row in pipe(images, device=device, regions=regions * len(images) or None):
        digest.update(repr((row.shape, str(row.dtype))).encode() + row.numpy().tobytes())
    return digest.hexdigest()[:16]


def cases():
    """Yield the name, pipeline and images of each checksum."""
    yield from ((name, sp.Pipeline(op), IMAGES) for name, op in _ops())
    yield from (
        (f"preset {name}", sp.load(name), IMAGES[:2]) for name in ("imagenet", "clip", "yolo")
    )
    for matrix, range in [(None, None), *itertools.product(MATRICES, RANGES)]:
        frame = sp.Image(_noise(48, 64), "nv12", matrix=matrix, range=range)
        yield f"yuv {matrix} {range}", sp.Pipeline(sp.Convert("rgb")), [frame]
        yield f"yuv ffmpeg {matrix} {range}", sp.Pipeline(sp.Convert("rgb", yuv="ffmpeg")), [frame]
    for variant, frames in ("", 3), ("-unpadded", 5), ("-mixed", 5):
        rounding = f"qwen3-vl-video{variant}"
        sizing = {"pixels": (64, 3000), "multiple_of": 4, "rounding": rounding}
        video = sp.Pipeline(sp.Resize(**sizing, filter="nearest", like="opencv"))
        yield f"rounding {rounding}", video, [sp.Image(_noise(frames, 31, 47, 3), axes="FHWC")]
    tiles = sp.Tile(32, rule="phi4", filter="bilinear", like="pillow", dynamic_hd=6)
    yield "tile phi4", sp.Pipeline(tiles), IMAGES[:2]  # it refuses the thin images
    for path in sorted(FOLDER.glob("format-*/*.json")):
        yield f"saved {path.parent.name} {path.stem}", sp.load(path), IMAGES[:2]
    for name in "boxes", "matrices":
        yield f"saved format-2 {name}", sp.load(FOLDER / f"format-2-{name}.json"), IMAGES[:2]


def main():
    (FOLDER / "interface.txt").write_text(interface())
    path = FOLDER / "checksums.json"
    found = {name: checksum(pipe, images, "reference") for name, pipe, images in cases()}
    path.write_text(json.dumps(found | json.loads(path.read_text()), indent=0) + "\n")


if __name__ == "__main__":
    main()
