import sys
from pathlib import Path

import PIL.Image
import pytest
import skimage.data

sys.path.append(str(Path(__file__).parents[2] / "tools" / "parity"))


@pytest.fixture(scope="session")
def photo():
    return skimage.data.chelsea()[40:250, 60:391].copy()


@pytest.fixture
def photo_file(photo, tmp_path):
    PIL.Image.fromarray(photo).save(tmp_path / "cat.png")
    return str(tmp_path / "cat.png")
