"""What importers share: parsing a config, tracking which keys were read, and their result."""

import json
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from samepix.errors import InputError, PipelineError, one_of
from samepix.ops import Op

Custom = Mapping[str, Callable[[dict[str, Any]], Op | Sequence[Op]]]

# Label lists and alphabets make real configs a few megabytes.
MAX_BYTES = 16 << 20
_MAX_YAML_VALUES = 1 << 20
YAML_SUFFIXES = (".yml", ".yaml")
_KIND_NAMES: dict[type | None, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "a mapping",
    None: "null",
}


class Imported(NamedTuple):
    """A tool's preprocessing, as ops."""

    ops: Sequence[Op]
    assumed: Sequence[str] = ()  # a line for each default that was assumed, for `explain`
    orient: bool = True
    bits: int | None = None


def custom_example(name: str, ops: str = "[ops]") -> str:
    return f"load(..., custom={{{name!r}: lambda settings: {ops}}})"


class Request(NamedTuple):
    """The options that an importer gets in addition to the source."""

    like: str | None = None
    custom: Custom = MappingProxyType({})
    # Parses the named file in the config's folder, or returns None if there is no such file.
    read_sibling: Callable[[str], Any] = lambda name: None
    called: set[str] | None = None  # records the entries of `custom` that were used

    def custom_ops(self, name: str, settings: Mapping[str, Any], what: str = "step") -> list[Op]:
        """Return the caller's ops for something unsupported, or raise if there are none."""
        if name not in self.custom:
            raise PipelineError(
                f"the {what} {name!r} is not understood, and may change pixels",
                hint=f"say what it does with {custom_example(name)}",
            )
        if self.called is not None:
            self.called.add(name)
        result = self.custom[name](dict(settings))
        ops = [result] if isinstance(result, Op) else result
        if not isinstance(ops, list | tuple) or not all(isinstance(op, Op) for op in ops):
            raise PipelineError(
                f"custom[{name!r}] must return a list of ops, which may be empty, "
                f"not {reprlib.repr(result)}"
            )
        return list(ops)


class Config:
    """A mapping in a config, which records the defaults assumed and the keys not yet read.

    A ``kind`` is any of ``bool``, ``int``, ``float`` (any number), ``str``, ``list``, ``dict``
    and ``None``. Without one, every value is accepted.

    Args:
        values: The parsed mapping.
        name: Its name in messages, such as ``Resize``; empty for a whole file.
        assumed: The list that records defaults, shared by all the mappings of one config.
    """

    def __init__(self, values: object, name: str = "", assumed: list[str] | None = None) -> None:
        if not isinstance(values, Mapping):
            raise PipelineError(
                f"{name or 'the config'} must be a mapping of keys, not {reprlib.repr(values)}"
            )
        self.values: Mapping[str, Any] = values
        self.name = name
        self.assumed = [] if assumed is None else assumed
        self._read: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def require(self, key: str, *kinds: type | None) -> Any:
        """Return the value of a key that has no default."""
        if key not in self.values:
            raise PipelineError(f"the key {self.path(key)!r} is missing")
        self._read.add(key)
        value = self.values[key]
        if kinds and not any(_is_kind(value, kind) for kind in kinds):
            wanted = " or ".join(_KIND_NAMES[kind] for kind in kinds)
            raise PipelineError(f"{self.path(key)} must be {wanted}, not {reprlib.repr(value)}")
        return value

    def get(self, key: str, default: Any, *kinds: type | None) -> Any:
        """Return the value of a key, or the tool's default, which `explain` then lists."""
        if key in self.values:
            return self.require(key, *kinds)
        self.assume(f"{self.path(key)} = {default!r}")
        return default

    def filled(self, key: str, default: Any, *kinds: type) -> Any:
        """Return the value as `get` does, for a tool that treats null as the default."""
        if (value := self.optional(key, *kinds)) is not None:
            return value
        self.assume(f"{self.path(key)} = {default!r}")
        return default

    def optional(self, key: str, *kinds: type) -> Any:
        """Return the value of a key, or None if it is absent. `explain` does not list it."""
        return self.require(key, *kinds, *([None] if kinds else [])) if key in self else None

    def choice(self, key: str, default: Any, choices: Collection[Any]) -> Any:
        """Return the value as `get` does, and refuse one that is not among ``choices``."""
        value = self.get(key, default)
        if not any(value == choice for choice in choices):
            raise PipelineError(
                f"{self.path(key)} is {reprlib.repr(value)}, which is not supported",
                hint=f"it may be {one_of(choices)}",
            )
        return value

    def section(self, key: str) -> "Config":
        """Return the mapping under a key. It needs its own call to `finish`."""
        return Config(self.require(key), self.path(key), self.assumed)

    def ignore(self, *keys: str) -> None:
        """Mark keys that are known to change no pixel as read."""
        self._read.update(keys)

    def assume(self, line: str) -> None:
        if line not in self.assumed:
            self.assumed.append(line)

    def has_read(self, key: str) -> bool:
        return key in self._read

    def finish(self, request: Request | None = None) -> list[Op]:
        """Refuse the first key that nothing has read or ignored.

        With ``request``, its ``custom`` may handle such keys, and their ops are returned.
        """
        unread = [str(key) for key in self.values if key not in self._read]
        if request is not None:
            return [op for key in unread for op in request.custom_ops(key, self.values, "key")]
        if unread:
            raise PipelineError(
                f"the key {self.path(unread[0])!r} is not understood, and may change pixels",
                hint=f"say what the step does with {custom_example(self.name)}",
            )
        return []

    def path(self, key: str) -> str:
        return f"{self.name}.{key}" if self.name else key


