"""``samepix run``."""

import sys
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from samepix.cli import options
from samepix.cli.terminal import WrongCall, blaming_the_call, say
from samepix.devices import get_device
from samepix.importers import load
from samepix.runtime.threads import set_threads

if TYPE_CHECKING:
    from samepix.cli.recorder import State
    from samepix.cli.target import Destination


def run(
    pipeline: options.PipelineName,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUTS",
            help="Image files, folders, videos, quoted globs, and @FILE for a list of files.",
            show_default=False,
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A .npy or .safetensors for one array, a .npz with an array for each row, which "
            "may differ in size, or a folder for shards. It is replaced whole or not at all, and "
            "comes with a manifest. Without it, a .npy goes to standard output, unless that is a "
            "terminal or has the JSON.",
            show_default=False,
        ),
    ] = None,
    shard_format: Annotated[
        str | None,
        typer.Option(metavar="FORMAT", help="npy, npz or safetensors.", show_default="npy"),
    ] = None,
    shard_rows: Annotated[
        int | None,
        typer.Option(metavar="N", help="The rows in a shard.", show_default="up to 1 GiB"),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from where this job was stopped, if it was.")
    ] = False,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="An ONNX file, or an OpenVINO .xml, to run on the result. Its outputs are "
            "written in the result's place.",
            show_default=False,
        ),
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="Where to compute; 'samepix devices' lists them.")
    ] = "cpu",
    like: options.Like = None,
    revision: options.Revision = None,
    threads: Annotated[
        int | None,
        typer.Option(metavar="N", help="Threads to use.", show_default="all usable cores"),
    ] = None,
    no_orient: options.NoOrient = False,
    bits: options.Bits = None,
    limit: options.LimitChanges = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print which row came from which input, as JSON.")
    ] = False,
) -> None:
    """Turn images, folders and videos into a model's input, or with --model its outputs.

    Example: samepix run imagenet photos/ -o batch.npy

    Each image, and each frame of a video, becomes one row, in the order given. A folder gives the
    images in it and in all its subfolders, sorted by name; hidden files and other kinds, videos
    too, are skipped with a note. An image that cannot be read is named and skipped, and the exit
    status is then 1.
    """
    from samepix.cli import sources
    from samepix.cli.batching import needs_one_call
    from samepix.cli.job import RunJob
    from samepix.cli.target import STANDARD_OUTPUT, Destination

    with blaming_the_call():
        options.apply_limits(limit)
        pipe = load(pipeline, like=like, revision=revision, orient=not no_orient, bits=bits)
        if needs_one_call(pipe):
            raise WrongCall(
                "the pipeline has a PerImage or a step that takes regions, so it needs one call",
                hint="run it from Python",
            )
        if output is None and not as_json and not sys.stdout.isatty():
            output = STANDARD_OUTPUT
        if output == STANDARD_OUTPUT and (as_json or sys.stdout.isatty()):
            raise WrongCall(
                "standard output is a terminal or has the JSON", hint="give -o a file name"
            )
        target = Destination.named(output, shard_format, shard_rows)
        if resume and target.path is None:
            raise WrongCall("--resume needs -o with a file or a folder")
        set_threads(threads)
        device = get_device(device).name
        inference = None
        if model is not None:
            from samepix.cli.inference import Inference

            inference = Inference(model, pipe, device, target)
    read = chain(sources.of_pipeline(pipeline), sources.of_model(model), sources.of_lists(inputs))
    state = RunJob(pipe, inputs, device, target, inference, read).run(resume, as_json)
    if not state.rows:
        if state.failures > 1:
            say(f"error: all {state.failures:,} inputs failed, so nothing was written")
    elif output != STANDARD_OUTPUT or state.failures:
        say(_summary(state, target, device, named=inference is not None))
    if state.failures:
        raise typer.Exit(1)


def _summary(state: "State", target: "Destination", device: str, named: bool) -> str:
    parts = []
    for name, kind in state.written.items():
        shape = state.described(kind)["shape"]
        made = f"{shape} {kind['dtype']}" if shape else f"{state.rows} arrays that differ"
        parts.append(f"{name!r} {made}" if named else made)
    made = ", ".join(parts) + (f" in {state.shard:,} shard(s)" if target.is_folder else "")
    skipped = f"; skipped {state.failures:,} that failed" if state.failures else ""
    if target.name is None:
        return f"made {made} on {device}{skipped}; add -o FILE to keep it"
    manifest = f"; {target.manifest} names the inputs" if target.manifest else ""
    return f"wrote {target.name}: {made}, on {device}{skipped}{manifest}"
