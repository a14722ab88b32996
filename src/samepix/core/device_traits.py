"""The table of devices and their traits. Other modules test a trait, and never a device's name."""

from typing import NamedTuple

DLPACK_CPU, DLPACK_CUDA = 1, 2  # DLPack's device types


class DeviceTraits(NamedTuple):
    """What is known about a device without opening it.

    Attributes:
        opener: The class or function in `samepix.devices` that opens it. A GPU's takes the name.
        dialect: The key in `kernels.lang.dialects.DIALECTS` of a GPU's kernel language.
        dlpack_type: The DLPack device type of its memory, if other libraries can use that memory.
        has_ordinals: Whether a name such as ``cuda:1`` selects one of several.
        has_pointers: Whether addresses are global. Otherwise each is an offset into a buffer.
        has_float64: Whether kernels can compute in float64.
        has_ieee_floats: Whether float32 follows IEEE 754. Otherwise the driver may flush subnormal
            numbers, fuse operations and round a division differently.
        is_reference: Whether it runs each step in NumPy, rather than in fused kernels.
    """

    opener: str
    dialect: str | None = None
    dlpack_type: int | None = None
    has_ordinals: bool = False
    has_pointers: bool = True
    has_float64: bool = True
    has_ieee_floats: bool = True
    is_reference: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.dialect is not None

    @property
    def is_cuda(self) -> bool:
        """Whether torch, CuPy and ONNX Runtime see its memory as CUDA memory."""
        return self.dlpack_type == DLPACK_CUDA


_WGPU = DeviceTraits(
    "wgpu.open_device", "wgsl", has_pointers=False, has_float64=False, has_ieee_floats=False
)
DEVICES = {
    "reference": DeviceTraits(
        "reference.ReferenceDevice", dlpack_type=DLPACK_CPU, is_reference=True
    ),
    "cpu": DeviceTraits("cpu.CpuDevice", dlpack_type=DLPACK_CPU),
    "cuda": DeviceTraits("cuda.open_device", "cuda", DLPACK_CUDA, has_ordinals=True),
    "vulkan": _WGPU,
    "opengl": _WGPU,
    "metal": _WGPU,
    "dx12": _WGPU,
}
GPU_NAMES = tuple(name for name, traits in DEVICES.items() if traits.is_gpu)


def traits_of(device: str) -> DeviceTraits:
    """Return the traits of the device with this valid name, such as ``cuda:1``."""
    return DEVICES[device.partition(":")[0]]
