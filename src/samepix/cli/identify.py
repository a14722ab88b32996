"""``samepix identify``."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from samepix.cli import options
from samepix.cli.overwriting import check_outputs
from samepix.cli.terminal import WrongCall, blaming_the_call, emit, emit_json, say
from samepix.core.dtypes import Array
from samepix.errors import InputError, shown
from samepix.runtime.atomic_write import replacing

if TYPE_CHECKING:
    from samepix.parity.identification import Identification


def identify(
    image: Annotated[
        str, typer.Argument(metavar="IMAGE", help="An image file.", show_default=False)
    ],
    tensor: Annotated[
        str,
        typer.Argument(
            metavar="TENSOR",
            help="What the unknown code made of it, as numpy.save writes it.",
            show_default=False,
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save the pipeline: as Python if the name ends in .py, and otherwise as the JSON "
            "that the other commands and samepix.load read.",
            show_default=False,
        ),
    ] = None,
    test_image: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Where IMAGE cannot tell pipelines apart, write a PNG that can.",
            show_default=False,
        ),
    ] = None,
    limit: options.LimitChanges = None,
    as_json: options.AsJson = False,
) -> None:
    """Recover the preprocessing that turned an image into a tensor, and print it as Python.

    Example: samepix identify cat.jpg tensor.npy -o pipeline.json

    Exit status 0 means that every byte was reproduced.
    """
    from samepix.cli import contents
    from samepix.parity import identification

    with blaming_the_call():
        options.apply_limits(limit)
        if "-" in (output, test_image):
            raise WrongCall("give -o and --test-image each the name of its own file")
        saved = contents.PIPELINE_SCRIPT if _is_script(output) else contents.PIPELINE
        check_outputs([(output, saved), (test_image, contents.PICTURE)], [image, tensor])
    found = identification.identify(image, _read_tensor(tensor))
    if as_json:
        emit_json(_as_data(found))
    else:
        emit(str(found))
    _save(found, output, test_image)
    raise typer.Exit(0 if found.exact else 1)


def _is_script(output: str | None) -> bool:
    return output is not None and output.lower().endswith(".py")


def _read_tensor(path: str) -> Array:
    import numpy as np

    try:
        # Mapping checks the header's shape against the file's length before anything is allocated.
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise InputError(f"cannot read {shown(path)}: {error.strerror}") from error
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{shown(path)} is not one array in NumPy's .npy format ({error})",
            hint="write it with numpy.save(path, tensor)",
        ) from error


def _as_data(found: "Identification") -> dict[str, Any]:
    from samepix.parity.solving.spelling import pipeline_code
    from samepix.pipeline.saved import to_document

    pipeline = found.pipeline
    return {
        "exact": found.exact,
        "max_error": found.max_error,
        "pipeline": None if pipeline is None else to_document(pipeline),
        "python": None if pipeline is None else pipeline_code(pipeline),
        "alternatives": [to_document(other) for other in found.alternatives],
        "notes": found.notes,
    }


def _save(found: "Identification", output: str | None, test_image: str | None) -> None:
    import io

    import PIL.Image

    from samepix.cli.contents import picture_metadata

    if output is not None and found.pipeline is not None:
        if _is_script(output):
            _write(output, f"{found}\n".encode())
        else:
            found.pipeline.save(output)
        say(f"wrote {output}")
    if found.test_image is None:
        if test_image is not None:
            say(f"there are no alternatives to tell apart, so {test_image} was not written")
    elif test_image is None:
        say("--test-image test.png writes the test image")
    else:
        PIL.Image.fromarray(found.test_image).save(
            png := io.BytesIO(), "PNG", **picture_metadata("PNG")
        )
        _write(test_image, png.getvalue())
        say(f"wrote {test_image}; put it through the same code, and identify that tensor")


def _write(path: str, content: bytes) -> None:
    try:
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"cannot write {shown(path)}: {error.strerror}") from error
