"""The arguments and the final summary of ``samepix run``."""

import sys
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from samepix.cli import options
from samepix.cli.options import argument, option, output_option
from samepix.cli.terminal import STANDARD_OUTPUT, UsageError, as_usage_errors, log
from samepix.devices import get_device
from samepix.importers import load
from samepix.io.video.selection import checked_selection, checked_timeout, skips_damage
from samepix.runtime.threads import set_threads

if TYPE_CHECKING:
    from samepix.cli.run.destination import Destination
    from samepix.cli.run.recorder import State


def run(
    pipeline: options.PipelineName,
    inputs: Annotated[
        list[str],
        argument("INPUTS", "Image files, folders, videos, quoted globs, or @FILE for a list."),
    ],
    output: Annotated[
        str | None,
        output_option(
            "PATH",
            "A .npy or .safetensors file for one array, a .npz file with an array for each row "
            "(rows may then differ in size), or a folder for shards. It is replaced atomically, "
            "and comes with a manifest. By default a .npy goes to standard output, unless that is "
            "a terminal or --json is given.",
        ),
    ] = None,
    shard_format: Annotated[
        str | None, option("FORMAT", "npy, npz or safetensors.", default="npy")
    ] = None,
    shard_rows: Annotated[
        int | None, option("N", "The number of rows in a shard.", default="up to 1 GiB")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue this job if it was interrupted.")
    ] = False,
    model: Annotated[
        str | None,
        option("FILE", "Run this ONNX or OpenVINO .xml model, and write its outputs instead."),
    ] = None,
    start: Annotated[float | None, option("SECONDS", "Start each video at this time.")] = None,
    end: Annotated[float | None, option("SECONDS", "End each video before this time.")] = None,
    step: Annotated[int, option("N", "Take one in every N frames of each video.")] = 1,
    fps: Annotated[float | None, option("RATE", "Sample each video at this frame rate.")] = None,
    indices: Annotated[
        str | None, option("I,J,...", "Take these frames of each video. -1 is the last.")
    ] = None,
    on_error: Annotated[
        str,
        option(
            "raise|skip",
            "Whether damage ends a video, or reading resumes at the next key frame. It is reported "
            "in either case.",
            default=True,
        ),
    ] = "raise",
    timeout: Annotated[
        float, option("SECONDS", "How long to wait for the server of a video's URL.", default=True)
    ] = 30,
    device: options.Device = "cpu",
    like: options.Like = None,
    revision: options.Revision = None,
    threads: options.Threads = None,
    no_orient: options.NoOrient = False,
    bits: options.Bits = None,
    limit: options.LimitChanges = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print which row came from which input, as JSON.")
    ] = False,
) -> None:
    """Turn images, folders and videos into a model's input, or with --model its outputs.

    Example: samepix run imagenet photos/ -o batch.npy

    Each image, and each frame of a video, becomes one row, in the order given. A folder is searched
    recursively for images, sorted by name; videos, hidden files and other files in it are skipped
    with a note. An image that cannot be read is reported and skipped, and the exit status is 1.
    """
    from samepix.cli.inputs.argument_files import list_paths, model_paths, pipeline_paths
    from samepix.cli.run.destination import Destination
    from samepix.cli.run.job import RunJob
    from samepix.pipeline.loading import unstreamable_step

    with as_usage_errors():
        options.apply_limits(limit)
        selection = checked_selection(start, end, step, fps, _parse_indices(indices))
        skips_damage(on_error)
        video = selection._asdict() | {"on_error": on_error, "timeout": checked_timeout(timeout)}
        pipe = load(pipeline, like=like, revision=revision, orient=not no_orient, bits=bits)
        if unstreamable_step(pipe):
            raise UsageError(
                "the pipeline has a PerImage or a step that takes regions, so it needs one call",
                hint="run it from Python",
            )
        if output is None and not as_json and not sys.stdout.isatty():
            output = STANDARD_OUTPUT
        if output == STANDARD_OUTPUT and (as_json or sys.stdout.isatty()):
            raise UsageError(
                "standard output is a terminal, or is used for the JSON", hint="give -o a file name"
            )
        destination = Destination.from_options(output, shard_format, shard_rows)
        if resume and destination.path is None:
            raise UsageError("--resume needs -o with a file or a folder")
        set_threads(threads)
        device = get_device(device).name
        runner = None
        if model is not None:
            from samepix.cli.run.model import ModelRunner

            runner = ModelRunner(model, pipe, device, destination)
    read = chain(pipeline_paths(pipeline), model_paths(model), list_paths(inputs))
    state = RunJob(pipe, inputs, device, destination, runner, read, video).run(resume, as_json)
    if not state.rows:
        if state.failures > 1:
            log(f"error: all {state.failures:,} inputs failed, so nothing was written")
        elif not state.failures:
            log("error: no frame is selected, so nothing was written")
    elif output != STANDARD_OUTPUT or state.failures:
        log(_summary(state, destination, device, with_names=runner is not None))
    if state.failures or not state.rows:
        raise typer.Exit(1)


def _parse_indices(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(each) for each in text.split(",")]
    except ValueError:
        raise UsageError(f"--indices takes whole numbers, as in 0,10,20, not {text!r}") from None


def _summary(state: "State", destination: "Destination", device: str, with_names: bool) -> str:
    parts = []
    for name, row in state.written.items():
        shape = state.describe(row)["shape"]
        array = f"{shape} {row['dtype']}" if shape else f"{state.rows} arrays that differ"
        parts.append(f"{name!r} {array}" if with_names else array)
    arrays = ", ".join(parts) + (f" in {state.shard:,} shard(s)" if destination.is_folder else "")
    skipped = f"; skipped {state.failures:,} that failed" if state.failures else ""
    if destination.name is None:
        return f"computed {arrays} on {device}{skipped}; add -o FILE to save it"
    manifest = f"; {destination.manifest} lists the inputs" if destination.manifest else ""
    return f"wrote {destination.name}: {arrays}, on {device}{skipped}{manifest}"
