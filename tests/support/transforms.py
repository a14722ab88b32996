"""Compares an accelerated transform with its original, from the same seeds."""

import copy
import random

import numpy as np
import PIL.Image
import skimage.data
import torch
from torch.utils._pytree import tree_flatten

from samepix.dropin.options import Options
from samepix.dropin.torchvision.transform import AcceleratedTransform

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PHOTO = skimage.data.astronaut()


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def generator_states():
    name, key, *rest = np.random.get_state()
    return torch.get_rng_state().tolist(), random.getstate(), name, key.tolist(), rest


def unverified(transform, **options):
    """Accelerate without the first comparison, which would hide a wrong step by passing it on."""
    return AcceleratedTransform(transform, Options(**options), is_verified=True)


def pixels(seed, low=40, high=90):
    """Return a part of a photo or noise, of a size that depends on the seed."""
    generator = np.random.default_rng(seed)
    height, width = generator.integers(low, high, 2)
    if seed % 3 == 0:
        return generator.integers(0, 256, (height, width, 3), np.uint8)
    top, left = generator.integers(0, 512 - high, 2)
    return _PHOTO[top : top + height, left : left + width].copy()


def as_tensor(array):
    return torch.from_numpy(array).permute(2, 0, 1)


INPUTS = {
    "pillow": PIL.Image.fromarray,
    "gray": lambda array: PIL.Image.fromarray(array[..., 1]),
    "tensor": as_tensor,
    "planar": lambda array: as_tensor(array).contiguous(),
    "gray tensor": lambda array: as_tensor(array)[1:2],
    "float": lambda array: as_tensor(array).contiguous() / 255,
}


def assert_same(ours, theirs, atol=0):
    (own_leaves, own_tree), (leaves, tree) = tree_flatten(ours), tree_flatten(theirs)
    assert own_tree == tree
    for own, other in zip(own_leaves, leaves, strict=True):
        assert type(own) is type(other)
        if isinstance(own, PIL.Image.Image):
            assert own.mode == other.mode
            own, other = torch.from_numpy(np.array(own)), torch.from_numpy(np.array(other))
        if isinstance(own, torch.Tensor):
            assert vars(own) == vars(other)  # the format and the canvas of boxes
            torch.testing.assert_close(own, other, rtol=0, atol=atol)
        else:
            assert np.array_equal(own, other)


def assert_agree(fast, transform, make_arguments, seeds=range(8), atol=0):
    """Check the results, the generators afterwards, and that the inputs are left alone."""
    for seed in seeds:
        arguments = make_arguments(seed)
        arguments = arguments if isinstance(arguments, tuple) else (arguments,)
        untouched = copy.deepcopy(arguments)
        seed_all(seed)
        expected, states = transform(*copy.deepcopy(arguments)), generator_states()
        seed_all(seed)
        assert_same(fast(*arguments), expected, atol)
        assert generator_states() == states
        assert_same(arguments, untouched)
