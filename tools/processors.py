"""Compare every image processor of the installed transformers with its accelerated version.

Each class is reported as exact, refused or wrong, and the status is 1 if any is wrong. With
--write, their entries in the table in docs/importers.md are rewritten.
"""

import argparse
import copy
import importlib
import random
import re
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import PIL.Image
import transformers
from transformers.image_processing_utils import BaseImageProcessor

import samepix as sp
from samepix.dropin.transformers.probes import difference
from samepix.importers.transformers.live import class_of, plain

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.noise import noise

PAGE = Path(__file__).parents[1] / "docs" / "importers.md"
TABLE = re.compile(
    r"(?<=<!-- Written by `python tools/processors.py --write`. -->\n\n).*?(?=\n\n<!-- End)", re.S
)
LABELS = {
    "exact": "Exact",
    "inexact": "Within the bound that `repr` states, since they resize floats",
    "refused": "Refused, on at least one backend",
    "wrong": "Wrong",
}
SWITCH = (False, True)
# What a random call may set, if the class has the keyword.
CHOICES = {
    **dict.fromkeys(
        (
            *("do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_pad"),
            *("do_convert_rgb", "do_image_splitting", "do_pan_and_scan", "do_flip_channel_order"),
            *("keep_aspect_ratio", "rescale_offset", "include_top", "crop_to_patches"),
            "return_row_col_info",
        ),
        SWITCH,
    ),
    "resample": (0, 1, 2, 3),
    "rescale_factor": (0.0078, 1 / 127.5),
    "image_mean": ([0.2, 0.9, 0.45], 0.4),
    "image_std": ([0.3, 0.1, 0.77], 0.6),
    "pad_size": ({"height": 190, "width": 201},),
    "size_divisor": (1, 5, 16),
    "ensure_multiple_of": (1, 14),
    "crop_pct": (0.8, 1.1),
    "min_size": (3, 30),
    "patch_size": (4, 7, 16),
    "merge_size": (1, 2, 3),
    "temporal_patch_size": (1, 2, 3),
    "patch_expand_factor": (1, 2),
    "spatial_factor": (5, 8),
    "pooling_kernel_size": (1, 2),
    "min_pixels": (900, 5000),
    "max_pixels": (3000, 20000),
    "min_patches": (1, 3),
    "max_patches": (4, 6, 13),
    "max_num_patches": (9, 100),
    "max_image_tiles": (1, 3, 6),
    "pan_and_scan_max_num_crops": (2, 5),
    "pan_and_scan_min_ratio_to_activate": (1.2, 2.0),
}
# Every random call has one of each of these, so that it is small.
BOXES = ({"height": 32, "width": 32}, {"height": 45, "width": 38}, {"height": 24, "width": 24})
SIZES = {
    ("height", "width"): BOXES,
    ("shortest_edge",): ({"shortest_edge": 32}, {"shortest_edge": 51}),
    ("longest_edge",): ({"longest_edge": 96}, {"longest_edge": 61}),
    ("longest_edge", "shortest_edge"): (
        {"shortest_edge": 48, "longest_edge": 80},
        {"shortest_edge": 57, "longest_edge": 61},
    ),
    ("max_height", "max_width"): (
        {"max_height": 49, "max_width": 75},
        {"max_height": 6, "max_width": 6},
    ),
    ("max_pixels", "min_pixels"): ({"min_pixels": 1000, "max_pixels": 9000},),
}
AREAS = (
    {"shortest_edge": 3000, "longest_edge": 20000},
    {"shortest_edge": 9000, "longest_edge": 9001},
)
SMALL = {
    "max_image_size": ({"longest_edge": 32}, {"longest_edge": 25}),
    "image_grid_pinpoints": ([[96, 96], [96, 192], [288, 96]], [[32, 64], [64, 32], [64, 64]]),
    "pan_and_scan_min_crop_size": (8, 40),
    "pan_and_scan_max_num_crops": (4,),
    "pan_and_scan_min_ratio_to_activate": (1.2,),
    "max_soft_tokens": (70,),
    "resize_short": (40, None),
}


