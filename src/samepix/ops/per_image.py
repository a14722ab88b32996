"""`PerImage`: an argument that differs from one image of a call to the next."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from samepix.errors import PipelineError

_MAX_DEPTH = 3  # a list of matrices
_MAX_SHOWN = 8


@dataclass(frozen=True, repr=False)
class PerImage:
    """One value of a numeric argument for each image of a call, or for each of its regions.

    Args:
        values: A list or an array. Each item is what the argument takes for one image.

    Examples:
        >>> pipe = sp.Pipeline(sp.CenterCrop(sp.PerImage([100, 200])))
        >>> [row.shape for row in pipe(["cat.jpg", "cat.jpg"])]
        [(100, 100, 3), (200, 200, 3)]
    """

    values: Any

    def __post_init__(self) -> None:
        values = _frozen(self.values, _MAX_DEPTH)
        if not isinstance(values, tuple) or all(value is None for value in values):
            raise PipelineError(
                f"PerImage takes a list with a value for each image, not {self.values!r}"
            )
        object.__setattr__(self, "values", values)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.values[:_MAX_SHOWN]))
        more = f", ... {len(self):,} in all" if len(self) > _MAX_SHOWN else ""
        return f"PerImage([{shown}{more}])"


def _frozen(value: Any, depth: int) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if depth and isinstance(value, list | tuple | range):
        return tuple([_frozen(item, depth - 1) for item in value])
    if value is None or (isinstance(value, Real) and not isinstance(value, bool)):
        return value
    raise PipelineError(f"PerImage holds numbers, lists of them or matrices, not {value!r}")
