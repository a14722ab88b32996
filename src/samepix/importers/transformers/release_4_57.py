"""The defaults and arithmetic of transformers 4.57, for a config that is loaded without it.

Classes are named by their prefixes. `accelerate` and live processors need none of this, since they
are compared with the installed release.
"""

from typing import Any, NamedTuple

from samepix.importers.common import BILINEAR
from samepix.importers.transformers.processor import square
from samepix.importers.transformers.quirks import Quirk

_NEAREST = 0
_DETECTORS = "ConditionalDetr DeformableDetr Detr GroundingDino RTDetr Yolos"
# For each switch, the Pillow classes that have it. The others ignore it in a config.
_SWITCHES = {
    "do_center_crop": "Beit Bit BridgeTower Chameleon ChineseCLIP CLIP DeiT EfficientNet Flava "
    "Levit Llava LlavaNext MobileNetV1 MobileNetV2 MobileViT OwlViT Perceiver PoolFormer TextNet "
    "Tvp VideoLlava VideoMAE Vivit",
    "do_pad": f"{_DETECTORS} BridgeTower DeepseekVL Donut DPT Emu3 Eomt Idefics2 Idefics3 Janus "
    "Llava LlavaNext LlavaOnevision Mllama Nougat PromptDepthAnything Sam SmolVLM Tvp Vilt "
    "DeepseekVLHybrid Owlv2 Swin2SR",
    "do_convert_rgb": "Aria Bit Blip Chameleon ChineseCLIP CLIP DeepseekVL Emu3 Gemma3 Glm4v "
    "GotOcr2 Idefics2 Idefics3 Janus Llava LlavaNext LlavaOnevision Mllama Ovis2 Pixtral Qwen2VL "
    "Sam Siglip Siglip2 SmolVLM TextNet VideoLlava ViT",
}
_PILLOW_ONLY = "Mllama VideoMAE"
# AutoImageProcessor loads these on torchvision, whatever their config says.
_TORCHVISION_ONLY = "Cohere2Vision DINOv3ViT Lfm2Vl Llama4 PerceptionLM Qwen2VL Sam2"
_BOTH_BACKENDS = "ConvNext DepthPro GLPN LayoutLMv2 LayoutLMv3 Mask2Former MaskFormer Pvt Segformer"
_WITHOUT_SWITCHES = (
    "EfficientLoFTR Idefics LightGlue OneFormer Phi4Multimodal SegGpt SuperGlue SuperPoint VitPose"
)
_IMAGE_CLASSES = " ".join(
    [*_SWITCHES.values(), _TORCHVISION_ONLY, _BOTH_BACKENDS, _WITHOUT_SWITCHES]
)
_VIDEO_CLASSES = (
    "Glm4v InstructBlipVideo InternVL LlavaNextVideo LlavaOnevision Qwen2VL Qwen3VL SmolVLM "
    "VideoLlava"
)
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ConvNext": {"resample": BILINEAR},
    "EfficientNet": {"resample": _NEAREST},
    "MobileViT": {"resample": BILINEAR},
    "OwlViT": {"do_convert_rgb": None},
    "Pvt": {"resample": BILINEAR},
    "Siglip": {"do_convert_rgb": None},
}
_PILLOW_DEFAULTS: dict[str, dict[str, Any]] = {
    "Beit": {"size": square(256), "do_center_crop": True},
    "BridgeTower": {"crop_size": None},
}
_TORCHVISION_DEFAULTS: dict[str, dict[str, Any]] = {"OwlViT": {"do_normalize": None}}
_PILLOW_QUIRKS = {
    Quirk.CAPS_AFTER_ROUNDING: "Mask2Former MaskFormer OneFormer",
    Quirk.CONVERTS_OTHERWISE: "Chameleon Idefics2 Idefics3 Mllama Pixtral SmolVLM",
    Quirk.ROUNDS_LONGER_SIDE: "Eomt",
}
_TORCHVISION_QUIRKS = {
    Quirk.CONVERTS_OTHERWISE: "Chameleon Idefics2",
    Quirk.CROPS_AS_TORCHVISION: "ConvNext",
    Quirk.RESIZES_AS_V1: "Idefics2 Idefics3 SmolVLM",
}
_EVERYWHERE = {
    Quirk.BICUBIC_FOR_LANCZOS,
    Quirk.DROPS_ALPHA,
    Quirk.OPENS_WITH_PILLOW,
    Quirk.THUMBNAIL_IS_BICUBIC,
    Quirk.TRUNCATES_SIDES,
    Quirk.TRANSPOSES_GRID,
    Quirk.UNPADDED_FRAME_COUNT,
}


class Behaviour(NamedTuple):
    """How one class behaves in this release."""

    on_pillow: bool
    defaults: dict[str, Any]  # those that differ from the newest release's
    ignored: list[str]  # the switches that it lacks
    quirks: frozenset[Quirk]


def behaviour_of(name: str, is_fast: bool, has_mean: bool) -> Behaviour | None:
    """Return the behaviour of a class, or None if the release lacks it.

    Args:
        is_fast: Whether the config names the class with the suffix ``Fast``.
        has_mean: Whether it gives ``image_mean``.
    """
    is_video = name.endswith("VideoProcessor")
    prefix = name.removesuffix("VideoProcessor" if is_video else "ImageProcessor")
    if prefix not in (_VIDEO_CLASSES if is_video else _IMAGE_CLASSES).split():
        return None
    if is_video:
        return Behaviour(False, {}, [], frozenset(_EVERYWHERE))
    on_pillow = prefix in _PILLOW_ONLY.split() or not (
        is_fast or prefix in _TORCHVISION_ONLY.split()
    )
    own = _PILLOW_DEFAULTS if on_pillow else _TORCHVISION_DEFAULTS
    ignored = [key for key, names in _SWITCHES.items() if on_pillow and prefix not in names.split()]
    by_class = _PILLOW_QUIRKS if on_pillow else _TORCHVISION_QUIRKS
    quirks = _EVERYWHERE | {quirk for quirk, names in by_class.items() if prefix in names.split()}
    if not has_mean:
        quirks.add(Quirk.GRAY_BACKGROUND)
    defaults = _DEFAULTS.get(prefix, {}) | own.get(prefix, {})
    return Behaviour(on_pillow, defaults, ignored, frozenset(quirks))
