"""The arguments of ``samepix ocr``."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import fields
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from samepix.cli import options
from samepix.cli.options import argument, option, output_option
from samepix.cli.outputs.overwrite_guard import ModelFolder, ReadPath, check_outputs
from samepix.cli.terminal import UsageError, as_usage_errors
from samepix.errors import brief
from samepix.runtime.threads import set_threads


def ocr(
    context: typer.Context,
    inputs: Annotated[list[str], argument("INPUTS", "Image files, PDFs and folders.")],
    output: Annotated[
        str | None, output_option("FILE", "Write the text or JSON here, replacing it atomically.")
    ] = None,
    draw: Annotated[
        str | None,
        option("FILE", "Also write the page with its boxes drawn; several pages need a .tif."),
    ] = None,
    models: Annotated[
        str | None,
        option("FOLDER", "Has *det*.onnx, *rec*.onnx and maybe *cls*.onnx.", default="rapidocr's"),
    ] = None,
    dictionary: Annotated[
        str | None,
        option("FILE", "The recogniser's characters, one per line.", default="in the model"),
    ] = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
    max_side: Annotated[
        int | None, option("N", "Shrink a page whose longer side exceeds this.", default="2000")
    ] = None,
    min_side: Annotated[
        int | None, option("N", "Enlarge a page whose shorter side is below this.", default="30")
    ] = None,
    detector_side: Annotated[
        int | None, option("N", "The limit on a side of the detector's input.", default="736")
    ] = None,
    detector_limit: Annotated[
        str | None,
        option(
            "min|max", "A minimum for the shorter side, or a maximum for the longer.", default="min"
        ),
    ] = None,
    mean: Annotated[str | None, option("B,G,R", "The detector's mean.", default="0.5")] = None,
    std: Annotated[str | None, option("B,G,R", "The detector's std.", default="0.5")] = None,
    threshold: Annotated[
        float | None, option("P", "The probability above which a pixel is text.", default="0.3")
    ] = None,
    box_threshold: Annotated[
        float | None, option("P", "The minimum mean probability in a box.", default="0.5")
    ] = None,
    grow: Annotated[
        float | None, option("X", "Expand a box by X * area / perimeter.", default="1.6")
    ] = None,
    turn_threshold: Annotated[
        float | None,
        option("P", "Also try a line rotated 180 degrees above this probability.", default="0.9"),
    ] = None,
    min_score: Annotated[
        float | None, option("P", "Leave out lines with a lower score.", default="0.5")
    ] = None,
    bits: options.Bits = None,
    limit: options.LimitChanges = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each line's text, score and quad, as JSON.")
    ] = False,
) -> None:
    """Read the text in images and PDFs, with PP-OCR's models.

    Example: samepix ocr scan.tif --json

    Every page of a PDF or a TIFF is read. Each line of a page is one line of output, and a line
    with a form feed separates the pages. A broken input is reported and skipped, and the exit
    status is 1.
    """
    from samepix.cli.inputs import argument_files
    from samepix.cli.inputs.failures import Failures
    from samepix.cli.inputs.listing import list_files
    from samepix.cli.ocr import pages, transcript
    from samepix.cli.ocr.drawing import Drawing
    from samepix.cli.outputs import kinds

    with as_usage_errors():
        options.apply_limits(limit)
        set_threads(threads)
        from samepix.ocr import Reader
        from samepix.ocr.settings import ReaderSettings

        # Each setting has a flag of the same name. One that is not given keeps `Reader`'s default.
        settings = {field.name: context.params[field.name] for field in fields(ReaderSettings)}
        settings |= {"mean": _channels("--mean", mean), "std": _channels("--std", std)}
        given = {name: value for name, value in settings.items() if value is not None}
        reader = Reader(models, device=device, dictionary=dictionary, **given)
    entries = list(list_files(inputs))
    read = chain(_model_paths(models, dictionary), argument_files.list_paths(inputs))
    outputs = [(output, kinds.TRANSCRIPT), (draw, kinds.PICTURE)]
    check_outputs(outputs, chain(read, (entry.path for entry in entries)))
    failures = Failures()
    documents = list(pages.open_documents(entries, failures))
    with ExitStack() as stack:
        drawing = None
        if draw is not None:
            count = sum(document.pages for document in documents)
            drawing = stack.enter_context(closing(Drawing(draw, count)))
        write = stack.enter_context(transcript.open_output(output))
        texts = transcript.read_pages(reader, pages.iter_pages(documents), drawing, failures, bits)
        texts = failures.require_any(texts)
        if as_json:
            pieces = transcript.as_json(texts, failures)
        else:
            pieces = transcript.as_text(texts, any(document.is_pdf for document in documents))
        for piece in pieces:
            write(piece)
        if drawing is not None:
            drawing.save()
    if failures:
        raise typer.Exit(1)


def _model_paths(folder: str | None, dictionary: str | None) -> Iterator[ReadPath]:
    from samepix.cli.inputs import argument_files
    from samepix.ocr import model_files

    for file in model_files.find(folder):
        yield from argument_files.model_paths(file)
    if folder is not None:
        yield ModelFolder(Path(folder))
    if dictionary is not None:
        yield dictionary


def _channels(flag: str, text: str | None) -> float | tuple[float, ...] | None:
    if text is None:
        return None
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        values = ()
    if len(values) not in (1, 3):
        raise UsageError(f"{flag} takes one number, or three as B,G,R, not {brief(text)}")
    return values if len(values) == 3 else values[0]
