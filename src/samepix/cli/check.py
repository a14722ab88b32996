"""``samepix check``."""

import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import chain, compress, islice, product
from operator import attrgetter
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

import samepix
from samepix.cli import options
from samepix.cli.inputs.argument_files import list_paths, model_paths, pipeline_paths
from samepix.cli.inputs.failures import Failures
from samepix.cli.options import argument, option, output_option
from samepix.cli.outputs.overwrite_guard import check_outputs
from samepix.cli.terminal import UsageError, as_usage_errors, emit, emit_json, log, printable
from samepix.devices import get_device
from samepix.errors import InputError, PipelineError, shown
from samepix.importers import load
from samepix.io.naming import blamed_on
from samepix.ops.interface import region_kinds
from samepix.pipeline import Pipeline
from samepix.runtime.atomic_write import replacing

if TYPE_CHECKING:
    from samepix.cli.inputs.items import Input
    from samepix.cli.inputs.listing import ListedFile
    from samepix.parity.report import Report

_MODEL_SUFFIXES = (".onnx", ".xml")


def check(
    pipeline: options.PipelineName,
    inputs: Annotated[list[str], argument("INPUTS", "Image files, folders and videos.")],
    against: Annotated[
        str | None,
        option(
            "WHAT",
            "The expected results: MODULE:FUNCTION or FILE.py:FUNCTION, which is called with each "
            "image's path; a .npy or .npz; another pipeline; or with --model, another model.",
            default="the reference device",
        ),
    ] = None,
    model: Annotated[
        str | None, option("FILE", "An ONNX or OpenVINO .xml model to check after the pipeline.")
    ] = None,
    device: Annotated[
        list[str] | None,
        option("NAME", "A device to run on. May be repeated.", default="all; with --model, cpu"),
    ] = None,
    engine: Annotated[
        str | None, option("NAME", "The model's engine: onnxruntime, openvino or samepix.")
    ] = None,
    precision: Annotated[
        str | None, option("TYPE", "The model's precision: float32, float16 or bfloat16.")
    ] = None,
    value: Annotated[
        list[str] | None,
        option("NAME", "Compare this value of the model instead of its outputs. May be repeated."),
    ] = None,
    atol: Annotated[
        float | None, option("X", "The absolute tolerance.", default="the contract's")
    ] = None,
    rtol: Annotated[float | None, option("X", "The relative tolerance.")] = None,
    outliers: Annotated[
        float, option("SHARE", "The fraction of values, below 1, that may exceed the tolerance.")
    ] = 0.0,
    first: Annotated[int | None, option("N", "Check only the first N images.")] = None,
    output: Annotated[
        str | None, output_option("FILE", "Also save the report, as .html or .json.")
    ] = None,
    like: options.Like = None,
    revision: options.Revision = None,
    no_orient: options.NoOrient = False,
    bits: options.Bits = None,
    limit: options.LimitChanges = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare a pipeline's or a model's results with the expected ones, and explain a mismatch.

    Example: samepix check imagenet photos/ --against train.py:preprocess -o report.html

    A broken input is reported and skipped. The exit status is 1 after that or a mismatch.
    """
    from samepix.cli.inputs.listing import list_files, warn_about_pages
    from samepix.cli.outputs import kinds

    # Keep whatever the user's function prints out of the report on standard output.
    with redirect_stdout(sys.stderr):
        with as_usage_errors():
            options.apply_limits(limit)
            pipe = load(pipeline, like=like, revision=revision, orient=not no_orient, bits=bits)
            _check_arguments(pipe, first, output, (atol or 0, rtol or 0, outliers))
            devices = [get_device(name).name for name in device] if device else None
            subject: Pipeline | samepix.Model = pipe
            if model is not None:
                subject = samepix.Model(
                    model,
                    preprocess=pipe,
                    device=devices[0] if devices else "cpu",
                    engine=engine,
                    precision=precision or "float32",
                    outputs=value or None,
                )
            elif engine or precision or value:
                raise UsageError("--engine, --precision and --value need --model")
            expected = None if against is None else _expected(against, pipe, model, value)
        entries = list(warn_about_pages(list_files(inputs)))
        read = chain(pipeline_paths(pipeline), model_paths(model), list_paths(inputs))
        read = chain(read, pipeline_paths(against) if against else (), (x.path for x in entries))
        check_outputs([(output, kinds.REPORT)], read)
        failures = Failures()
        cases, expected = _cases(pipe, subject, expected, entries, first, failures)
        tolerance: dict[str, Any] = {"atol": atol, "rtol": rtol, "outliers": outliers}
        report = samepix.check(subject, cases, devices=devices, against=expected, **tolerance)
    _print_report(report, failures, as_json, output)
    if failures or not report:
        raise typer.Exit(1)


def _cases(
    pipe: Pipeline,
    subject: Any,
    expected: Any,
    entries: "list[ListedFile]",
    first: int | None,
    failures: Failures,
) -> tuple[Iterator[Any], Any]:
    """Return the images that both sides accept, and ``expected`` without the skipped ones."""
    from samepix.cli.inputs.items import iter_inputs, single_image_loader
    from samepix.parity.checking.samples import Case, needs_whole_batch

    # A step that looks at the whole batch could reject an image only because it is alone.
    trials: list[Any] = [] if needs_whole_batch(pipe) else [subject]
    runs_alone = isinstance(expected, Pipeline) and not needs_whole_batch(expected)
    if runs_alone or (isinstance(expected, samepix.Model) and trials):
        trials.append(expected)
    loader = single_image_loader(pipe)
    is_valid = []

    def error_of(item: "Input") -> object:
        loaded = loader.load(item.source)
        try:
            for image, trial in product(loaded.images, trials):
                trial(image)
        except (InputError, PipelineError) as error:
            return error._replace(file=str(item), image=None)
        return loaded.error

    def valid_cases() -> Iterator[Case]:
        for item in iter_inputs(pipe, entries):
            error = item.error or error_of(item)
            is_valid.append(error is None)
            if error is None:
                yield Case(item.source, printable(str(item)))
            else:
                failures.add(item.path, error, frame=item.frame)

    cases = failures.require_any(islice(valid_cases(), first))
    if isinstance(expected, list) or (isinstance(expected, np.ndarray) and expected.ndim):
        cases = iter(list(cases))
        if failures and len(expected) == len(is_valid):
            expected = list(compress(expected, is_valid))
    return cases, expected


def _print_report(report: "Report", failures: Failures, as_json: bool, output: str | None) -> None:
    """Print and save the report, with the inputs that it does not cover."""
    from samepix.parity.report import as_data, saved_as

    data = as_data(report) | {"errors": failures}
    skipped = [f"Not checked: {printable(record['error'])}" for record in failures]
    report = replace(report, findings=[*report.findings, *skipped])
    if as_json:
        emit_json(data)
    else:
        emit("\n".join(map(printable, str(report).split("\n"))))
    if output is None:
        return
    if saved_as(output) == "json":
        with replacing(output) as file:
            file.write(f"{json.dumps(data, indent=2)}\n".encode())
    else:
        report.save(output)
    log(f"wrote {output}")


def _check_arguments(
    pipe: Pipeline, first: int | None, output: str | None, tolerance: tuple[float, float, float]
) -> None:
    from samepix.parity.report import saved_as
    from samepix.testing.evidence import checked_tolerance

    checked_tolerance(*tolerance)
    if any(region_kinds(op) for op in pipe.ops):
        raise UsageError("the pipeline has a step that needs regions", hint="check it from Python")
    if first is not None and first < 1:
        raise UsageError(f"--first takes 1 or more, not {first}")
    if output is not None:
        saved_as(output)
        if not os.path.isdir(folder := os.path.dirname(output) or "."):
            raise UsageError(f"there is no folder {shown(folder)} for the report")


def _expected(against: str, pipe: Pipeline, model: str | None, values: list[str] | None) -> Any:
    if against.lower().endswith((".npy", ".npz")):
        return _arrays(against)
    if against.lower().endswith(_MODEL_SUFFIXES):
        if model is None:
            raise UsageError(f"{against} is a model, so it needs a --model to be compared with")
        return samepix.Model(against, preprocess=pipe, outputs=values or None)
    module, colon, name = against.rpartition(":")
    if colon and module != "hf" and not os.path.exists(against):
        return _import_function(module, name)
    return load(against, orient=pipe.orient, bits=pipe.bits)


def _arrays(path: str) -> Any:
    """Load a .npy, or a .npz with an array for each image in the order of writing."""
    with blamed_on(path), open(path, "rb") as file:
        if file.read(2) not in (b"\x93N", b"PK"):
            raise InputError("not a file that numpy.save or numpy.savez wrote")
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return list(loaded.values())


def _import_function(where: str, name: str) -> Callable[..., Any]:
    try:
        module = _import_module(where)
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise UsageError(f"cannot import {where}: {type(error).__name__}: {error}") from error
    try:
        function: Callable[..., Any] = attrgetter(name)(module)
    except AttributeError:
        raise UsageError(f"{where} has no {name!r}") from None
    if not callable(function):
        raise UsageError(f"{where}:{name} is a {type(function).__name__}, not a function")
    return function


def _import_module(where: str) -> ModuleType:
    """Import a module, also from the working folder, or a file, which may import its siblings."""
    is_file = where.endswith(".py")
    sys.path.insert(0, os.path.abspath(os.path.dirname(where) if is_file else "."))
    if not is_file:
        return importlib.import_module(where)
    spec = importlib.util.spec_from_file_location("_samepix_against", where)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
