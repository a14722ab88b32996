"""The ways in which other releases of transformers compute differently from the newest."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from itertools import chain, combinations
from typing import TypeVar

Result = TypeVar("Result")


class Quirk(Enum):
    DROPS_ALPHA = auto()  # rather than blending it over white
    BICUBIC_FOR_LANCZOS = auto()  # on the torchvision backend
    LEGACY_NEAREST = auto()  # torchvision's nearest rather than nearest-exact
    RESIZES_AS_V1 = auto()  # with torchvision's first interface, which filters bytes as floats
    TRUNCATES_SIDES = auto()  # Janus does not round them
    CAPS_AFTER_ROUNDING = auto()  # `longest_edge` applies to a size that is already rounded
    GRAY_BACKGROUND = auto()  # Janus pads with 127 rather than with its mean
    TRANSPOSES_GRID = auto()  # Cohere2 chooses its grid for the transposed image
    UNPADDED_FRAME_COUNT = auto()  # a clip's area counts its frames before the last is repeated
    BITS_ARE_WHITE = auto()  # the set bits of an unconverted 1-bit image are 255 rather than 1
    REPORTS_SOURCE_SIZES = auto()  # as SAM's resized sizes
    CONVERTS_OTHERWISE = auto()  # by a rule that samepix lacks, so `load` takes only RGB
    BLENDS_PALETTES = auto()  # a palette's alpha counts too, so `load` takes no palette images
    OPENS_WITH_PILLOW = auto()  # on the torchvision backend too
    KEEPS_BYTES = auto()  # without do_rescale and do_normalize, where others give float32
    THUMBNAIL_IS_BICUBIC = auto()  # Donut's, whatever its filter
    LABELS_SHARE_FILTER = auto()  # segmentation maps are resized with the images' filter


class Quirks:
    """The quirks that apply, and a record of those that were asked about."""

    def __init__(self, active: frozenset[Quirk] = frozenset()) -> None:
        self.active = active
        self.consulted: set[Quirk] = set()

    def __contains__(self, quirk: Quirk) -> bool:
        self.consulted.add(quirk)
        return quirk in self.active


def attempts(
    attempt: Callable[[Quirks], Result], presumed: frozenset[Quirk]
) -> Iterator[tuple[Quirks, Result]]:
    """Yield the result for each set of the quirks that it asks about, ``presumed`` first."""
    relevant: set[Quirk] = set()
    tried: set[frozenset[Quirk]] = set()
    while True:
        ordered = [quirk for quirk in Quirk if quirk in relevant]
        subsets = chain.from_iterable(combinations(ordered, n) for n in range(len(ordered) + 1))
        active = next((each for each in map(frozenset, subsets) if each not in tried), None)
        if active is None:
            return
        quirks = Quirks(active ^ presumed)
        yield quirks, attempt(quirks)
        tried.add(active)
        relevant |= quirks.consulted
