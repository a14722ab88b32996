"""An ONNX node, and the row of the operator table that says how to run it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from samepix.errors import DeviceError, InputError, SamepixError
from samepix.executor.tensors import ShapeError


@dataclass
class Node:
    kind: str
    inputs: list[str]  # an omitted input has an empty name
    outputs: list[str]
    attributes: dict[str, Any]
    opset: int
    name: str
    on_host: Callable[..., list[Any]] | None = None  # set for shape arithmetic

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def integers(self, attribute: str, given: Any) -> list[int]:
        """Return a list that is an attribute in older opsets, and an input in newer ones."""
        return [int(n) for n in (self.get(attribute, ()) if given is None else given.ravel())]

    def __str__(self) -> str:
        return f"the {self.kind} node {self.name!r}"


class Operator(NamedTuple):
    """An ONNX operator. ``lower(recorder, node, *inputs)`` returns its output, or a list."""

    lower: Callable[..., Any]
    settings: tuple[int, ...] = ()  # the inputs that must be known on the host
    elementwise: bool = False
    wide: bool = False  # its results overflow float16 too easily to be stored in it
    floats_only: bool = False  # although ONNX allows it integers


@contextmanager
def naming_errors(node: object, kind: type[SamepixError] = InputError) -> Iterator[None]:
    """Add the node's name to any error. Errors not about shapes or memory become ``kind``."""
    try:
        yield
    except SamepixError:
        raise
    except MemoryError as error:
        raise DeviceError(f"{node} needs more memory than the host has: {error}") from error
    except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        kind = InputError if isinstance(error, ShapeError) else kind
        raise kind(f"{node} cannot run: {cause}") from error
