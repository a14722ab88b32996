"""Lists a JPEG file's scans, to count them and to check that they cover the whole image."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from samepix.errors import InputError

MAX_SCANS = 500  # encoders write about ten, and each one costs a pass over the whole image
END, START_OF_SCAN = 0xD9, 0xDA
_SEGMENT_OR_END = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_COEFFICIENTS = 64


class Scan(NamedTuple):
    parameters: bytes
    start: int  # of its coded data
    end: int
    is_closed: bool = False  # by the marker that ends the image


def scans_in(data: bytes) -> Iterator[Scan]:
    """Yield the scans of the first image."""
    position, scan = 2, None
    while (found := _SEGMENT_OR_END.search(data, position)) and found[0][1] != END:
        body = found.end() + 2
        position = found.end() + max(int.from_bytes(data[found.end() : body]), 2)
        if found[0][1] == START_OF_SCAN and body + 3 < position <= len(data):
            if scan:
                yield scan
            after = _SEGMENT_OR_END.search(data, position)
            scan = Scan(data[body:position], position, after.start() if after else len(data))
            position = scan.end
    if scan:
        yield scan._replace(is_closed=found is not None)


def check_scans(data: bytes) -> None:
    """Reject a file that would keep libjpeg busy for minutes, during which no signal is handled."""
    if data.count(bytes([0xFF, START_OF_SCAN])) <= MAX_SCANS:
        return
    # Metadata and whatever follows the image may hold the same two bytes.
    if any(index == MAX_SCANS for index, _ in enumerate(scans_in(data))):
        raise InputError(
            f"it is a JPEG with more than {MAX_SCANS} scans, which could take minutes to decode",
            hint="encoders write about 10",
        )


def has_every_coefficient(scans: Sequence[Scan], components: int, is_progressive: bool) -> bool:
    finished: defaultdict[int, int] = defaultdict(int)  # a bit for each coefficient
    for scan in scans:
        first, last, shifts = scan.parameters[-3:] if is_progressive else (0, _COEFFICIENTS - 1, 0)
        band = (1 << min(last + 1, _COEFFICIENTS)) - 1 >> first << first
        for component in scan.parameters[1:-3:2]:
            finished[component] &= ~band
            if shifts & 0x0F == 0:  # the scan includes the lowest bit
                finished[component] |= band
    return sum(each.bit_count() for each in finished.values()) >= components * _COEFFICIENTS
