"""The processor classes that give one array for each image, by the prefix of their names."""

from functools import partial
from typing import Any

from samepix.importers.common import BICUBIC, BILINEAR, CLIP, HALVES, IMAGENET, LANCZOS
from samepix.importers.transformers import families
from samepix.importers.transformers.processor import (
    Processor,
    converting,
    defaults,
    shorter,
    square,
)

_CLIP = converting(shorter(224), BICUBIC, CLIP, crop=224)
_MOBILENET = defaults(shorter(256), BILINEAR, HALVES, crop=224)
_DETR = defaults(
    {"shortest_edge": 800, "longest_edge": 1333}, BILINEAR, IMAGENET, do_pad=True, max_size=1333
)
_ANNOTATIONS = ("format", "do_convert_annotations", "return_segmentation_masks")
_MASK_SIZES = ("mask_size", "mask_pad_size")
_LABEL_KEYS = ("ignore_index", "num_labels", "pad_size")
_MASKFORMER = Processor(
    families.maskformer, _DETR | {"size_divisor": 32}, "maskformer", "images, mask", _LABEL_KEYS
)
_CODEBOOK = ("size", "resample", "crop_size", "rescale_factor", "image_mean", "image_std")
_CODEBOOK_STEPS = ("resize", "center_crop", "rescale", "map_pixels", "normalize")
_FLAVA_KEYS = (
    *("input_size_patches", "total_mask_patches"),
    *(f"mask_group_{end}_{key}" for end in ("min", "max") for key in ("patches", "aspect_ratio")),
    *(f"codebook_{key}" for key in _CODEBOOK),
    *(f"codebook_do_{step}" for step in _CODEBOOK_STEPS),
)
_OCR_KEYS = ("apply_ocr", "ocr_lang", "tesseract_config")
_JANUS = defaults(384, BICUBIC, CLIP, min_size=14, do_pad=True)
_DOCLAYOUT = defaults(800, BICUBIC, ((0, 0, 0), (1, 1, 1)))
_IMAGENET_BGR = IMAGENET[0][::-1], IMAGENET[1][::-1]
_BRIDGETOWER = defaults(shorter(288), BICUBIC, CLIP, do_pad=True, size_divisor=32)
_BRIDGETOWER |= {"do_center_crop": True, "crop_size": shorter(288)}
_CHM = defaults(384, BICUBIC, ((0.42, 0.411, 0.296), (0.213, 0.156, 0.143)), do_resize=False)
_CHM |= {"do_pad": True, "ensure_multiple_of": 16, "keep_aspect_ratio": True, "size_divisor": 16}
_PI0 = converting({"max_height": 224, "max_width": 224}, BICUBIC, HALVES, default_to_square=False)
_PI0 |= {"do_pad": True, "pad_size": square(224)}
_TIPS = converting(448, BILINEAR, None)


_standard = partial(Processor, families.standard)
_like_janus = partial(Processor, families.janus, _JANUS, other_keys=("background_color",))
_like_sam2 = partial(_standard, returns="sam", other_keys=_MASK_SIZES)
_with_ocr = partial(Processor, other_keys=_OCR_KEYS)


def _like_detr(model_types: str, family: Any = families.detr) -> Processor:
    keys = (*_ANNOTATIONS, "pad_and_return_pixel_mask")
    return Processor(family, _DETR, model_types, "images, mask", keys)


