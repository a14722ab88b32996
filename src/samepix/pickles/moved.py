"""Lets `pickle` find the classes that pickles of format 1 name by modules that have since moved."""

import importlib
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each module as format 1 names it, and the module that now has its classes.
_MODULES = {
    "samepix.arithmetic.opencv": "samepix.arithmetic.resize.opencv",
    "samepix.arithmetic.pillow": "samepix.arithmetic.resize.pillow",
    "samepix.arithmetic.rapidocr_lite": "samepix.arithmetic.resize.rapidocr_lite",
    "samepix.arithmetic.taps": "samepix.arithmetic.resize.taps",
    "samepix.arithmetic.torchvision": "samepix.arithmetic.resize.torchvision",
    "samepix.arithmetic.values": "samepix.arithmetic.normalization",
    "samepix.form": "samepix.core.spec",
    "samepix.geometry": "samepix.core.geometry",
    "samepix.ops.cutting": "samepix.ops.tiling",
    "samepix.ops.framing": "samepix.ops.crop_pad",
    "samepix.ops.recipe": "samepix.ops.lowering",
    "samepix.plan.boxes": "samepix.pickles.format_1",
    "samepix.plan.cuts": "samepix.plan.tiling",
    "samepix.processors": "samepix.dropin",
    "samepix.processors.stand_in": "samepix.dropin.transformers.processor",
    "samepix.testing.values": "samepix.testing.host_arrays",
}
_RENAMED = {"Form": "ImageSpec", "Recipe": "Lowering", "Values": "HostArray"}


class MovedModules:
    """An import hook that serves each old module name as an empty module that forwards lookups."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        current = importlib.import_module(_MODULES[module.__name__])

        def forward(name: str) -> Any:
            return getattr(current, _RENAMED.get(name, name))

        vars(module)["__getattr__"] = forward
