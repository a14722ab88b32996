"""The benchmark's method and verdicts, on small inputs. Nothing here depends on a time."""

import json
import os
import platform
import re
import subprocess
import sys
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import samepix as sp
import samepix.bench
from samepix.bench import card, contestants, machine
from samepix.bench.libraries import import_fault
from samepix.bench.race import race
from samepix.bench.stock import TURN, Stock
from samepix.bench.workload import Peer, Row, Workload, one_size
from samepix.bench.workloads import SHARING_NAMES, WORKLOADS, warps
from samepix.cli import execute

# Now, because its Triton crashes if it loads after any test has opened Mesa's OpenGL.
import_fault(("torchvision",))

ROOT = Path(__file__).parent.parent
# Those that take an image of any size, and nothing else, and have an exact library.
PLAIN = {n: w for n, w in WORKLOADS.items() if w.exact and not (w.axes or w.regions or w.make)}
ON_GPUS = [name for name, w in PLAIN.items() if any(row.gpu_batch for row in w.rows)]
SMALL = one_size(4, 6, gpu_batch=2)
FLIP = Workload(
    name="flip",
    pipeline=sp.Pipeline(sp.Flip("horizontal")),
    format="rgb",
    rows=(SMALL,),
    exact=Peer("NumPy", lambda image: image[:, ::-1].copy(), ("numpy",)),
    peers=(),
    needed_bytes=lambda size: size[0] * size[1] * 3,
)


@pytest.fixture(autouse=True)
def little_noise(monkeypatch):
    block = np.random.default_rng(0).integers(0, 256, 4 << 20, np.uint8)
    monkeypatch.setattr("samepix.bench.stock.noise", lambda: block)


@pytest.fixture
def bench(monkeypatch, capsys):
    """The command on one workload, leaving this process's malloc and threads alone."""
    monkeypatch.setattr(machine, "keep_freed_memory", lambda: False)

    def call(workload, *flags):
        monkeypatch.setitem(WORKLOADS, workload.name, workload)
        return execute(["bench", workload.name, "--seconds", "0", *flags]), *capsys.readouterr()

    yield call
    sp.set_threads(None)


def smooth(shape):
    rows, columns = np.indices(shape[:2])
    waves = [128 + 50 * np.sin(rows / 23 + turn) + 50 * np.cos(columns / 31) for turn in range(3)]
    return np.dstack(waves).astype(np.uint8) if len(shape) == 3 else waves[0].astype(np.uint8)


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
    for module in peer.needs:
        pytest.importorskip(module)
    image = smooth((size[0] * 3 // 2, size[1]) if workload.format == "nv12" else (*size, 3))
    expected = workload.pipeline(sp.Image(image, workload.format)).numpy()
    # A peer that also runs on CUDA is given a batch there.
    job = [image] * (2 if "cuda" in peer.devices else 1)
    actual = np.asarray(peer.run(peer.feed(job, "cpu")))
    assert actual.flags.c_contiguous
    assert (actual.shape[-3:], actual.dtype) == (expected.shape[1:], expected.dtype)
    assert actual.size == expected.size * len(job)
    assert np.abs(actual.astype(float) - expected).max() <= 0.02 * np.ptp(expected)


@pytest.mark.parametrize("name", PLAIN)
def test_samepix_has_the_exact_librarys_bytes(name):
    for module in WORKLOADS[name].needs:
        pytest.importorskip(module)
    result = race(replace(WORKLOADS[name], peers=()), one_size(270, 482), "cpu", 0)
    assert (result.samepix.exact, result.batch) == (True, 1)


@pytest.mark.parametrize("name", ON_GPUS)
def test_a_gpu_has_the_exact_librarys_bytes(name, gpu):
    result = race(replace(WORKLOADS[name], peers=()), one_size(270, 482, gpu_batch=2), gpu, 0)
    assert (result.samepix.exact, result.batch) == (True, 2)


def test_every_workload_is_in_the_manual():
    pages = [ROOT / "docs" / "cli.md", ROOT / "docs" / "importers" / "README.md"]
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text() for page in pages)))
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


def without_a_card(peers, monkeypatch):
    """Those that torch's CPU can stand in for, uncompiled."""
    monkeypatch.setattr(card, "stopwatch", lambda device: lambda run, given, seconds: seconds)
    monkeypatch.setattr("torch.compile", lambda function, **settings: function)
    by_torch = [peer for peer in peers if peer.name not in ("DALI", "CV-CUDA")]
    return tuple(replace(peer, devices=("cpu",)) for peer in by_torch)


@pytest.mark.parametrize("name", ON_GPUS)
def test_the_route_for_cuda_with_the_cpu_standing_in(name, monkeypatch):
    pytest.importorskip("torchvision")
    waits = []
    monkeypatch.setattr("torch.cuda.synchronize", waits.append)
    monkeypatch.setattr(contestants, "_on_torch_cuda", lambda device: True)
    monkeypatch.setattr(contestants, "HOST_KINDS", ())
    monkeypatch.setitem(race.__globals__, "HOST_KINDS", ())
    peers = without_a_card(WORKLOADS[name].peers_on("cuda"), monkeypatch)
    workload = replace(
        WORKLOADS[name], exact=replace(WORKLOADS[name].exact, devices=()), peers=peers
    )
    sizes = [(90, 160), (120, 90)] if name == "W2" else [(90, 160)]
    result = race(workload, Row("batch", lambda: cycle(sizes), gpu_batch=2), "cpu", 0)
    assert (result.batch, result.samepix.exact) == (2, True)
    assert list(result.skipped) == ["torch.compile"] * (len(sizes) > 1)
    compared = [peer.max_error is not None for peer in result.peers]
    assert compared == [True] * (len(peers) - len(result.skipped))
    assert len(waits) >= sum(t.calls for t in (result.samepix, *result.peers, result.floor))


