"""``samepix identify``."""

from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

import samepix
from samepix.cli import options
from samepix.cli.options import argument, option, output_option
from samepix.cli.outputs.overwrite_guard import check_outputs
from samepix.cli.terminal import UsageError, as_usage_errors, emit, emit_json, log
from samepix.core.dtypes import Array
from samepix.errors import InputError, shown
from samepix.runtime.atomic_write import replacing

if TYPE_CHECKING:
    from samepix.parity.identification import Identification


def identify(
    image: Annotated[str, argument("IMAGE", "An image file.")],
    tensor: Annotated[str, argument("TENSOR", "The unknown code's result for it, as a .npy file.")],
    output: Annotated[
        str | None,
        output_option(
            "FILE",
            "Save the pipeline: as Python if the name ends in .py, and otherwise as the JSON that "
            "the other commands and samepix.load read.",
        ),
    ] = None,
    test_image: Annotated[
        str | None, option("FILE", "If several pipelines match, write a PNG that tells them apart.")
    ] = None,
    limit: options.LimitChanges = None,
    as_json: options.AsJson = False,
) -> None:
    """Recover the preprocessing that turned an image into a tensor, and print it as Python.

    Example: samepix identify cat.jpg tensor.npy -o pipeline.json

    Exit status 0 means that every byte was reproduced.
    """
    from samepix.cli.outputs import kinds

    with as_usage_errors():
        options.apply_limits(limit)
        if "-" in (output, test_image):
            raise UsageError("-o and --test-image each need a file name, not '-'")
        saved = kinds.PIPELINE_SCRIPT if _is_script(output) else kinds.PIPELINE
        check_outputs([(output, saved), (test_image, kinds.PICTURE)], [image, tensor])
    found = samepix.identify(image, _read_tensor(tensor))
    if as_json:
        emit_json(_as_data(found))
    else:
        emit(str(found))
    _save(found, output, test_image)
    raise typer.Exit(0 if found.exact else 1)


def _is_script(output: str | None) -> bool:
    return output is not None and output.lower().endswith(".py")


def _read_tensor(path: str) -> Array:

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
    from samepix.parity.solving.source_code import pipeline_code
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
    import PIL.Image

    from samepix.cli.outputs.kinds import picture_metadata

    if output is not None and found.pipeline is not None:
        if _is_script(output):
            with replacing(output) as file:
                file.write(f"{found}\n".encode())
        else:
            found.pipeline.save(output)
        log(f"wrote {output}")
    if found.test_image is None:
        if test_image is not None:
            log(f"there are no alternatives to tell apart, so {test_image} was not written")
    elif test_image is None:
        log("add --test-image test.png to write the test image")
    else:
        with replacing(test_image) as file:
            PIL.Image.fromarray(found.test_image).save(file, "PNG", **picture_metadata("PNG"))
        log(f"wrote {test_image}; run the same code on it, and identify that tensor")
