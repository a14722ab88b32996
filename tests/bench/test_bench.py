"""The benchmark's method and verdicts, on small inputs. No test here depends on timing."""

import importlib
import json
import platform
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import samepix as sp
import samepix.bench
from samepix.bench import candidates, gpu, libraries, machine, runner
from samepix.bench.inputs import BURST, InputPool
from samepix.bench.libraries import import_error
from samepix.bench.measurements import rows_of
from samepix.bench.studies import novelty, threads
from samepix.bench.workload import (
    PHOTOS,
    THUMBNAILS,
    BenchCase,
    Peer,
    Scenario,
    UnsupportedRow,
    Workload,
    any_size,
    one_size,
)
from samepix.bench.workloads import WORKLOADS, everyday, vision_language, warps
from samepix.cli import execute
from samepix.core.device_traits import DEVICES
from samepix.core.spec import RGB_FORMATS

# Import it now, because its Triton crashes if it loads after any test has opened Mesa's OpenGL.
import_error(("torchvision",))

ROOT = Path(__file__).parents[2]
# The workloads that take an image of any size, and nothing else, and have an exact library.
PLAIN = {n: w for n, w in WORKLOADS.items() if w.exact and not (w.axes or w.regions or w.make)}
ON_GPUS = [name for name, w in PLAIN.items() if any(row.gpu_batch for row in w.rows)]
SMALL = one_size(4, 6, gpu_batch=2)
FLIP = Workload(
    name="flip",
    pipeline=sp.Pipeline(sp.Flip("horizontal")),
    format="rgb",
    rows=(SMALL,),
    exact=Peer("NumPy", lambda image: image[:, ::-1].copy(), ("numpy",)),
)


@pytest.fixture(autouse=True)
def little_noise(monkeypatch):
    block = np.random.default_rng(0).integers(0, 256, 4 << 20, np.uint8)
    monkeypatch.setattr("samepix.bench.inputs.noise", lambda: block)


@pytest.fixture
def bench(monkeypatch, capsys):
    """Run the command on one workload, leaving this process's malloc and threads alone."""
    monkeypatch.setattr(machine, "keep_freed_memory", lambda: False)

    def call(workload, *flags):
        monkeypatch.setitem(WORKLOADS, workload.name, workload)
        return execute(["bench", workload.name, "--seconds", "0", *flags]), *capsys.readouterr()

    yield call
    sp.set_threads(None)


def run_row(workload, row, device="cpu", study=runner.run_row):
    return study(BenchCase(workload, row, device), 0)


def require_libraries(peer):
    for module in peer.needs:
        if module == "samepix.bench.pillow_simd" and import_error((module,)):
            pytest.skip("only `make bench` builds Pillow-SIMD")
        pytest.importorskip(module)


def smooth(shape):
    rows, columns = np.indices(shape[:2])
    waves = [128 + 50 * np.sin(rows / 23 + phase) + 50 * np.cos(columns / 31) for phase in range(3)]
    return np.dstack(waves).astype(np.uint8) if len(shape) == 3 else waves[0].astype(np.uint8)


