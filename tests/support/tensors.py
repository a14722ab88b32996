"""Conversions between HWC arrays and torch's CHW tensors."""

import torch
import torchvision

TORCHVISION = f"torchvision-{torchvision.__version__}"


def as_tensor(pixels):
    return torch.from_numpy(pixels).permute(2, 0, 1)


def as_array(tensor):
    """Return a CHW tensor as an HWC array, with bfloat16 as float32."""
    widened = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    return widened.permute(1, 2, 0).numpy()
