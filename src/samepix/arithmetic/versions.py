"""Resolves a ``like=`` name, with or without a version, to the name of a known arithmetic."""

import inspect
import re
import warnings
from collections.abc import Mapping
from typing import NamedTuple

from samepix.errors import PipelineError, one_of

Version = tuple[int, int]


class Releases(NamedTuple):
    """The releases of a library that its rules were tested against."""

    oldest: Version
    # The last minor release of each major one. A major version alone always means that release,
    # and the bare name always means `bare`, so these entries never change.
    last_minor: Mapping[int, int]
    bare: Version


_RELEASES = {
    "pillow": Releases((9, 5), {9: 5, 10: 4, 11: 3, 12: 3, 13: 0}, bare=(13, 0)),
    "opencv": Releases((4, 10), {4: 14, 5: 1}, bare=(5, 1)),
    "torchvision": Releases((0, 29), {0: 29}, bare=(0, 29)),
    "transformers": Releases((5, 27), {5: 27}, bare=(5, 27)),
    "rapidocr": Releases((3, 10), {3: 10}, bare=(3, 10)),
    "dali": Releases((2, 4), {2: 4}, bare=(2, 4)),
    "mmcv": Releases((2, 2), {2: 2}, bare=(2, 2)),
}
_INTERNAL_PACKAGES = ("samepix", "dataclasses")
_VERSIONED = re.compile(r"([a-z]+)(?:-(\d{1,4})(?:\.(\d{1,4})(?:[.+a-z][\w.+]*)?)?)?")

# An op's choices of `like`: for each library, the first release and the name of each arithmetic.
VersionTable = Mapping[str, Mapping[Version, str]]
ALWAYS: Version = (0, 0)


def unversioned(*names: str) -> VersionTable:
    """Return the choices for libraries whose arithmetic is the same in every release."""
    return {name: {ALWAYS: name} for name in names}


def library_of(like: str) -> str:
    """Return a resolved name without its version."""
    name, _, suffix = like.partition("-")
    return name if suffix[:1].isdigit() else like


def resolve(like: object, choices: VersionTable) -> str:
    """Return the canonical name of the arithmetic that ``like`` names. It resolves to itself."""
    if isinstance(like, str) and any(like in versions.values() for versions in choices.values()):
        return like
    match = _VERSIONED.fullmatch(like) if isinstance(like, str) else None
    if match is None or match[1] not in choices or match[1] not in _RELEASES:
        library = next(name for name in choices if name in _RELEASES)
        major, minor = _RELEASES[library].bare
        raise PipelineError(
            f"like must be {one_of(choices)}, where a library may have a version "
            f"as in '{library}-{major}.{minor}', not {like!r}"
        )
    version = _version(*match.groups())
    versions = choices[match[1]]
    return versions[max(first for first in versions if first <= version)]


def _version(library: str, major: str | None, minor: str | None) -> Version:
    releases = _RELEASES[library]
    if major is None:
        return releases.bare
    version = int(major), releases.last_minor.get(int(major), 0) if minor is None else int(minor)
    newest = max(releases.last_minor.items())
    last_of_major = version[0], releases.last_minor.get(version[0], version[1])
    nearest = max(min(version, last_of_major, newest), releases.oldest)
    if nearest != version:
        warnings.warn(
            f"samepix has not been checked against {library} {version[0]}.{version[1]}; "
            f"using the arithmetic of {nearest[0]}.{nearest[1]}, the nearest that it knows",
            stacklevel=_levels_to_caller(),
        )
    return nearest


def _levels_to_caller() -> int:
    """Return the ``stacklevel`` of the user's line, however many samepix calls built the op."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _INTERNAL_PACKAGES:
        frame, level = frame.f_back, level + 1
    return level
