"""``samepix check``."""

import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import chain, compress, islice
from operator import attrgetter
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from samepix.cli import options
from samepix.cli.overwriting import check_outputs
from samepix.cli.terminal import WrongCall, blaming_the_call, emit, emit_json, printable, say
from samepix.devices import get_device
from samepix.errors import InputError, shown
from samepix.importers import load
from samepix.io.naming import blamed_on
from samepix.pipeline import Pipeline
from samepix.runtime.atomic_write import replacing

if TYPE_CHECKING:
    from samepix.cli.inputs import Failures
    from samepix.cli.listing import ListedFile
    from samepix.parity.report import Report

_FAILED = 1
_MODELS = (".onnx", ".xml")


def _option(metavar: str, text: str, *names: str, default: str | bool = False) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=default)


def check(
    pipeline: options.PipelineName,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUTS", help="Image files, folders and videos.", show_default=False
        ),
    ],
    against: Annotated[
        str | None,
        _option(
            "WHAT",
            "What the results should be: MODULE:FUNCTION or FILE.py:FUNCTION, which is given each "
            "image's path; a .npy or .npz; another pipeline; or with --model, another model.",
            default="the reference device",
        ),
    ] = None,
    model: Annotated[
        str | None,
        _option("FILE", "An ONNX file, or an OpenVINO .xml, to check behind the pipeline."),
    ] = None,
    device: Annotated[
        list[str] | None,
        _option("NAME", "Where to run. May be repeated.", default="all here; with --model, cpu"),
    ] = None,
    engine: Annotated[
        str | None, _option("NAME", "The model's engine: onnxruntime, openvino or samepix.")
    ] = None,
    precision: Annotated[
        str | None, _option("TYPE", "The model's: float32, float16 or bfloat16.")
    ] = None,
    value: Annotated[
        list[str] | None,
        _option("NAME", "A value of the model to compare, not its outputs. May be repeated."),
    ] = None,
    atol: Annotated[
        float | None, _option("X", "The absolute tolerance.", default="the contract's")
    ] = None,
    rtol: Annotated[float | None, _option("X", "The relative tolerance.")] = None,
    outliers: Annotated[
        float, _option("SHARE", "The share of values, below 1, that may be any distance away.")
    ] = 0.0,
    first: Annotated[int | None, _option("N", "Check only the first N images.")] = None,
    output: Annotated[
        str | None, _option("FILE", "Also save the report, as .html or .json.", "--output", "-o")
    ] = None,
    like: options.Like = None,
    revision: options.Revision = None,
    no_orient: options.NoOrient = False,
    bits: options.Bits = None,
    limit: options.LimitChanges = None,
    as_json: options.AsJson = False,
) -> None:
    """Say whether a pipeline or a model gives what it should, and if not, where and why.

    Example: samepix check imagenet photos/ --against train.py:preprocess -o report.html

    A broken input is named and skipped. The exit status is 1 then, and on a mismatch.
    """
    from samepix.cli import contents, sources
    from samepix.cli.inputs import Failures
    from samepix.cli.listing import listed, noting_pages
    from samepix.parity import checking

    # Standard output is the report's, whatever the user's function prints.
    with redirect_stdout(sys.stderr):
        with blaming_the_call():
            options.apply_limits(limit)
            pipe = load(pipeline, like=like, revision=revision, orient=not no_orient, bits=bits)
            _check_arguments(pipe, first, output, (atol or 0, rtol or 0, outliers))
            devices = [get_device(name).name for name in device] if device else None
            subject = _subject(pipe, model, devices, engine, precision, value)
            other = None if against is None else _other_side(against, pipe, model, value)
        entries = list(noting_pages(listed(inputs)))
        read = chain(
            sources.of_pipeline(pipeline),
            sources.of_model(model),
            sources.of_pipeline(against) if against else (),
            sources.of_lists(inputs),
            (entry.path for entry in entries),
        )
        check_outputs([(output, contents.REPORT)], read)
        failures = Failures()
        cases, other = _cases(pipe, subject, other, entries, first, failures)
        tolerance: dict[str, Any] = {"atol": atol, "rtol": rtol, "outliers": outliers}
        report = checking.check(subject, cases, devices=devices, against=other, **tolerance)
    _publish(report, failures, as_json, output)
    if failures or not report:
        raise typer.Exit(_FAILED)