class Verdict(NamedTuple):
    word: str  # exact, inexact, refused or wrong
    note: str = ""
    compared: int = 0  # calls whose outputs were equal


def processor_classes(prefixes=""):
    """Return the classes of both backends, by their name without the backend's suffix."""
    found = {}
    root = Path(transformers.__file__).parent
    for path in sorted(root.glob("models/*/image_processing_*.py")):
        if not any(
            x.startswith(prefixes) for x in re.findall(r"(?m)^class (\w+)", path.read_text())
        ):
            continue
        module = importlib.import_module(f"transformers.models.{path.parent.name}.{path.stem}")
        for name, kind in vars(module).items():
            is_processor = isinstance(kind, type) and issubclass(kind, BaseImageProcessor)
            if is_processor and kind.__module__ == module.__name__:
                found.setdefault(re.sub("(Pil|Fast)$", "", name), []).append(kind)
    return found


def built(kind):
    """Return a processor with its defaults, except that it does not run Tesseract."""
    if kind.__name__.startswith("LayoutLM"):
        return kind(apply_ocr=False)
    return kind(pretrained_cfg={"crop_pct": 0.9}) if kind.__name__.startswith("Timm") else kind()


def drawn_image(draw):
    size = [draw.choice((draw.randint(2, 40), draw.randint(30, 180), 32, 96)) for _ in range(2)]
    container = draw.choice(("RGB",) * 6 + ("RGBA", "L", "P", "CMYK", "HWC", "CHW"))
    if container in ("HWC", "CHW"):
        pixels = noise(*(max(side, 5) for side in size), 3)
        return pixels if container == "HWC" else pixels.transpose(2, 0, 1)
    return PIL.Image.fromarray(noise(*size, 4)).convert(container)


def drawn_call(processor, draw):
    """Return random images and keywords: odd sizes, modes, nesting and non-default settings."""
    known = class_of(type(processor)).keywords
    keywords = {key: draw.choice(values) for key, values in SMALL.items() if key in known}
    keywords["crop_size"] = draw.choice(BOXES)
    for key in ("size", "crop_size"):
        own = dict(plain(getattr(processor, key, None)) or {})
        if key == "size" and "merge_size" in known and "shortest_edge" in own:
            keywords[key] = draw.choice(AREAS)
        elif own:
            keys = tuple(sorted(own)) if draw.random() < 0.75 else draw.choice(list(SIZES))
            keywords[key] = draw.choice(SIZES[keys])
    if getattr(processor, "pad_size", None):
        keywords["pad_size"] = CHOICES["pad_size"][0]
    for key, values in CHOICES.items():
        if key in known and draw.random() < 0.25:
            keywords[key] = draw.choice(values)
    first, second, third = (drawn_image(draw) for _ in range(3))
    nestings = [first, [first], [first, first], [first, second], [[first, second], [third]]]
    images = draw.choice([*nestings, [[first], [], [third]]])
    keywords = {key: value for key, value in keywords.items() if key in known}
    return images, keywords | {"return_tensors": draw.choice((None, None, "pt", "np"))}


def drawn_boxes(images, draw):
    """Return VitPose's boxes for each image. Many reach outside it."""
    if isinstance(images, list):
        return [boxes for each in images for boxes in drawn_boxes(each, draw)]
    count, number = draw.randint(1, 3), draw.choice((draw.randint, draw.uniform))
    return [[[number(-9, 40), number(-9, 40), number(1, 90), number(1, 90)] for _ in range(count)]]


def default_calls(large, in_pairs=False):
    if in_pairs:
        colour, gray = PIL.Image.fromarray(noise(613, 230, 3)), PIL.Image.fromarray(noise(50, 70))
        yield [colour, gray.convert("RGB")], {"return_tensors": "pt"}
        return
    tall = PIL.Image.fromarray(noise(613, 230, 3))
    yield tall, {"return_tensors": "pt"}
    yield tall, {"do_pad": True, "image_mean": [0.2, 0.9, 0.45], "image_std": [0.3, 0.1, 0.77]}
    if large:
        wide = PIL.Image.fromarray(noise(1080, 1920, 3))
        yield wide, {"return_tensors": "pt"}
        yield [[tall, wide], [tall]], {}


