"""Declares the arguments and options that several commands share."""

from dataclasses import fields
from typing import Annotated, Any

import typer

from samepix.cli.terminal import UsageError
from samepix.core.limits import Limits, set_limits
from samepix.errors import brief, one_of
from samepix.importers.presets import PRESETS
from samepix.io.depth import MAX_BITS, MIN_BITS

_LIMITS = [field.name for field in fields(Limits)]


def option(metavar: str, help: str, *flags: str, default: str | bool = False) -> Any:
    """Declare an option that takes a value. ``default`` is what ``--help`` shows as its default."""
    return typer.Option(*flags, metavar=metavar, help=help, show_default=default)


def output_option(metavar: str, help: str) -> Any:
    return option(metavar, help, "--output", "-o")


def argument(metavar: str, help: str, default: str | bool = False) -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=default)


PipelineName = Annotated[
    str,
    argument(
        "PIPELINE",
        f"A preset ({', '.join(PRESETS)}), a file that Pipeline.save wrote, a model's config file "
        "or folder, or hf:OWNER/NAME.",
    ),
]
Device = Annotated[
    str, option("NAME", "The device to run on; 'samepix devices' lists them.", default=True)
]
Threads = Annotated[int | None, option("N", "The number of threads.", default="all usable cores")]
Like = Annotated[
    str | None,
    option(
        "LIBRARY",
        "The library that resized the images in training, with or without a version: pillow, "
        "pillow-11.3, opencv, torchvision.",
    ),
]
Revision = Annotated[str | None, option("NAME", "The branch, tag or commit for hf:OWNER/NAME.")]
NoOrient = Annotated[
    bool,
    typer.Option(
        "--no-orient",
        help="Leave pixels as stored, as PIL.Image.open does. By default, photos and videos are "
        "rotated upright according to their orientation tags.",
    ),
]
Bits = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=MIN_BITS,
        max=MAX_BITS,
        help="The bit depth, such as 12, of 16-bit files that do not state it.",
        show_default=False,
    ),
]
LimitChanges = Annotated[
    list[str] | None,
    option("NAME=VALUE", f"Change a size limit: {', '.join(_LIMITS)}. May be repeated.", "--limit"),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON on standard output.")]


def apply_limits(changes: list[str] | None) -> None:
    for change in changes or ():
        name, _, value = change.partition("=")
        try:
            number = int(value)
        except ValueError:
            number = 0
        if name not in _LIMITS or number < 1:
            raise UsageError(
                f"--limit takes NAME=VALUE, where NAME is {one_of(_LIMITS)} and VALUE is a "
                f"positive integer, not {brief(change)}"
            )
        set_limits(**{name: number})
