"""The size of the processor's cache."""

from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def cache_bytes() -> int:
    """Return the size of the largest CPU cache, or 0 if the system does not report it."""
    sizes = [0]
    for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        with suppress(OSError, ValueError):
            sizes.append(int(path.read_text().strip().removesuffix("K")) << 10)
    return max(sizes)
