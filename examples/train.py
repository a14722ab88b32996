"""Train a small model twice, with a transform and with its accelerated form, to the same losses.

    pip install . torch torchvision scikit-image
    python examples/train.py [FOLDER]

FOLDER has a subfolder of images for each class. By default, scikit-image's sample photos are used.
"""

import shutil
import sys
import tempfile
from importlib import resources
from itertools import chain, islice, repeat
from pathlib import Path

import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import samepix as sp

STEPS = 8
SAMPLES = {"nature": ("chelsea.png", "retina.jpg"), "things": ("coffee.png", "rocket.jpg")}
TRANSFORM = v2.Compose(
    [
        v2.RandomResizedCrop(64),
        v2.RandomHorizontalFlip(),
        v2.TrivialAugmentWide(),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        v2.RandomErasing(0.25),
    ]
)


def train(dataset: ImageFolder) -> list[float]:
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 8, stride=8),
        torch.nn.ReLU(),
        torch.nn.Flatten(),
        torch.nn.Linear(8 * 8 * 8, len(dataset.classes)),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(dataset, batch_size=4, shuffle=True)
    losses = []
    for pixels, labels in islice(chain.from_iterable(repeat(loader)), STEPS):
        loss = torch.nn.functional.cross_entropy(model(pixels), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def copy_samples(root: Path) -> Path:
    for label, names in SAMPLES.items():
        (root / label).mkdir()
        for name in names:
            shutil.copy(str(resources.files("skimage") / "data" / name), root / label)
    return root


def main(arguments: list[str]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments[0] if arguments else copy_samples(Path(scratch))
        original = train(ImageFolder(root, TRANSFORM))
        accelerated = train(ImageFolder(root, sp.accelerate(TRANSFORM), loader=str))
    for step, losses in enumerate(zip(original, accelerated, strict=True)):
        print(step, *losses)
    return 0 if original == accelerated else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