def bound_of(processor):
    """Return the bound that an accelerated processor's repr states, or 0."""
    stated = re.search(r"pixels are within (\S+) of their range", repr(processor))
    return float(stated[1]) if stated else 0


def compared(ours, theirs, images, keywords):
    """Compare one call. If either side refuses it, no pixel is wrong and none is compared."""
    try:
        expected = theirs(images, **copy.deepcopy(keywords))
    except Exception:
        expected = None
    try:
        outputs = ours(images, **keywords)
    except sp.SamepixError as error:
        return Verdict("exact", "" if expected is None else str(error))
    if expected is None:
        return Verdict("exact")
    if found := difference(outputs, expected, bound=bound_of(ours)):
        return Verdict("wrong", f"{found}, for {images} with {keywords}")
    return Verdict("exact", compared=1)


def judged(kind, draws, large=True, seed=0, declined=None):
    """Return a class's verdict. ``declined`` counts the errors that only samepix raised."""
    try:
        theirs = built(kind)
        ours = sp.accelerate(theirs, strict=True)
    except (sp.SamepixError, ImportError, ValueError) as error:  # some have no defaults
        return Verdict("refused", str(error))
    draw, count = random.Random(f"{kind.__name__} {seed}"), 0
    calls = [
        *default_calls(large, class_of(kind).row.returns == "pairs"),
        *(drawn_call(theirs, draw) for _ in range(draws)),
    ]
    for images, keywords in calls:
        if class_of(kind).row.returns == "poses":
            keywords["boxes"] = drawn_boxes(images, draw)
        verdict = compared(ours, theirs, images, keywords)
        if verdict.word == "wrong":
            return verdict
        if verdict.note and declined is not None:
            declined[re.sub(r"\d+", "N", verdict.note)] += 1
        count += verdict.compared
    word = "inexact" if bound_of(ours) else "exact"
    return Verdict(word, compared=count) if count else Verdict("refused", "every call")


def table(words):
    """Return the manual's table, given each class's verdict."""
    version = ".".join(transformers.__version__.split(".")[:2])
    lines = [f"| In transformers {version} | Count | Classes |", "|---|--:|---|"]
    for wanted, label in LABELS.items():
        names = [name.removesuffix("ImageProcessor") for name in words if words[name] == wanted]
        listed = ", ".join(f"`{name}`" for name in sorted(names, key=str.lower))
        lines.append(f"| {label} | {len(names)} | {listed} |")
    return "\n".join(lines)


def listed_verdicts():
    """Return each class's verdict in the manual's table."""
    rows = TABLE.search(PAGE.read_text())[0].splitlines()[2:]
    return {
        f"{name}ImageProcessor": word
        for row in rows
        for word, label in LABELS.items()
        if label.startswith(row[2:7])
        for name in re.findall(r"`(\w+)`", row.split("|")[3])
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="prefixes of class names; by default all")
    parser.add_argument(
        "--draws", type=int, default=40, help="calls with random settings per class"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small", action="store_true", help="skip the large calls with defaults")
    parser.add_argument(
        "--declined", action="store_true", help="list calls that only samepix rejects"
    )
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    words, declined = {}, Counter()
    for name, kinds in processor_classes(tuple(options.names) or "").items():
        if name.startswith(tuple(options.names) or ""):
            for kind in kinds:
                verdict = judged(kind, options.draws, not options.small, options.seed, declined)
                note = verdict.note or f"{verdict.compared} calls"
                print(f"{verdict.word:8}{kind.__name__}: {note}", flush=True)
                words[name] = max(words.get(name, ""), verdict.word)  # the worst sorts last
    for message, count in declined.most_common() if options.declined else ():
        print(f"{count:5} {message}")
    print(", ".join(f"{count} {word}" for word, count in sorted(Counter(words.values()).items())))
    if options.write:
        words = listed_verdicts() | words if options.names else words
        PAGE.write_text(TABLE.sub(lambda _: table(words), PAGE.read_text()))
    return int("wrong" in words.values())


if __name__ == "__main__":
    sys.exit(main())
