"""``samepix run`` stopped in every way, and ``--resume``."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

import samepix as sp
from samepix.cli.outputs.resumable_files import Snapshot
from samepix.cli.run import job, recorder
from samepix.cli.run.fingerprint import is_same_pipeline
from tests.support.commands import clip, drafts, on_linux, photo

# The program, paused in the middle of a chunk, with rows on the disk past its last checkpoint.
PAUSED = """if True:
    import sys
    from samepix.cli import main
    from samepix.cli.run import job, recorder

    job._MAX_IMAGES, recorder._SECONDS_BETWEEN_CHECKPOINTS = 3, 0
    add_row = recorder.Recorder._add_row

    def pausing(self, item, *rest):
        add_row(self, item, *rest)
        if item.path.endswith("07.png"):
            self._await_checkpoint()
            self._files.snapshot().sync()
            print("paused", flush=True)
            sys.stdin.read()

    recorder.Recorder._add_row = pausing
    sys.exit(main())
"""
SHARDS = ["out", "--shard-rows", "2", "--shard-format", "npz"]


@pytest.fixture(autouse=True)
def photos(working_folder, monkeypatch):
    monkeypatch.setattr(job, "_MAX_IMAGES", 3)
    monkeypatch.setattr(recorder, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    for index in range(20):
        photo(f"in/{index:02}.png", 32, 48)


def remove_outputs():
    """Remove the output and its manifest, and return their bytes."""
    paths = [path for path in [*Path().glob("out*"), *Path().glob("out/*")] if path.is_file()]
    files = {path: path.read_bytes() for path in paths}
    for path in paths:
        path.unlink()
    shutil.rmtree("out", ignore_errors=True)
    return files


@contextmanager
def paused(*arguments):
    with subprocess.Popen(
        [sys.executable, "-c", PAUSED, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "paused\n"
        yield process


@contextmanager
def failing(monkeypatch, places, after, error):
    """Raise at one of the calls of these functions."""
    calls = itertools.count()

    def counted(function):
        def call(*arguments):
            if next(calls) == after:
                raise error
            return function(*arguments)

        return call

    with monkeypatch.context() as patch:
        for owner, name in places:
            patch.setattr(owner, name, counted(getattr(owner, name)))
        yield


def interrupt(cli, monkeypatch, arguments, rows=7):
    with failing(monkeypatch, [(recorder.Recorder, "_add_row")], rows, KeyboardInterrupt):
        assert cli(*arguments).status == 130


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize("output", [["out.npy"], ["out.safetensors"], SHARDS], ids=str)
def test_a_killed_job_resumes_to_the_same_bytes(cli, output):
    os.truncate("in/02.png", 200)
    arguments = ["run", "rgb.json", "in", "-o", *output]
    assert cli(*arguments, "--resume").status == 1
    uninterrupted = remove_outputs()
    with paused(*arguments) as process:
        assert "another run is writing" in cli(*arguments, "--resume").error(1)
        process.kill()
    assert remove_outputs() == {}
    done = cli(*arguments, "--resume", "--threads", "1")
    assert (done.status, "resuming after 5 rows" in done.err) == (1, True)
    assert "skipped 1" in done.err
    assert (remove_outputs(), drafts()) == (uninterrupted, [])


@on_linux
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_old_output_and_the_work_so_far(cli, number):
    arguments = ["run", "rgb.json", "in", "-o", "out.npz"]
    cli(*arguments)
    uninterrupted = remove_outputs()
    cli("run", "rgb.json", "in/00.png", "-o", "out.npz")
    old = Path("out.npz").read_bytes()
    with paused(*arguments) as process:
        process.send_signal(number)
        _, err = process.communicate(timeout=60)
    assert (process.returncode, "add --resume" in err) == (128 + number, True)
    assert Path("out.npz").read_bytes() == old
    assert "resuming after" in cli(*arguments, "--resume").err
    assert remove_outputs() == uninterrupted


@on_linux
def test_a_disk_that_fills_is_named_and_the_job_goes_on_later(cli):
    import resource

    arguments = ["run", "rgb.json", "in", "-o", "out.npy"]
    cli(*arguments)
    uninterrupted = remove_outputs()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        done = cli(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (done.status, remove_outputs()) == (1, {})
    assert done.err.endswith("error: cannot write out.npy: File too large\n")
    assert "resuming after 9 rows" in cli(*arguments, "--resume").err
    assert remove_outputs() == uninterrupted


@pytest.mark.parametrize("output", [["out.npz"], SHARDS], ids=str)
def test_an_error_at_any_step_leaves_a_whole_output_and_can_be_resumed(cli, monkeypatch, output):
    monkeypatch.setattr(os, "fsync", lambda file: None)
    arguments = ["run", "rgb.json", "in/0[0-3].png", "-o", *output]
    cli(*arguments)
    uninterrupted = remove_outputs()
    cli("run", "rgb.json", "in/19.png", "-o", *output)
    old = remove_outputs()
    steps = [(os, "fsync"), (Path, "rename"), (Path, "replace")]
    for after in itertools.count():
        for path, content in old.items():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        with failing(monkeypatch, steps, after, OSError(errno.ENOSPC, "No space left on device")):
            done = cli(*arguments)
        if done.status == 0:
            break
        assert done.err.endswith(f"cannot write {output[0]}: No space left on device\n")
        there = {(path, path.read_bytes()) for path in old | uninterrupted if path.exists()}
        assert there <= set(old.items()) or there <= set(uninterrupted.items())
        assert cli(*arguments, "--resume").status == 0
        assert (remove_outputs(), drafts()) == (uninterrupted, [])
    assert after > 15


def test_rows_are_written_while_a_checkpoint_waits_for_the_disk(cli, monkeypatch):
    arguments = ["run", "rgb.json", "in", "-o", "out.npz"]
    cli(*arguments)
    uninterrupted, moved_on = remove_outputs(), threading.Event()
    add_row, sync = recorder.Recorder._add_row, Snapshot.sync

    def slow_sync(self):
        assert moved_on.wait(60)
        sync(self)

    def stop_in_the_second_chunk(self, item, *rest):
        add_row(self, item, *rest)
        if item.path.endswith("04.png"):
            moved_on.set()
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "sync", slow_sync)
        patch.setattr(recorder.Recorder, "_add_row", stop_in_the_second_chunk)
        assert cli(*arguments).status == 130
    assert "resuming after 3 rows" in cli(*arguments, "--resume").err
    assert remove_outputs() == uninterrupted


def test_a_job_resumes_within_a_video_and_more_than_once(cli, monkeypatch):
    clip("clip.mp4", frames=20)
    arguments = ["run", "rgb.json", "in/00.png", "clip.mp4", "in/01.png", "-o", "out.npy"]
    cli(*arguments)
    uninterrupted = remove_outputs()
    for _ in range(2):
        interrupt(cli, monkeypatch, [*arguments, "--resume"])
    assert "resuming after 12 rows" in cli(*arguments, "--resume").err
    assert remove_outputs() == uninterrupted


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (lambda: sp.Pipeline(sp.Convert("bgr")).save("rgb.json"), [], "the pipeline changed"),
        (lambda: None, ["--no-orient"], "the pipeline changed"),
        (lambda: None, ["--device", "reference"], "the device changed"),
        (lambda: None, ["--shard-rows", "5"], "the kind of shard changed"),
        (lambda: None, ["--step", "2"], "the way that videos are read changed"),
        (lambda: os.utime("in/03.png", (1, 1)), [], "03.png changed"),
        (lambda: photo("in/15b.png"), [], "15b.png was added"),
        (lambda: os.remove("in/01.png"), [], "01.png was removed"),
        (lambda: os.remove(".out.part/drafts/result/shard-000000.npz"), [], "is damaged"),
        (lambda: os.truncate(".out.part/checkpoint.json", 9), [], "is damaged"),
    ],
)
def test_another_job_does_not_resume(cli, monkeypatch, change, flags, cause):
    arguments = ["run", "rgb.json", "in", "-o", *SHARDS]
    interrupt(cli, monkeypatch, arguments)
    change()
    done = cli(*arguments, *flags, "--resume")
    assert (done.status, cause in done.err, len(drafts())) == (2, True, 1)
    done = cli(*arguments, *flags)
    assert (done.status, "starting again" in done.err, drafts()) == (0, True, [])


def test_a_journal_s_pipeline_of_format_1_is_recognised():
    steps = [{"op": "Convert", "to": "rgb", "source": "bgr"}, {"op": "Letterbox", "size": 640}]
    steps += [{"op": "Normalize", "divisor": 255}, {"op": "Layout", "axes": "CHW"}]
    stored, yolo = {"samepix": 1, "orient": True, "ops": steps}, sp.load("yolo")
    assert is_same_pipeline(stored, yolo)
    assert not is_same_pipeline(stored, sp.load("yolo", bits=12))
    assert not is_same_pipeline(stored, sp.Pipeline(sp.ReadAs("ultralytics"), *yolo.ops))
