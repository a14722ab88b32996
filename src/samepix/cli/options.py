"""Arguments that several commands share."""

from dataclasses import fields
from typing import Annotated

import typer

from samepix.cli.terminal import WrongCall
from samepix.core.limits import Limits, set_limits
from samepix.errors import brief, one_of
from samepix.importers.presets import PRESETS
from samepix.io.depth import MAX_BITS, MIN_BITS

_LIMITS = [field.name for field in fields(Limits)]

PipelineName = Annotated[
    str,
    typer.Argument(
        metavar="PIPELINE",
        help=f"A preset ({', '.join(PRESETS)}), a file that Pipeline.save wrote, a model's "
        "config file or folder, or hf:OWNER/NAME.",
        show_default=False,
    ),
]
Like = Annotated[
    str | None,
    typer.Option(
        metavar="LIBRARY",
        help="The library that resized in training, with or without a version: "
        "pillow, pillow-11.3, opencv, torchvision.",
        show_default=False,
    ),
]
Revision = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="With hf:OWNER/NAME, a branch, tag or commit.", show_default=False
    ),
]
NoOrient = Annotated[
    bool,
    typer.Option(
        "--no-orient",
        help="Leave pixels as stored, as PIL.Image.open does. Otherwise photos and videos are "
        "turned upright by their tags.",
    ),
]
Bits = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=MIN_BITS,
        max=MAX_BITS,
        help="How many low bits are in use in 16-bit files that do not state it, such as 12.",
        show_default=False,
    ),
]
LimitChanges = Annotated[
    list[str] | None,
    typer.Option(
        "--limit",
        metavar="NAME=VALUE",
        help=f"Change a size limit: {', '.join(_LIMITS)}. May be repeated.",
        show_default=False,
    ),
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
            raise WrongCall(
                f"--limit takes NAME=VALUE, where NAME is {one_of(_LIMITS)} and VALUE is a "
                f"positive integer, not {brief(change)}"
            )
        set_limits(**{name: number})
