"""The contract that a device meets."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from samepix.errors import DeviceError
from samepix.form import Form
from samepix.memory import View, dense_strides
from samepix.plan.boxes import AnyPlan
from samepix.planes import Planes


class Task(NamedTuple):
    """Images of one array that share a plan, or regions of one image, and where the results go.

    Views are NHWC, or for volumes NHWCD.
    """

    plan: AnyPlan
    planes: Planes
    target: View


def between_stages(form: Form, place: str) -> View:
    """How one image lies in scratch memory, from address 0."""
    axes = "DHWC" if form.stacked else "HWC"
    shape = (1, *form._replace(axes=axes).shape)
    view = View(0, shape, dense_strides(shape, form.dtype), form.dtype, place, None).as_nhwc(axes)
    return view.restrided(0, view.shape[:5], view.strides[:5])


class Device(Protocol):
    name: str
    place: str  # the name of its memory, which `cpu` and `reference` share
    chunk_bytes: int  # how much decoded input it likes to be given at once

    @property
    def description(self) -> str:
        """The hardware or driver behind the name."""

    def stream(self, stream: object) -> Any:
        """Check the caller's stream, and give it in the form that the methods below take."""

    def allocate(self, nbytes: int, stream: Any) -> tuple[int, object]:
        """The address and owner of memory that is reused only after the owner is dropped."""

    def run(self, tasks: Sequence[Task], stream: Any) -> None:
        """Do the work, or queue it. Host inputs have been read when this returns."""


def no_stream(device: str, stream: object) -> None:
    if stream is not None:
        raise DeviceError(f"{device} has no streams", hint="stream= is for device='cuda'")
