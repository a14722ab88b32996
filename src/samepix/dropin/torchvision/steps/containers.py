"""Steps that hold other steps, and draw which of them run."""

import random
from typing import Any

import numpy as np
import torch

from samepix.dropin.torchvision import draws
from samepix.dropin.torchvision.sample import Sample
from samepix.dropin.torchvision.steps.registry import OPEN_CLIP, TIMM, TORCH, V1, V2, Run, handles


def _transforms(step: Any) -> list[Any]:
    return list(step.transforms)


@handles("Compose", V1, V2, children=_transforms)
def compose(step: Any, sample: Sample, run: Run) -> None:
    run(step.transforms, sample)


@handles("Sequential", TORCH, children=list)
def sequential(step: Any, sample: Sample, run: Run) -> None:
    run(step, sample)


@handles("RandomApply", V1, children=_transforms)
def v1_apply(step: Any, sample: Sample, run: Run) -> None:
    if draws.uniform() <= draws.as_float32(step.p):
        run(step.transforms, sample)


@handles("RandomApply", V2, children=_transforms)
def v2_apply(step: Any, sample: Sample, run: Run) -> None:
    if draws.happens(step.p):
        run(step.transforms, sample)


@handles("RandomChoice", V1, children=_transforms)
def v1_choice(step: Any, sample: Sample, run: Run) -> None:
    run(random.choices(step.transforms, step.p), sample)


@handles("RandomChoice", V2, children=_transforms)
def v2_choice(step: Any, sample: Sample, run: Run) -> None:
    run([step.transforms[torch.tensor(step.p).multinomial(1).item()]], sample)


@handles("RandomOrder", V1, children=_transforms)
def v1_order(step: Any, sample: Sample, run: Run) -> None:
    children = _transforms(step)
    random.shuffle(children)
    run(children, sample)


@handles("RandomOrder", V2, children=_transforms)
def v2_order(step: Any, sample: Sample, run: Run) -> None:
    run([step.transforms[index] for index in draws.permutation(len(step.transforms))], sample)


@handles("color_jitter", OPEN_CLIP, children=lambda step: [step.transf])
@handles("gray_scale", OPEN_CLIP, children=lambda step: [step.transf])
def open_clip_apply(step: Any, sample: Sample, run: Run) -> None:
    if random.random() < step.p:
        run([step.transf], sample)


@handles("RandAugment", TIMM, children=lambda step: list(step.ops))
def timm_rand_augment(step: Any, sample: Sample, run: Run) -> None:
    count, weights = len(step.ops), step.choice_weights
    if weights is None:  # single draws are quicker than `choice`, which makes the same ones
        chosen: Any = [np.random.randint(count) for _ in range(step.num_layers)]
    else:
        chosen = np.random.choice(count, step.num_layers, replace=False, p=weights)
    run([step.ops[index] for index in chosen], sample)


@handles("AutoAugment", TIMM, children=lambda step: [op for ops in step.policy for op in ops])
def timm_auto_augment(step: Any, sample: Sample, run: Run) -> None:
    run(random.choice(step.policy), sample)
