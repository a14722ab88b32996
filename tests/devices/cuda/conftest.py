import pytest

import samepix as sp
from samepix.devices import get_device

# The simulated driver takes over its process, so test_simulated.py runs this folder in a new one.
collect_ignore = ["simulated"]


@pytest.fixture(scope="module")
def real_gpu():
    try:
        description = get_device("cuda").description
    except sp.DeviceError as error:
        pytest.skip(str(error))
    if description.startswith("Simulated"):
        pytest.skip("needs a real GPU")


@pytest.fixture(scope="module")
def torch(real_gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch
