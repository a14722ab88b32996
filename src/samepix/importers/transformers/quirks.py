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
    ROUNDS_LONGER_SIDE = auto()  # EoMT does not truncate it
    CROPS_AS_TORCHVISION = auto()  # ConvNeXt rounds half of an odd margin to even
    ANTIALIASES = auto()  # RF-DETR's resize
    FILLS_AS_BUILT = auto()  # LLaVA pads with its own mean rather than with the call's
    ALWAYS_PADS = auto()  # Pixtral has no `do_pad`
    POOLS_ACROSS_IMAGES = auto()  # Molmo 2 numbers the patches of all images together
    GRAYS_WHOLE_STACKS = auto()  # a gray image is converted too, if one of its size has colour
    GRAY_BACKGROUND = auto()  # Janus and OWLv2 pad with mid-gray
    TRANSPOSES_GRID = auto()  # Cohere2 chooses its grid for the transposed image
    UNPADDED_FRAME_COUNT = auto()  # a clip's area counts its frames before the last is repeated
    TESTS_PADDED_FRAME_COUNT = auto()  # yet that area is tested with the repeated frame
    BITS_ARE_WHITE = auto()  # the set bits of an unconverted 1-bit image are 255 rather than 1
    REPORTS_SOURCE_SIZES = auto()  # as SAM's resized sizes
    CONVERTS_OTHERWISE = auto()  # by a rule that samepix lacks, so `load` takes only RGB
    BLENDS_PALETTES = auto()  # a palette's alpha counts too
    OPENS_WITH_PILLOW = auto()  # on the torchvision backend too
    IGNORES_ORIENTATION = auto()  # of the files that the torchvision backend opens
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


def attempts(attempt: Callable[[Quirks], Result]) -> Iterator[tuple[Quirks, Result]]:
    """Yield the result for each set of the quirks that it asks about, the smallest sets first."""
    relevant: set[Quirk] = set()
    tried: set[frozenset[Quirk]] = set()
    while True:
        ordered = [quirk for quirk in Quirk if quirk in relevant]
        subsets = chain.from_iterable(combinations(ordered, n) for n in range(len(ordered) + 1))
        active = next((each for each in map(frozenset, subsets) if each not in tried), None)
        if active is None:
            return
        quirks = Quirks(active)
        yield quirks, attempt(quirks)
        tried.add(active)
        relevant |= quirks.consulted