def _is_kind(value: object, kind: type | None) -> bool:
    if kind is None:
        return value is None
    if isinstance(value, bool):
        return kind is bool
    alike: dict[type, tuple[type, ...]] = {float: (int, float), list: (list, tuple)}
    return isinstance(value, alike.get(kind, kind))


def read_document(path: Path, shown: str) -> Any:
    """Parse a JSON file, or a YAML file if its suffix says so. Messages call it ``shown``."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {shown}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise PipelineError(f"{shown} is over {MAX_BYTES >> 20} MiB, so it is not a config")
    return (parse_yaml if path.suffix.lower() in YAML_SUFFIXES else parse_json)(data, shown)


def parse_json(data: bytes, shown: str) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except PipelineError as error:
        raise error._replace(file=shown) from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise PipelineError(f"{shown}, {place}: not valid JSON: {error.msg}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PipelineError(
            f"{shown}, line {line}: not valid JSON: it is not {error.encoding} text"
        ) from None
    except (ValueError, RecursionError) as error:
        raise PipelineError(f"{shown}: not valid JSON: {error}") from None


def parse_yaml(data: bytes, shown: str) -> Any:
    """Parse plain data only: a tag that would build a Python object is an error."""
    import yaml

    class Loader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node, seen = super().compose_mapping_node(anchor), set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    cause = f"the key {key.value!r} is given twice; keep one"
                    raise yaml.MarkedYAMLError(problem=cause, problem_mark=key.start_mark)
                seen.add(key.value)
            return node

    try:
        document = yaml.load(data, Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise PipelineError(f"{shown}{place}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        # PyYAML raises Python's built-in errors for a scalar that does not fit its tag.
        cause = str(error).partition("\n")[0]
        raise PipelineError(f"{shown}: not valid YAML: {cause}") from None
    if not _is_small(document):
        raise PipelineError(f"{shown} has aliases that expand to over a million values")
    return document


def _is_small(document: Any) -> bool:
    waiting, count = [document], 0
    while waiting and count <= _MAX_YAML_VALUES:
        value = waiting.pop()
        if isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
            count += len(value)
    return not waiting


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise PipelineError(f"the key {key!r} is given twice", hint="keep one")
        mapping[key] = value
    return mapping
