"""``samepix ocr``."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from samepix.cli import options
from samepix.cli.overwriting import ModelFolder, Source, check_outputs
from samepix.cli.terminal import WrongCall, blaming_the_call
from samepix.errors import brief
from samepix.runtime.threads import set_threads


def _option(metavar: str, help: str, default: str | bool = False) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=default)


def ocr(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUTS", help="Image files, PDFs and folders.", show_default=False),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the text or JSON here. It is replaced whole or not at all.",
            show_default=False,
        ),
    ] = None,
    draw: Annotated[
        str | None,
        _option("FILE", "Also write the page with its boxes drawn; several pages need a .tif."),
    ] = None,
    models: Annotated[
        str | None,
        _option("FOLDER", "Has *det*.onnx, *rec*.onnx and maybe *cls*.onnx.", "rapidocr's"),
    ] = None,
    dictionary: Annotated[
        str | None, _option("FILE", "The recogniser's characters, one a line.", "in the model")
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="Where to compute; 'samepix devices' lists them.")
    ] = "cpu",
    threads: Annotated[int | None, _option("N", "Threads to use.", "all usable cores")] = None,
    max_side: Annotated[int | None, _option("N", "Shrink a longer page to this.", "2000")] = None,
    min_side: Annotated[int | None, _option("N", "Enlarge a shorter page to this.", "30")] = None,
    detector_side: Annotated[
        int | None, _option("N", "A side of the detector's input.", "736")
    ] = None,
    detector_limit: Annotated[
        str | None,
        _option("min|max", "Whether that is the least shorter side or the most longer.", "min"),
    ] = None,
    mean: Annotated[str | None, _option("B,G,R", "The detector's mean.", "0.5")] = None,
    std: Annotated[str | None, _option("B,G,R", "The detector's std.", "0.5")] = None,
    threshold: Annotated[
        float | None, _option("P", "The probability above which a pixel is text.", "0.3")
    ] = None,
    box_threshold: Annotated[
        float | None, _option("P", "The least mean probability in a box.", "0.5")
    ] = None,
    grow: Annotated[
        float | None, _option("X", "Grow a box by this times area over perimeter.", "1.6")
    ] = None,
    turn_threshold: Annotated[
        float | None, _option("P", "Above this, try a line turned over.", "0.9")
    ] = None,
    min_score: Annotated[float | None, _option("P", "Leave out less sure lines.", "0.5")] = None,
    bits: options.Bits = None,
    limit: options.LimitChanges = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Give each line's text, score and quad, as JSON.")
    ] = False,
) -> None:
    """Read the text in images and PDFs, with PP-OCR's models.

    Example: samepix ocr scan.tif --json

    Every page of a PDF or a TIFF is read. Each line of a page is one line of output, and a line
    with a form feed parts the pages. A broken input is named and skipped, and the exit status is
    then 1.
    """
    from samepix.cli import contents, scans, sources, transcript
    from samepix.cli.drawing import Drawing
    from samepix.cli.inputs import Failures
    from samepix.cli.listing import listed

    with blaming_the_call():
        options.apply_limits(limit)
        set_threads(threads)
        settings: dict[str, Any] = {
            "dictionary": dictionary,
            "max_side": max_side,
            "min_side": min_side,
            "detector_side": detector_side,
            "detector_limit": detector_limit,
            "mean": _channels("--mean", mean),
            "std": _channels("--std", std),
            "threshold": threshold,
            "box_threshold": box_threshold,
            "grow": grow,
            "turn_threshold": turn_threshold,
            "min_score": min_score,
        }
        from samepix.ocr import Reader

        given = {name: value for name, value in settings.items() if value is not None}
        reader = Reader(models, device=device, **given)
    entries = list(listed(inputs))
    read = chain(_model_sources(models, dictionary), sources.of_lists(inputs))
    outputs = [(output, contents.TRANSCRIPT), (draw, contents.PICTURE)]
    check_outputs(outputs, chain(read, (entry.path for entry in entries)))
    failures = Failures()
    documents = list(scans.documents(entries, failures))
    with ExitStack() as stack:
        drawing = None
        if draw is not None:
            pages = sum(document.pages for document in documents)
            drawing = stack.enter_context(closing(Drawing(draw, pages)))
        write = stack.enter_context(transcript.opened(output))
        readings = transcript.readings(reader, scans.pages(documents), drawing, failures, bits)
        readings = failures.unless_all(readings)
        if as_json:
            pieces = transcript.as_json(readings, failures)
        else:
            pieces = transcript.as_text(readings, any(document.is_pdf for document in documents))
        for piece in pieces:
            write(piece)
        if drawing is not None:
            drawing.save()
    if failures:
        raise typer.Exit(1)


def _model_sources(folder: str | None, dictionary: str | None) -> Iterator[Source]:
    from samepix.cli import sources
    from samepix.ocr import networks

    for file in networks.find(folder):
        yield from sources.of_model(file)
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
        raise WrongCall(f"{flag} takes one number, or three with commas between, not {brief(text)}")
    return values if len(values) == 3 else values[0]
