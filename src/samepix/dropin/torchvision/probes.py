"""Compares an accelerated transform with its original, without touching the random generators.

A user's own steps are never called here, since they may have state. So each run of known steps is
compared by itself, on every kind of input that it takes.
"""

import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import groupby
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch.utils._pytree import tree_flatten
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from samepix.dropin.options import Options
from samepix.dropin.torchvision.sample import Sample, name_of
from samepix.dropin.torchvision.steps import Runner, all_steps, children_of
from samepix.errors import DeviceError, PipelineError

_SEEDS = range(4)
_SMALL_SIDE = 67
_DIFFERS = "samepix differs from this version of it"
WARPING = ("RandomRotation", "RandomAffine", "RandAugment", "AutoAugment", "TrivialAugmentWide")


def differing_steps(transform: Any, exact: bool) -> dict[int, str]:
    """Return the steps that must be left to the original. Raise if that does not explain all."""
    excluded: dict[int, str] = {}
    runner = Runner(excluded)
    with _generators_restored(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for run in list(_known_runs(transform, runner)):
            leaves = [each for step in run for each in all_steps(step) if children_of(each) is None]
            if _agrees(run, runner) is not True:
                excluded |= {id(x): _DIFFERS for x in leaves if _agrees([x], runner) is False}
                if _agrees(run, runner) is False:
                    names = ", ".join(map(name_of, run))
                    raise PipelineError(
                        f"the transform is refused, since samepix differs from {names}"
                    )
            for leaf in () if exact else leaves:
                stand_in = _float_summing(leaf)
                if stand_in is not None and _agrees([stand_in], runner, exact=False) is False:
                    excluded[id(leaf)] = _DIFFERS
    return excluded


def _float_summing(step: Any) -> Any:
    """Return a single blur or warp that has this step's float sums, if it has any."""
    if name_of(step) in WARPING:
        module = v2 if isinstance(step, v2.Transform) else transforms
        return module.RandomAffine(45, shear=20, interpolation=step.interpolation)
    return step if name_of(step) == "GaussianBlur" else None


def _known_runs(step: Any, runner: Runner) -> Iterator[list[Any]]:
    def is_known(step: Any) -> bool:
        return not any(map(runner.reason_to_exclude, all_steps(step)))

    if is_known(step):
        yield [step]
    elif not runner.reason_to_exclude(step):
        is_chain = name_of(step) in ("Compose", "Sequential", "RandomApply")
        for known, group in groupby(children_of(step) or (), is_known):
            if known and is_chain:
                yield list(group)
            else:
                for child in group:
                    yield from _known_runs(child, runner)


def _agrees(run: Sequence[Any], runner: Runner, exact: bool = True) -> bool | None:
    """Return whether the results are equal, or None if the original takes none of the probes."""
    sizes = [getattr(each, "size", None) for step in run for each in all_steps(step)]
    largest = max([int(np.max(size)) for size in sizes if size is not None], default=0)
    for side in _SMALL_SIDE, max(largest + 5, 3 * _SMALL_SIDE):
        for probes in _probes(side):
            verdicts = [_agrees_on(run, runner, arguments, exact) for arguments in probes]
            if verdicts != [None] * len(probes):
                return False not in verdicts
    return None


def _probes(side: int) -> Iterator[list[tuple[Any, ...]]]:
    """Yield lists of arguments. A later list is for steps that take nothing of an earlier one."""
    height, width = side, side * 4 // 3
    pixels = np.random.default_rng(side).integers(10, 240, (height, width, 3), np.uint8)
    image, tensor = PIL.Image.fromarray(pixels), torch.from_numpy(pixels).permute(2, 0, 1)
    corners = torch.tensor([[0.1, 0.2, 0.7, 0.9], [0.4, 0.3, 0.6, 0.5]]) * side
    target = {
        "boxes": tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(height, width)),
        "masks": tv_tensors.Mask(tensor[:2].contiguous() // 64),
        "labels": torch.arange(2),
    }
    yield [(image,), (tensor,), (image, target)]
    yield [(tensor / 255,), (image.convert("L"),), (tv_tensors.Image(tensor), target)]


def _agrees_on(
    run: Sequence[Any], runner: Runner, arguments: tuple[Any, ...], exact: bool
) -> bool | None:
    for seed in _SEEDS:
        _seed(seed)
        theirs = deepcopy(arguments)
        try:
            for step in run:
                theirs = step(*theirs) if len(arguments) > 1 else (step(*theirs),)
        except Exception:
            return None if seed == _SEEDS[0] else True
        their_next = _next_draws()
        _seed(seed)
        try:
            sample = Sample(deepcopy(arguments), Options(exact=exact))
            runner.run(run, sample)
            ours = sample.value() if len(arguments) > 1 else (sample.value(),)
        except DeviceError:
            raise
        except Exception:  # a version with other attributes or private functions
            return False
        if _next_draws() != their_next or not _equal(ours, theirs, 0 if exact else 1):
            return False
    return True


def _equal(ours: Any, theirs: Any, levels: int) -> bool:
    (own_leaves, own_tree), (leaves, tree) = tree_flatten(ours), tree_flatten(theirs)
    if own_tree != tree:
        return False
    for own, other in zip(own_leaves, leaves, strict=True):
        if type(own) is not type(other):
            return False
        if isinstance(own, PIL.Image.Image):
            own, other = torch.from_numpy(np.array(own)), torch.from_numpy(np.array(other))
        if (own.shape, own.dtype) != (other.shape, other.dtype):
            return False
        if not torch.allclose(own.double(), other.double(), rtol=0, atol=levels, equal_nan=True):
            return False
    return True


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def _next_draws() -> tuple[float, ...]:
    return torch.rand(1).item(), random.random(), np.random.random()


@contextmanager
def _generators_restored() -> Iterator[None]:
    of_torch, of_python, of_numpy = torch.get_rng_state(), random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        torch.set_rng_state(of_torch)
        random.setstate(of_python)
        np.random.set_state(of_numpy)
