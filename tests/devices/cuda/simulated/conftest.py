import sys

import pytest

from samepix import devices

SETTINGS = [
    *("version", "architecture", "total", "capacity", "pinned_capacity", "watchdog", "gate_open"),
    *("capturing", "global_capture", "blocking_capture"),
]


@pytest.fixture(autouse=True)
def fresh_devices(simulator, monkeypatch):
    """Each test opens its own devices, with empty pools, and must leave no context current."""
    from tests.support.cuda_simulator import other_library

    monkeypatch.setattr(devices, "_opened", {})
    for name, module in other_library.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    settings = {name: simulator[name] for name in SETTINGS}
    yield
    for name, value in settings.items():
        simulator[name] = value
    assert int(other_library.cuda("cuCtxGetCurrent")) == 0
    for gpu in (0, 1):
        other_library.finish(gpu=gpu)


@pytest.fixture
def streams(simulator):
    """Provide three streams of the first GPU."""
    from tests.support.cuda_simulator.other_library import cuda, new_stream, on_gpu

    made = [new_stream() for _ in range(3)]
    yield made
    with on_gpu():
        for stream in made:
            cuda("cuStreamDestroy", stream)


@pytest.fixture(params=[13050, 12020], ids=["new-driver", "driver-without-fences"])
def any_driver(request, simulator, monkeypatch):
    from samepix.devices.cuda import driver

    simulator["version"] = request.param
    monkeypatch.setattr(driver, "usable_architecture", lambda gpu: 90)
