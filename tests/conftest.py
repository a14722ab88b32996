"""Fixtures for devices, threads and limits, and the rules for the markers in pyproject.toml.

A missing device is skipped, unless SAMEPIX_TEST_DEVICES names it. A missing library is skipped,
unless the tests were selected with ``-m peers``.
"""

import os
import re
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import samepix as sp
from samepix.core.device_traits import GPU_NAMES
from samepix.core.limits import LIMITS
from samepix.devices import get_device
from samepix.replay import rows

# Most tests make only a few calls. Share tapes from the second call on, so that they are tested.
rows.PLANNED_SINGLY = 1

# A comma-separated list of devices to test, all of which must then be present.
REQUIRED = [name for name in os.environ.get("SAMEPIX_TEST_DEVICES", "").split(",") if name]
DEVICES = REQUIRED or ["reference", "cpu", "vulkan", "opengl", "cuda"]

_MARKED_PEERS = re.compile(r"^pytestmark = .*pytest.mark.peers", re.MULTILINE)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    if "SAMEPIX_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="samepix-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["SAMEPIX_CACHE"] = folder.name


def pytest_ignore_collect(collection_path, config):
    """Skip importing modules marked `peers` when they are deselected: their imports may fail."""
    if "not peers" in config.option.markexpr and collection_path.match("test_*.py"):
        return bool(_MARKED_PEERS.search(collection_path.read_text("utf-8"))) or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as `slow` the GPU cases of `slow_on_gpus` tests, and the repeat on OpenGL.

    OpenGL runs the same WGSL as Vulkan, so `make test` runs only `opengl_smoke` tests on it.
    """
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        name = params.get("device") or params.get("fused_device") or params.get("gpu")
        is_slow_here = name in GPU_NAMES and item.get_closest_marker("slow_on_gpus")
        is_repeat = name == "opengl" and not item.get_closest_marker("opengl_smoke")
        if is_slow_here or is_repeat:
            item.add_marker(pytest.mark.slow)


def _fail_on_missing_peer(report, config):
    if config.option.markexpr == "peers" and report.skipped:
        reason = str(report.longrepr[-1])
        if "could not import" in reason:
            report.outcome, report.longrepr = "failed", reason
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_on_missing_peer((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_on_missing_peer((yield), item.config)


def require_device(name):
    try:
        get_device(name)
    except sp.DeviceError as error:
        (pytest.fail if REQUIRED else pytest.skip)(str(error))
    return name


@pytest.fixture(params=DEVICES, scope="session")
def device(request):
    return require_device(request.param)


@pytest.fixture(params=[name for name in DEVICES if name != "reference"], scope="session")
def fused_device(request):
    return require_device(request.param)


@pytest.fixture(params=[name for name in DEVICES if name in GPU_NAMES], scope="session")
def gpu(request):
    return require_device(request.param)


@pytest.fixture
def threads():
    """Provide `set_threads`, and restore the default afterwards."""
    yield sp.set_threads
    sp.set_threads(None)


@pytest.fixture
def limits():
    """Provide `set_limits`, and restore the limits afterwards."""
    before = dict(vars(LIMITS))
    yield sp.set_limits
    sp.set_limits(**before)
