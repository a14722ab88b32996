"""`accelerate` for the transforms of torchvision, timm and open_clip. Its modules import torch.

A call first makes the original's random draws, step by step, and only records what they ask for
(`steps`, `functionals` and `layer`). The pixels are then computed in as few passes as possible.
"""

_LIBRARIES = ("torchvision.transforms.", "timm.data.", "open_clip.transform")
_SEQUENTIAL = "torch.nn.modules.container", "Sequential"


def is_transform(candidate: object) -> bool:
    """Return whether an object's class is, or derives from, a transform of those libraries."""
    return any(
        cls.__module__.startswith((*_LIBRARIES, __name__))
        or (cls.__module__, cls.__name__) == _SEQUENTIAL
        for cls in type(candidate).__mro__
    )
