"""Classify photos with a timm model, and check the logits against timm's own preprocessing.

    pip install '.[hub]' timm scikit-image
    python examples/classify.py [PHOTO ...]

Without arguments it takes three of scikit-image's sample photos.
"""

import sys
from importlib import resources
from pathlib import Path

import PIL.Image
import PIL.ImageOps
import timm
import torch

import samepix as sp

MODEL = "timm/resnet18.a1_in1k"
SAMPLES = ("chelsea.png", "coffee.png", "rocket.jpg")


def main(photos: list[str]) -> int:
    photos = photos or [str(resources.files("skimage") / "data" / name) for name in SAMPLES]
    net = timm.create_model(f"hf-hub:{MODEL}", pretrained=True).eval().requires_grad_(False)

    pipe = sp.load(f"hf:{MODEL}", like=f"pillow-{PIL.__version__}")
    logits = net(torch.from_dlpack(pipe(photos)))

    labels = timm.data.ImageNetInfo()
    for photo, probabilities in zip(photos, logits.softmax(dim=1), strict=True):
        label = labels.index_to_description(int(probabilities.argmax()))
        print(f"{Path(photo).name}: {label} ({probabilities.max():.0%})")

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    upright = [PIL.ImageOps.exif_transpose(PIL.Image.open(photo)) for photo in photos]
    theirs = net(torch.stack([transform(image.convert("RGB")) for image in upright]))
    equal = torch.equal(logits, theirs)
    print(f"logits equal timm's own: {equal}")
    return 0 if equal else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