JOB_ROWS = {
    "W4-volumes": Row("few", lambda: cycle([(2, 9, 20, 31), (1, 12, 7, 40)]), 2, host_batch=2),
    "W5": Row("few", lambda: cycle([(270, 482)]), 2, unseen=True, host_batch=2),
}


@pytest.mark.parametrize("name", JOB_ROWS)
def test_volumes_and_boxes_have_the_exact_bytes(name, fused_device):
    result = race(replace(WORKLOADS[name], peers=()), JOB_ROWS[name], fused_device, 0)
    assert (result.samepix.exact, result.batch) == (True, 2)


@pytest.mark.parametrize("name", JOB_ROWS)
def test_the_peers_for_volumes_and_boxes_do_the_same_job(name, monkeypatch):
    pytest.importorskip("torchvision")
    # Smooth pixels, since roi_align also blends in what lies just outside a box.
    pixels = smooth((810, 482)).ravel()
    monkeypatch.setattr("samepix.bench.stock.noise", lambda: pixels)
    monkeypatch.setattr("torch.cuda.synchronize", lambda card: None)
    monkeypatch.setattr(contestants, "_on_torch_cuda", lambda device: True)
    monkeypatch.setattr(contestants, "HOST_KINDS", ())
    peers = without_a_card(WORKLOADS[name].peers, monkeypatch)
    workload = replace(WORKLOADS[name], peers=peers, exact=None)
    result = race(workload, JOB_ROWS[name], "cpu", 0)
    assert (result.samepix.exact, result.skipped) == (True, {})
    assert [peer.max_error <= 0.1 for peer in result.peers] == [True] * len(peers)


@pytest.mark.parametrize("workload", SHARING_NAMES[:2], ids=lambda workload: workload.rows[0].name)
def test_accelerate_races_its_original(workload):
    pytest.importorskip("transformers")
    result = race(workload, one_size(400, 600), "cpu", 0)
    assert (result.samepix.exact, result.checked_against) == (True, "transformers on torchvision")
    assert len(result.peers) == 2


@pytest.mark.parametrize(
    ("row", "figure"),
    [
        ("overhead:images", "microseconds for each further image"),
        ("overhead:regions", "microseconds for each further region"),
        ("growth:W2-batch", "memory over the usual size's"),
    ],
)
def test_studies_give_their_figures(row, figure):
    ((workload, row, device, _),) = samepix.bench.cases([row], ["cpu"], peers=False)
    result = workload.study(workload, row, device, 0)
    assert result.samepix.exact
    assert figure in result.figures


def test_no_boxes_are_timed_twice():
    stock = Stock(JOB_ROWS["W5"], "nv12", 2, regions=True)
    seen = [stock.jobs[index][1].tobytes() for _ in range(3) for index in stock.turn()]
    assert len(set(seen)) == 3 * TURN


@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
@pytest.mark.parametrize("kind", warps.MATRICES)
def test_warps_race_opencv(kind, filter):
    workload = warps.workload(kind, filter, (120, 200))
    result = race(workload, one_size(300, 400), "cpu", 0)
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
    result = race(replace(FLIP, peers=peers), SMALL, "cpu", 0)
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
    result = race(replace(FLIP, exact=absent), SMALL, "cpu", 0)
    assert (result.checked_against, result.samepix.exact) == ("reference", True)
    assert result.samepix.speed_over_fastest_peer is None


def test_inputs_cover_all_the_noise_before_one_comes_again():
    stock = Stock(one_size(100, 100), "rgb", None)
    order = [index for _ in range(len(stock.jobs) // TURN) for index in stock.turn()]
    assert order == list(range(len(stock.jobs) // TURN * TURN))
    assert sum(image.nbytes for (image,) in stock.jobs) >= 4 << 20


def test_no_size_of_an_unseen_row_is_timed_twice():
    shapes = []

    def watch(image):
        shapes.append(image.shape)
        return image

    sizes = ((300 + step, 300) for step in range(1000))
    peers = (Peer("first", watch, ()), Peer("second", watch, ()))
    race(replace(FLIP, peers=peers), Row("unseen", lambda: sizes, unseen=True), "cpu", 0)
    checked, timed = shapes[: 2 * TURN], shapes[2 * TURN :]
    assert len(set(timed) - set(checked)) == len(timed) >= 6


def test_new_sizes_never_repeat():
    (row,) = (row for row in WORKLOADS["W2"].rows if row.unseen)
    assert len({*islice(row.sizes(), 20_000), *islice(row.sizes(), 20_000)}) == 40_000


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
    monkeypatch.setattr(demo, "KINDS", ["cpu", "cuda:99"])
    monkeypatch.setattr(sp, "set_threads", lambda count: None)
    assert demo.main() == 0
    out = capsys.readouterr().out
    assert "bytes equal" in out
    assert "skipped cuda:99: " in out
    monkeypatch.setattr(demo, "STD", np.nextafter(demo.STD, np.float32(1)))
    assert demo.main() == 1
    assert "BYTES DIFFER" in capsys.readouterr().out


@pytest.mark.skipif(os.name != "posix", reason="gpu-check uses process groups")
def test_gpu_check_fails_without_its_device():
    command = [sys.executable, ROOT / "tools" / "gpu-check", "--device", "tpu"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "there is no tpu here" in done.stderr