@pytest.mark.peers
@pytest.mark.parametrize("size", [(360, 640), (320, 240)])
@pytest.mark.parametrize(
    ("workload", "peer"),
    [
        pytest.param(workload, peer, id=f"{workload.name} {peer.name}")
        for workload in PLAIN.values()
        for peer in workload.peers_on("cpu")
    ],
)
def test_every_peer_does_the_same_job(workload, peer, size):
    require_libraries(peer)
    image = smooth((size[0] * 3 // 2, size[1]) if workload.format == "nv12" else (*size, 3))
    expected = workload.pipeline(sp.Image(image, workload.format)).numpy()
    # A peer that also runs on CUDA is given a batch there.
    job = [image] * (2 if "cuda" in peer.devices else 1)
    actual = np.asarray(peer.run(peer.feed(job, "cpu")))
    assert actual.flags.c_contiguous
    assert (actual.shape[-3:], actual.dtype) == (expected.shape[1:], expected.dtype)
    assert actual.size == expected.size * len(job)
    assert np.abs(actual.astype(float) - expected).max() <= 0.02 * np.ptp(expected)


@pytest.mark.peers
@pytest.mark.parametrize("name", PLAIN)
def test_samepix_has_the_exact_librarys_bytes(name):
    for module in WORKLOADS[name].needs:
        pytest.importorskip(module)
    result = run_row(replace(WORKLOADS[name], peers=()), one_size(270, 482))
    assert (result.samepix.exact, result.batch) == (True, 1)


@pytest.mark.peers
@pytest.mark.parametrize("name", ON_GPUS)
def test_a_gpu_has_the_exact_librarys_bytes(name, gpu):
    result = run_row(replace(WORKLOADS[name], peers=()), one_size(270, 482, gpu_batch=2), gpu)
    assert (result.samepix.exact, result.batch) == (True, 2)


def test_every_workload_is_in_the_manual():
    page = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    words = set(re.findall(r"[\w-]+", page.partition("## Workloads")[2]))
    assert {workload.name for workload in samepix.bench._workloads()} - words == set()


@pytest.mark.parametrize(
    "package",
    [
        "transformers",
        "timm",
        "open_clip_torch",
        "mmcv-lite",
        "nvidia-dali-cuda130",
        "onnxruntime-gpu",
    ],
)
def test_the_peers_versions_are_recorded(package, monkeypatch):
    installed = [SimpleNamespace(name=name, version="1.2") for name in (package, "pytest")]
    monkeypatch.setattr(machine.metadata, "distributions", lambda: installed)
    assert machine.versions() == {"python": platform.python_version(), package: "1.2"}


def without_a_gpu(peers, monkeypatch):
    """Return the peers that can run on torch's CPU device instead, uncompiled."""
    monkeypatch.setattr(gpu, "stopwatch", lambda device: lambda run, given, seconds: seconds)
    monkeypatch.setattr("torch.compile", lambda function, **settings: function)
    by_torch = [peer for peer in peers if peer.name not in ("DALI", "CV-CUDA")]
    return tuple(replace(peer, devices=("cpu",)) for peer in by_torch)


@pytest.mark.peers
@pytest.mark.parametrize("name", ON_GPUS)
def test_the_cuda_path_of_a_benchmark_runs_with_the_cpu_as_a_fake_gpu(name, monkeypatch):
    pytest.importorskip("torchvision")
    waits = []
    monkeypatch.setattr("torch.cuda.synchronize", waits.append)
    monkeypatch.setattr(candidates, "_on_torch_cuda", lambda device: True)
    monkeypatch.setattr(candidates, "traits_of", lambda name: DEVICES["cuda"])
    monkeypatch.setattr(runner, "traits_of", lambda name: DEVICES["cuda"])
    peers = without_a_gpu(WORKLOADS[name].peers_on("cuda"), monkeypatch)
    workload = replace(
        WORKLOADS[name], exact=replace(WORKLOADS[name].exact, devices=()), peers=peers
    )
    sizes = [(90, 160), (120, 90)] if name == "W2" else [(90, 160)]
    result = run_row(workload, Scenario("batch", lambda: cycle(sizes), gpu_batch=2))
    assert (result.batch, result.samepix.exact) == (2, True)
    assert list(result.skipped) == (["torch.compile"] if len(sizes) > 1 else [])
    compared = [peer.max_error is not None for peer in result.peers]
    assert compared == [True] * (len(peers) - len(result.skipped))
    assert len(waits) >= sum(t.calls for t in (result.samepix, *result.peers, result.floor))


JOB_ROWS = {
    "W4-volumes": Scenario("few", lambda: cycle([(2, 9, 20, 31), (1, 12, 7, 40)]), 2, host_batch=2),
    "W5": Scenario("few", lambda: cycle([(270, 482)]), 2, host_batch=2),
}


@pytest.mark.peers
@pytest.mark.parametrize("name", JOB_ROWS)
def test_volumes_and_boxes_have_the_exact_bytes(name, fused_device):
    result = run_row(replace(WORKLOADS[name], peers=()), JOB_ROWS[name], fused_device)
    assert (result.samepix.exact, result.batch) == (True, 2)


@pytest.mark.peers
@pytest.mark.parametrize("name", JOB_ROWS)
def test_the_peers_for_volumes_and_boxes_do_the_same_job(name, monkeypatch):
    pytest.importorskip("torchvision")
    # Smooth pixels, since roi_align also blends in what lies just outside a box.
    pixels = smooth((810, 482)).ravel()
    monkeypatch.setattr("samepix.bench.inputs.noise", lambda: pixels)
    monkeypatch.setattr("torch.cuda.synchronize", lambda device: None)
    monkeypatch.setattr(candidates, "_on_torch_cuda", lambda device: True)
    monkeypatch.setattr(candidates, "traits_of", lambda name: DEVICES["cuda"])
    peers = without_a_gpu(WORKLOADS[name].peers, monkeypatch)
    workload = replace(WORKLOADS[name], peers=peers, exact=None)
    result = run_row(workload, JOB_ROWS[name])
    assert (result.samepix.exact, result.skipped) == (True, {})
    assert [peer.max_error <= 0.1 for peer in result.peers] == [True] * len(peers)


@pytest.mark.peers
@pytest.mark.parametrize(
    "workload", vision_language.WORKLOADS[:2], ids=lambda workload: workload.rows[0].name
)
def test_accelerate_is_compared_with_its_original(workload):
    pytest.importorskip("transformers")
    result = run_row(workload, one_size(400, 600))
    assert (result.samepix.exact, result.checked_against) == (True, "transformers on torchvision")
    assert len(result.peers) == 2


@pytest.mark.parametrize(
    ("row", "figure"),
    [
        ("overhead:images", "microseconds for each further image"),
        ("overhead:regions", "microseconds for each further region"),
        ("novelty:W2-thumbnails", "microseconds more for each new one"),
        ("novelty:siglip2", "Python calls"),
        pytest.param("growth:W2-batch", "memory over the usual size's", marks=pytest.mark.slow),
    ],
)
def test_studies_give_their_figures(row, figure):
    (case,) = samepix.bench.cases([row], ["cpu"], peers=False)
    result = case.workload.study(case, 0)
    assert result.samepix.exact
    assert figure in result.figures


CROPS = [w for name, w in WORKLOADS.items() if name.startswith("W5-")]


@pytest.mark.peers
@pytest.mark.parametrize("workload", CROPS, ids=lambda workload: workload.name)
def test_crops_have_the_exact_bytes(workload):
    assert run_row(replace(workload, peers=()), JOB_ROWS["W5"]).samepix.exact


@pytest.mark.peers
@pytest.mark.parametrize(
    ("workload", "peer"),
    [pytest.param(w, peer, id=f"{w.name} {peer.name}") for w in CROPS for peer in w.peers],
)
def test_the_peers_for_crops_do_the_same_job(workload, peer):
    require_libraries(peer)
    job = [smooth((270, 482, 3)), workload.regions(np.random.default_rng(0), (270, 482), 6)]
    expected = candidates.call_on(workload, job, "cpu").numpy()
    actual = np.stack(rows_of(peer.run(peer.feed(job, "cpu")), 3))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    # The mean, since some put the edge of a letterbox or of the frame a pixel away.
    assert np.abs(actual - expected).mean() <= 0.005 * np.ptp(expected)


DERIVED = [
    *(w for w in everyday.WORKLOADS if w.exact is None and w.rows[0].name.endswith("photos")),
    *everyday.drawn(0)[:8],
    *(w for w in everyday.grid() if w.rows[0].name.endswith("-rgba-photos")),
]


@pytest.mark.peers
@pytest.mark.parametrize("workload", DERIVED, ids=lambda workload: workload.rows[0].name)
def test_derived_peers_do_the_same_job(workload):
    pytest.importorskip("cv2")
    pytest.importorskip("torchvision")
    y, x = np.mgrid[:290, :300]  # smooth, because the libraries interpolate differently
    ramps = np.dstack([y // 2, x // 2, (x + y) // 4, 255 - y // 2]).astype(workload.dtype)
    image = ramps[..., : len(RGB_FORMATS[workload.format])].copy()
    expected, results = workload.pipeline(image, device="reference")[0].numpy(), []
    for peer in workload.peers:
        with suppress(UnsupportedRow):
            results.append(np.asarray(peer.run(peer.feed([image], "cpu"))))
    assert results
    for result in results:
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert np.abs(result - expected.astype(float)).mean() < 0.01 * np.ptp(expected) + 0.01


def test_every_op_is_timed():
    timed = [*samepix.bench._workloads(), *everyday.grid()]
    used = {type(op) for workload in timed for op in workload.pipeline.ops}
    public = {x for x in vars(sp.ops).values() if isinstance(x, type) and issubclass(x, sp.ops.Op)}
    assert public - used == {sp.ops.Op, sp.ops.WithSizeRule}


def test_rows_of_the_grid_are_chosen_by_part_of_their_name():
    chosen = samepix.bench.cases(["grid:sobel-rgba"], ["cpu"], False)
    assert {(x.workload.format, x.workload.dtype) for x in chosen} == {
        ("rgba", dtype) for dtype in ("uint8", "uint16", "float32")
    }
    with pytest.raises(sp.InputError, match="no row of grid"):
        samepix.bench.cases(["grid:nothing"], ["cpu"])


def test_a_seed_always_draws_the_same_rows():
    def drawn(name):
        return [
            (x.row.name, x.workload.pipeline) for x in samepix.bench.cases([name], ["cpu"], False)
        ]

    assert drawn("random:1") == drawn("random:1") != drawn("random:2")
    with pytest.raises(sp.InputError, match="has no seed"):
        drawn("random")


def test_the_page_lists_the_rows_that_lose_away_from_the_floor(monkeypatch):
    def row(name, speed, floor):
        timing = {"microseconds": 5, "speed_over_fastest_peer": speed, "time_over_floor": floor}
        peers = [{"name": "OpenCV", "exact": False}]
        return {"workload": "everyday", "row": name, "samepix": timing, "peers": peers}

    monkeypatch.syspath_prepend(ROOT / "tools")
    rows = [row("wins", 32, 3), row("near", 0.5, 1.1), row("loses", 0.5, None)]
    text = importlib.import_module("benchmark_page").summary(rows)
    assert "**2.00**" in text
    assert re.findall(r"everyday:(\w+)", text) == ["loses"]


def test_python_calls_are_counted():
    assert novelty.python_calls(lambda items: [len(items), sorted(items), min(items)], [1]) == 4


@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
@pytest.mark.parametrize("kind", warps.MATRICES)
def test_warps_are_compared_with_opencv(kind, filter):
    workload = warps.workload(kind, filter, (120, 200))
    result = run_row(workload, one_size(300, 400))
    assert (result.samepix.exact, result.checked_against) == (True, "reference")
    assert result.peers[0].max_error <= 1


def test_peers_are_marked_or_skipped():
    def one_bit_off(image):
        result = image[:, ::-1].copy()
        result[0, 0, 0] ^= 1
        return result

    peers = (
        Peer("near", one_bit_off, ()),
        Peer("shape", lambda image: image[:2], ()),
        Peer("absent", one_bit_off, ("no_such_module",)),
        Peer("broken", lambda image: image.no_such_method(), ()),
    )
    result = run_row(replace(FLIP, peers=peers), SMALL)
    verdicts = {peer.name: (peer.exact, peer.differing, peer.max_error) for peer in result.peers}
    assert verdicts == {
        "NumPy": (True, 0, 0),
        "near": (False, 1 / 72, 1),
        "shape": (False, 1, None),
    }
    assert result.skipped["absent"] == "no_such_module is not installed"
    assert "AttributeError" in result.skipped["broken"]
    assert result.peers[0].speed_over_fastest_peer == result.floor.time_over_floor == 1


def test_without_the_exact_library_the_reference_checks():
    absent = replace(FLIP.exact, needs=("no_such_module",))
    result = run_row(replace(FLIP, exact=absent), SMALL)
    assert (result.checked_against, result.samepix.exact) == ("reference", True)
    assert result.samepix.speed_over_fastest_peer is None


def test_inputs_cover_all_the_noise_before_one_comes_again():
    pool = InputPool(one_size(100, 100), "rgb", None)
    supplies = [pool.supply(libraries.whole_job, "cpu") for _ in range(2)]
    bursts = [supplies[index % 2].burst() for index in range(len(pool.jobs) // BURST)]
    addresses = [image.ctypes.data for burst in bursts for (image,) in burst]
    assert len(set(addresses)) == len(addresses) > len(pool.jobs) - BURST
    assert sum(image.nbytes for (image,) in pool.jobs) >= 4 << 20


def watched(workload, row, study=runner.run_row):
    """Return the jobs that samepix and a peer are given, in order. The first are for checking."""
    jobs = {"samepix": [], "peer": []}

    def watcher(name):
        def run(job):
            jobs[name].append(job)
            return candidates.call_on(workload, job, "cpu")

        return Peer(name, run, (), libraries.whole_job, batches=True)

    workload = replace(
        workload, custom_call=watcher("samepix"), exact=None, peers=(watcher("peer"),)
    )
    run_row(workload, row, study=study)
    return jobs.values()


def geometry(job):
    return tuple(each.shape if each.dtype == np.uint8 else each.tobytes() for each in job)


NEW = any_size("new", range(20, 90), range(20, 90))
VARYING = {
    "sizes": (FLIP, NEW),
    "batches": (FLIP, replace(NEW, host_batch=3)),
    "boxes": (WORKLOADS["W5"], JOB_ROWS["W5"]),
    "matrices": (WORKLOADS["W5-affine"], JOB_ROWS["W5"]),
}


@pytest.mark.parametrize("name", VARYING)
def test_candidates_get_the_same_geometries_once_each(name):
    ours, theirs = watched(*VARYING[name])
    for jobs in ours, theirs:
        assert len(set(map(geometry, jobs))) == len(jobs) > 3
        assert all(array.flags.c_contiguous for job in jobs for array in job)
    pairs = list(zip(ours[:-1], theirs, strict=False))  # samepix is checked again at the end
    assert [geometry(first) for first, _ in pairs] == [geometry(second) for _, second in pairs]
    assert pairs[-1][0][0].ctypes.data != pairs[-1][1][0].ctypes.data


def test_novelty_repeats_each_geometry_once_with_other_pixels():
    def study(case, seconds):
        alone = replace(case.workload, peers=(), needed_bytes=None)
        novelty.STUDY[0].study(case._replace(workload=alone), seconds)

    ours, _ = watched(FLIP, NEW, study)
    timed = ours[BURST + 1 : -BURST - 1]
    for new, repeated in zip(timed[::2], timed[1::2], strict=True):
        assert geometry(new) == geometry(repeated)
        assert new[0].ctypes.data != repeated[0].ctypes.data
    assert len(set(map(geometry, timed))) == len(timed) // 2 > 1


def test_one_thread_is_not_timed_on_the_sizes_of_all_threads():
    ours, _ = watched(FLIP, NEW, threads.STUDY[0].study)
    timed = ours[2 * BURST :]
    assert len(set(map(geometry, timed))) == len(timed) > 6


@pytest.mark.parametrize("row", [THUMBNAILS, PHOTOS], ids=lambda row: row.name)
def test_a_later_row_does_not_meet_the_sizes_of_an_earlier_one(row):
    assert len({*islice(row.sizes(), 15_000), *islice(row.sizes(), 15_000)}) == 30_000


def test_only_frames_repeat_their_size():
    frames = {(720, 1280), (1014, 1802), (1080, 1920), (2160, 3840)}
    frames.add((32, 32))  # a data set of tiny images, such as CIFAR's, has one size too
    repeating = {
        workload.name
        for workload in samepix.bench._workloads()
        for row in workload.rows
        if not row.new_sizes and next(row.sizes()) not in frames
    }
    # Fixed costs, larger frames, and pages of one paper size.
    assert repeating == {"overhead", "model", "start", "growth", "ocr"}


def test_a_peer_that_compiles_for_each_size_is_left_out_of_new_sizes():
    workload = replace(FLIP, peers=(replace(FLIP.exact, name="compiled", one_size=True),))
    assert list(run_row(workload, NEW).skipped) == ["compiled"]
    assert run_row(workload, SMALL).skipped == {}


def test_the_charts_rows_exist(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    for name, row in importlib.import_module("benchmark_page").CHART:
        ((workload, found),) = samepix.bench._rows(f"{name}:{row}")
        assert found.new_sizes or workload.regions


def test_cuda_host_time_runs_on_the_simulated_driver():
    pytest.importorskip("cuda.bindings")
    if not shutil.which("g++"):
        pytest.skip("the simulated CUDA driver needs g++")
    command = [sys.executable, ROOT / "tools" / "cuda_host_time.py", "--calls", "1"]
    printed = subprocess.check_output(command, text=True)
    assert re.findall(r"256 new (\w+): [\d,]+ us", printed) == ["images", "boxes"]


def test_the_json_holds_the_conditions(bench):
    status, out, _ = bench(FLIP, "--json", "--threads", "2")
    report = json.loads(out)
    assert (status, report["threads"], report["versions"]["numpy"]) == (0, 2, np.__version__)
    assert report["machine"]["processor"]
    assert report["devices"] == {"cpu": sp.devices.get_device("cpu").description}
    assert report["results"][0]["samepix"]["calls"] >= 3


def test_a_wrong_output_is_status_1(bench):
    status, out, err = bench(replace(FLIP, pipeline=sp.Pipeline(sp.Flip("vertical"))))
    assert status == 1
    assert "no: " in next(line for line in out.splitlines() if "samepix" in line)
    assert "wrong in flip 4x6 on cpu" in err


def test_the_demo_fails_if_bytes_differ(monkeypatch, capsys):
    pytest.importorskip("skimage")
    monkeypatch.syspath_prepend(ROOT / "tools")
    demo = pytest.importorskip("demo")
    monkeypatch.setattr(demo, "PHOTOS", ["chelsea.png"])
    monkeypatch.setattr(demo, "DEVICES", ["cpu", "cuda:99"])
    monkeypatch.setattr(sp, "set_threads", lambda count: None)
    assert demo.main() == 0
    out = capsys.readouterr().out
    assert "bytes equal" in out
    assert "skipped cuda:99: " in out
    monkeypatch.setattr(demo, "STD", np.nextafter(demo.STD, np.float32(1)))
    assert demo.main() == 1
    assert "BYTES DIFFER" in capsys.readouterr().out


@pytest.mark.slow
def test_the_video_rows_check_their_tensors(monkeypatch):
    from samepix.bench import video_rows

    size = 72, 128
    monkeypatch.setattr(video_rows, "_MIN_SECONDS_FOR_DIFFERENCE", 0)
    monkeypatch.setattr(video_rows, "import_error", lambda modules: "it is left out")
    make = video_rows.clip_file
    monkeypatch.setattr(video_rows, "clip_file", lambda frames, _=None: make(frames, size))
    monkeypatch.setattr(video_rows, "_expected", cache(video_rows._expected.__wrapped__))
    monkeypatch.setattr(video_rows, "_MEMORY_FRAMES", 200)
    monkeypatch.setattr(video_rows, "_SETTLED_FRAMES", 100)
    for name in ("every-frame", "every-5th", "kernel", "memory"):
        result = run_row(WORKLOADS["video"], WORKLOADS["video"].row(name), study=video_rows.run)
        assert (result.row, result.samepix.exact, bool(result.figures)) == (name, True, True)


@pytest.mark.peers
@pytest.mark.slow
@pytest.mark.parametrize("name", ["masks-pillow", "jitter-tensor", "loader"])
def test_the_training_rows_check_their_images(name):
    pytest.importorskip("timm")
    (case,) = samepix.bench.cases([f"training:{name}"], ["cpu"])
    result = case.workload.study(case, 0)
    assert result.samepix.exact or result.samepix.within_bound
    assert result.figures["speed over the original"] > 0


def test_rows_that_give_tensors_are_left_out_without_a_torch_for_the_gpu(monkeypatch):
    monkeypatch.setattr(samepix.bench, "import_error", lambda modules: None)
    monkeypatch.setattr(samepix.bench, "get_device", lambda name: None)
    monkeypatch.setattr(samepix.bench, "torch_supports", lambda device: device == "cpu")
    found = samepix.bench.cases(["W7:clip-large", "W1:pinned"], ["cpu", "cuda"])
    assert [(x.workload.name, x.device) for x in found] == [("W7", "cpu"), ("W1", "cuda")]
    with pytest.raises(sp.InputError, match="need a torch with CUDA"):
        samepix.bench.cases(["W7:clip-large"], ["cuda"])