PLAIN = {
    "Beit": Processor(
        families.unpadded,
        defaults(224, BICUBIC, HALVES, crop_size=square(224)),
        "beit data2vec-vision",
    ),
    "Bit": _standard(_CLIP, "bit dinov2 focalnet hiera pixio"),
    "Blip": _standard(converting(384, BICUBIC, CLIP), "blip blip-2 instructblip"),
    "BridgeTower": Processor(families.bridgetower, _BRIDGETOWER, "bridgetower", "images, mask"),
    "CHMv2": Processor(families.dpt, _CHM, "chmv2"),
    "CLIP": Processor(
        families.clip,
        _CLIP,
        "clip aimv2 aimv2_vision_model altclip florence2 git groupvit kosmos-2 metaclip_2 mlcd "
        "vipllava xclip",
    ),
    "Chameleon": _standard(
        converting(
            shorter(512), LANCZOS, ((1.0,) * 3, (1.0,) * 3), rescale_factor=0.0078, crop=512
        ),
        "chameleon",
    ),
    "ChineseCLIP": _standard(_CLIP, "chinese_clip"),
    "ConditionalDetr": _like_detr("conditional_detr"),
    "ConvNext": Processor(
        families.convnext,
        defaults(shorter(384), BICUBIC, HALVES, crop_pct=0.875),
        "convnext convnextv2 cvt regnet resnet",
    ),
    "DPT": Processor(
        families.dpt,
        defaults(384, BICUBIC, HALVES, ensure_multiple_of=1, keep_aspect_ratio=False),
        "dpt depth_anything",
        other_keys=("size_divisor",),
    ),
    "DeepseekVL": _like_janus("deepseek_vl"),
    "DeformableDetr": _like_detr("deformable_detr lw_detr"),
    "DeiT": _standard(defaults(256, BICUBIC, HALVES, crop=224), "deit"),
    "Detr": _like_detr("detr omdet-turbo table-transformer"),
    "EfficientNet": Processor(
        families.efficientnet,
        defaults(346, BICUBIC, HALVES, crop_size=square(289), include_top=True),
        "efficientnet align",
    ),
    "Eomt": Processor(
        families.eomt,
        defaults({"shortest_edge": 640, "longest_edge": 640}, BILINEAR, IMAGENET),
        "eomt",
        "eomt",
        ("ignore_index",),
    ),
    "Flava": Processor(
        families.flava, defaults(224, BICUBIC, CLIP, crop=224), "flava", other_keys=_FLAVA_KEYS
    ),
    "GLPN": Processor(families.glpn, defaults(None, BILINEAR, None, size_divisor=32), "glpn"),
    "GroundingDino": _like_detr("grounding-dino mm-grounding-dino"),
    "Idefics": Processor(
        families.idefics,
        converting(224, BICUBIC, CLIP),
        "idefics",
        other_keys=("image_num_channels", "image_size"),
    ),
    "Janus": _like_janus("janus"),
    "LayoutLMv2": _with_ocr(
        families.layoutlm_v2, defaults(224, BILINEAR, None), "layoutlmv2 layoutxlm"
    ),
    "LayoutLMv3": _with_ocr(
        families.layoutlm_v3, defaults(224, BILINEAR, HALVES), "layoutlmv3 udop"
    ),
    "Levit": Processor(
        families.levit, defaults(shorter(224), BICUBIC, IMAGENET, crop=224), "levit"
    ),
    "Llava": Processor(families.llava, _CLIP, "llava"),
    "Mask2Former": _MASKFORMER._replace(model_types="mask2former"),
    "MaskFormer": _MASKFORMER,
    "MobileNetV1": _standard(_MOBILENET, "mobilenet_v1"),
    "MobileNetV2": Processor(families.unpadded, _MOBILENET, "mobilenet_v2"),
    "MobileViT": Processor(
        families.mobilevit,
        defaults(shorter(224), BICUBIC, None, crop=256, do_flip_channel_order=True),
        "mobilevit mobilevitv2",
    ),
    "OneFormer": Processor(
        families.oneformer,
        converting(_DETR["size"], BILINEAR, IMAGENET),
        "oneformer",
        "oneformer",
        (*_LABEL_KEYS, "repo_path", "class_info_file", "num_text", "metadata", "task_inputs"),
    ),
    "OwlViT": _standard(converting(768, BICUBIC, CLIP, crop_size=square(768)), "owlvit"),
    "PI0": _standard(_PI0, "pi0 pi05"),
    "PPChart2Table": _standard(defaults(1024, BICUBIC, CLIP), "pp_chart2table"),
    "PPDocLayoutV2": Processor(families.pp_doclayout, _DOCLAYOUT, "pp_doclayout_v2"),
    "PPDocLayoutV3": Processor(families.pp_doclayout, _DOCLAYOUT, "pp_doclayout_v3"),
    "PPLCNet": Processor(
        families.pp_lcnet,
        defaults(256, BILINEAR, _IMAGENET_BGR, crop=224, resize_short=256, size_divisor=1),
        "pp_lcnet",
    ),
    "Perceiver": Processor(
        families.perceiver, defaults(224, BICUBIC, IMAGENET, crop=256), "perceiver"
    ),
    "PoolFormer": Processor(
        families.poolformer,
        defaults(shorter(224), BICUBIC, IMAGENET, crop_pct=0.9, crop=224),
        "poolformer",
    ),
    "PromptDepthAnything": Processor(
        families.prompt_depth,
        defaults(384, BICUBIC, HALVES, ensure_multiple_of=1, keep_aspect_ratio=False),
        "prompt_depth_anything",
        other_keys=("size_divisor", "prompt_scale_to_meter"),
    ),
    "Pvt": _standard(defaults(224, BICUBIC, IMAGENET), "pvt pvt_v2"),
    "RTDetr": Processor(
        families.rt_detr,
        defaults(640, BILINEAR, IMAGENET, do_normalize=False, default_to_square=False),
        "rt_detr deimv2",
        "images, mask",
        _ANNOTATIONS,
    ),
    "Sam": Processor(
        families.sam,
        converting({"longest_edge": 1024}, BILINEAR, IMAGENET, do_pad=True, pad_size=square(1024)),
        "sam sam_hq",
        "sam",
        _MASK_SIZES,
    ),
    "Sam2": _like_sam2(converting(1024, BILINEAR, IMAGENET), "sam2 edgetam sam2_video"),
    "Sam3": _like_sam2(
        converting(1008, BILINEAR, HALVES),
        "sam3 sam3_lite_text sam3_tracker sam3_tracker_video sam3_video",
    ),
    "Sapiens2": Processor(
        families.sapiens,
        defaults({"height": 1024, "width": 768}, BILINEAR, IMAGENET, crop_size=square(224)),
        "sapiens2",
        other_keys=("keypoint_heatmap_downscale_factor", "keypoint_heatmap_sigma"),
    ),
    "SegGpt": Processor(
        families.seggpt, defaults(448, BICUBIC, IMAGENET), "seggpt", other_keys=("num_labels",)
    ),
    "Segformer": Processor(
        families.uncropped, defaults(512, BILINEAR, IMAGENET), "segformer upernet"
    ),
    "Siglip": _standard(
        converting(224, BICUBIC, HALVES, default_to_square=False),
        "siglip colpali gemma3n paligemma",
    ),
    "TextNet": Processor(
        families.textnet,
        converting(shorter(640), BILINEAR, IMAGENET, crop_size=square(224), size_divisor=32),
        "textnet",
    ),
    "TimmWrapper": Processor(families.timm_wrapper, {"data_config": None}),
    "Tipsv2": _standard(_TIPS, "tipsv2"),
    "Tipsv2Dpt": _standard(_TIPS, "tipsv2_dpt"),
    "ViT": _standard(
        defaults(224, BILINEAR, HALVES),
        "vit clipseg dinat ijepa mgp-str swiftformer swin swinv2 trocr vit_mae vit_msn",
    ),
    "VideoLlava": Processor(
        families.unpadded,
        _CLIP,
        "video_llava",
        "video llava",
        ("return_legacy_image_output",),
        only_on_pillow=True,
    ),
    "VideoMAE": Processor(
        families.unpadded,
        defaults(shorter(224), BILINEAR, HALVES, crop=224),
        "videomae timesformer",
        "frames",
    ),
    "Vilt": Processor(
        families.vilt,
        defaults(shorter(384), BICUBIC, HALVES, do_pad=True, size_divisor=32),
        "vilt",
        "images, mask",
    ),
    "Yolos": _like_detr("yolos", families.yolos),
}