def _cases(
    pipe: Pipeline,
    subject: Any,
    other: Any,
    entries: "list[ListedFile]",
    first: int | None,
    failures: "Failures",
) -> tuple[Iterator[Any], Any]:
    """Return the images that both sides take, and the other side without the arrays of the rest."""
    from samepix.cli.inputs import screened
    from samepix.models import Model
    from samepix.parity.checking.samples import Case, needs_whole_batch

    # A step that looks at the whole batch could refuse an image only because it is alone.
    trials: list[Any] = [] if needs_whole_batch(pipe) else [subject]
    if (isinstance(other, Pipeline) and not needs_whole_batch(other)) or (
        isinstance(other, Model) and trials
    ):
        trials.append(other)
    are_sound = []

    def sound() -> Iterator[Case]:
        for item in screened(pipe, entries, trials):
            are_sound.append(item.error is None)
            if item.error is None:
                yield Case(item.source, printable(str(item)))
            else:
                failures.add(item.path, item.error, frame=item.frame)

    cases = failures.unless_all(islice(sound(), first))
    if isinstance(other, list) or (isinstance(other, np.ndarray) and other.ndim):
        cases = iter(list(cases))
        if failures and len(other) == len(are_sound):
            other = list(compress(other, are_sound))
    return cases, other


def _publish(report: "Report", failures: "Failures", as_json: bool, output: str | None) -> None:
    """Print and save the report, with the inputs that it does not cover."""
    from samepix.cli.target import writing
    from samepix.parity.report import as_data, saved_as

    data = as_data(report) | {"errors": failures.records}
    skipped = [f"Not checked: {printable(record['error'])}" for record in failures.records]
    report = replace(report, findings=[*report.findings, *skipped])
    if as_json:
        emit_json(data)
    else:
        emit("\n".join(map(printable, str(report).split("\n"))))
    if output is None:
        return
    if saved_as(output) == "json":
        with writing(output), replacing(output) as file:
            file.write(f"{json.dumps(data, indent=2)}\n".encode())
    else:
        report.save(output)
    say(f"wrote {output}")


def _check_arguments(
    pipe: Pipeline, first: int | None, output: str | None, tolerance: tuple[float, float, float]
) -> None:
    from samepix.parity.report import saved_as
    from samepix.testing.evidence import checked_tolerance

    checked_tolerance(*tolerance)
    if any(op._regions for op in pipe.ops):
        raise WrongCall("the pipeline has a step that needs regions", hint="check it from Python")
    if first is not None and first < 1:
        raise WrongCall(f"--first takes 1 or more, not {first}")
    if output is not None:
        saved_as(output)
        if not os.path.isdir(folder := os.path.dirname(output) or "."):
            raise WrongCall(f"there is no folder {shown(folder)} for the report")


def _subject(
    pipe: Pipeline,
    path: str | None,
    devices: list[str] | None,
    engine: str | None,
    precision: str | None,
    values: list[str] | None,
) -> Any:
    from samepix.models import Model

    if path is None:
        if engine or precision or values:
            raise WrongCall("--engine, --precision and --value are a model's, so they need --model")
        return pipe
    return Model(
        path,
        preprocess=pipe,
        device=devices[0] if devices else "cpu",
        engine=engine,
        precision=precision or "float32",
        outputs=values or None,
    )


def _other_side(against: str, pipe: Pipeline, model: str | None, values: list[str] | None) -> Any:
    if against.lower().endswith((".npy", ".npz")):
        return _arrays(against)
    if against.lower().endswith(_MODELS):
        if model is None:
            raise WrongCall(f"{against} is a model, so it needs a --model to be compared with")
        return _subject(pipe, against, None, None, None, values)
    place, colon, name = against.rpartition(":")
    if colon and place != "hf" and not os.path.exists(against):
        return _function(place, name)
    return load(against, orient=pipe.orient, bits=pipe.bits)


def _arrays(path: str) -> Any:
    """A .npz has an array for each image, in the order in which they were written."""
    with blamed_on(path), open(path, "rb") as file:
        if file.read(2) not in (b"\x93N", b"PK"):
            raise InputError("not a file that numpy.save or numpy.savez wrote")
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return list(loaded.values())


def _function(place: str, name: str) -> Callable[..., Any]:
    try:
        module = _imported(place)
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise WrongCall(f"cannot import {place}: {type(error).__name__}: {error}") from error
    try:
        function: Callable[..., Any] = attrgetter(name)(module)
    except AttributeError:
        raise WrongCall(f"{place} has no {name!r}") from None
    if not callable(function):
        raise WrongCall(f"{place}:{name} is a {type(function).__name__}, not a function")
    return function


def _imported(place: str) -> ModuleType:
    """A module is looked for in the working folder too, and a file may import those beside it."""
    is_file = place.endswith(".py")
    sys.path.insert(0, os.path.abspath(os.path.dirname(place) if is_file else "."))
    if not is_file:
        return importlib.import_module(place)
    spec = importlib.util.spec_from_file_location("_samepix_against", place)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
