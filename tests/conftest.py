"""The devices that tests run on. Absent ones are skipped, unless they were asked for by name."""

import os
import re
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import samepix as sp
from samepix.devices import get_device
from samepix.replay import rows

# Most tests make few calls, and the shared tapes must get their share of those.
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
    """A module that is marked `peers` cannot be imported without them, even to be deselected."""
    if "not peers" in config.option.markexpr and collection_path.match("test_*.py"):
        return bool(_MARKED_PEERS.search(collection_path.read_text("utf-8"))) or None
    return None


def present(name):
    try:
        get_device(name)
    except sp.DeviceError as error:
        (pytest.fail if REQUIRED else pytest.skip)(str(error))
    return name


@pytest.fixture(params=DEVICES, scope="session")
def device(request):
    return present(request.param)


@pytest.fixture(params=[name for name in DEVICES if name != "reference"], scope="session")
def fused_device(request):
    return present(request.param)


@pytest.fixture(params=[n for n in DEVICES if n not in ("reference", "cpu")], scope="session")
def gpu(request):
    return present(request.param)


@pytest.fixture
def threads():
    yield sp.set_threads
    sp.set_threads(None)
