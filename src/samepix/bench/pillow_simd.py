"""Loads Pillow-SIMD, which also installs as ``PIL``, from its own folder under another name."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

FOLDER_VARIABLE = "SAMEPIX_PILLOW_SIMD"
_PACKAGE = "PIL_SIMD"


def _load() -> Any:
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder:
        raise ModuleNotFoundError(name=f"Pillow-SIMD (in a folder named by {FOLDER_VARIABLE})")
    spec = importlib.util.spec_from_file_location(_PACKAGE, Path(folder, "PIL", "__init__.py"))
    assert spec is not None and spec.loader is not None
    package = sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    # It numbers its releases as post-releases of Pillow's.
    if ".post" not in package.__version__:
        raise ImportError(f"{folder} holds plain Pillow {package.__version__}")
    return importlib.import_module(f"{_PACKAGE}.Image")


Image = _load()
