"""The processor classes that give one picture for each image, by the start of their names."""

from typing import Any

from samepix.importers.common import CLIP, IMAGENET
from samepix.importers.transformers import families
from samepix.importers.transformers.processor import (
    BICUBIC,
    BILINEAR,
    HALVES,
    LANCZOS,
    Processor,
    defaults,
    square,
)

_CROPS: dict[str, Any] = {"do_center_crop": True, "crop_size": square(224)}
_CLIP = defaults({"shortest_edge": 224}, BICUBIC, CLIP, do_convert_rgb=True, **_CROPS)
_MOBILENET = defaults({"shortest_edge": 256}, BILINEAR, HALVES, **_CROPS)
_DETR = defaults(
    {"shortest_edge": 800, "longest_edge": 1333}, BILINEAR, IMAGENET, do_pad=True, max_size=1333
)
_ANNOTATIONS = ("format", "do_convert_annotations", "return_segmentation_masks")
_DETR_KEYS = (*_ANNOTATIONS, "max_size", "pad_and_return_pixel_mask")
_DPT_KEYS = ("ensure_multiple_of", "keep_aspect_ratio", "size_divisor")
_MASK_SIZES = ("mask_size", "mask_pad_size")
_MASKFORMER = _DETR | {"size_divisor": 32}
_LABEL_KEYS = ("size_divisor", "max_size", "ignore_index", "num_labels", "pad_size")
_OCR_KEYS = ("apply_ocr", "ocr_lang", "tesseract_config")
_JANUS = defaults(square(384), BICUBIC, CLIP, min_size=14, do_pad=True)
_JANUS_KEYS = ("min_size", "background_color")
_DOCLAYOUT = defaults(square(800), BICUBIC, ((0, 0, 0), (1, 1, 1)))
_TIPS = defaults(square(448), BILINEAR, None, do_convert_rgb=True)

PLAIN = {
    "Beit": Processor(
        families.unpadded,
        defaults(square(224), BICUBIC, HALVES, crop_size=square(224)),
        "beit data2vec-vision",
    ),
    "Bit": Processor(families.standard, _CLIP, "bit dinov2 focalnet hiera pixio"),
    "Blip": Processor(
        families.standard,
        defaults(square(384), BICUBIC, CLIP, do_convert_rgb=True),
        "blip blip-2 instructblip",
    ),
    "BridgeTower": Processor(
        families.bridgetower,
        defaults(
            {"shortest_edge": 288},
            BICUBIC,
            CLIP,
            do_center_crop=True,
            crop_size={"shortest_edge": 288},
            do_pad=True,
            size_divisor=32,
        ),
        "bridgetower",
        ("size_divisor",),
        "mask, images",
    ),
    "CHMv2": Processor(
        families.dpt,
        defaults(
            square(384),
            BICUBIC,
            ((0.42, 0.411, 0.296), (0.213, 0.156, 0.143)),
            do_resize=False,
            do_pad=True,
            ensure_multiple_of=16,
            keep_aspect_ratio=True,
            size_divisor=16,
        ),
        "chmv2",
        _DPT_KEYS,
    ),
    "CLIP": Processor(
        families.clip,
        _CLIP,
        "clip aimv2 aimv2_vision_model altclip florence2 git groupvit kosmos-2 metaclip_2 mlcd "
        "vipllava xclip",
    ),
    "Chameleon": Processor(
        families.standard,
        defaults(
            {"shortest_edge": 512},
            LANCZOS,
            ((1.0,) * 3, (1.0,) * 3),
            rescale_factor=0.0078,
            do_convert_rgb=True,
            do_center_crop=True,
            crop_size=square(512),
        ),
        "chameleon",
    ),
    "ChineseCLIP": Processor(families.standard, _CLIP, "chinese_clip"),
    "ConditionalDetr": Processor(families.detr, _DETR, "conditional_detr", _DETR_KEYS, "detr"),
    "ConvNext": Processor(
        families.convnext,
        defaults({"shortest_edge": 384}, BICUBIC, HALVES, crop_pct=0.875),
        "convnext convnextv2 cvt regnet resnet",
        ("crop_pct",),
    ),
    "DPT": Processor(
        families.dpt,
        defaults(square(384), BICUBIC, HALVES, ensure_multiple_of=1, keep_aspect_ratio=False),
        "dpt depth_anything",
        _DPT_KEYS,
    ),
    "DeepseekVL": Processor(families.janus, _JANUS, "deepseek_vl", _JANUS_KEYS),
    "DeformableDetr": Processor(
        families.detr, _DETR, "deformable_detr lw_detr", _DETR_KEYS, "detr"
    ),
    "DeiT": Processor(families.standard, defaults(square(256), BICUBIC, HALVES, **_CROPS), "deit"),
    "Detr": Processor(
        families.detr, _DETR, "detr omdet-turbo table-transformer", _DETR_KEYS, "detr"
    ),
    "EfficientNet": Processor(
        families.efficientnet,
        defaults(square(346), BICUBIC, HALVES, crop_size=square(289), include_top=True),
        "efficientnet align",
    ),
    "GLPN": Processor(
        families.glpn, defaults(None, BILINEAR, None, size_divisor=32), "glpn", ("size_divisor",)
    ),
    "GroundingDino": Processor(
        families.detr, _DETR, "grounding-dino mm-grounding-dino", _DETR_KEYS, "detr"
    ),
    "Janus": Processor(families.janus, _JANUS, "janus", _JANUS_KEYS),
    "LayoutLMv2": Processor(
        families.layoutlm_v2,
        defaults(square(224), BILINEAR, None),
        "layoutlmv2 layoutxlm",
        _OCR_KEYS,
    ),
    "LayoutLMv3": Processor(
        families.layoutlm_v3, defaults(square(224), BILINEAR, HALVES), "layoutlmv3 udop", _OCR_KEYS
    ),
    "Levit": Processor(
        families.levit, defaults({"shortest_edge": 224}, BICUBIC, IMAGENET, **_CROPS), "levit"
    ),
    "Llava": Processor(families.llava, _CLIP, "llava"),
    "Mask2Former": Processor(
        families.maskformer, _MASKFORMER, "mask2former", _LABEL_KEYS, "images, mask"
    ),
    "MaskFormer": Processor(
        families.maskformer, _MASKFORMER, "maskformer", _LABEL_KEYS, "images, mask"
    ),
    "MobileNetV1": Processor(families.standard, _MOBILENET, "mobilenet_v1"),
    "MobileNetV2": Processor(families.unpadded, _MOBILENET, "mobilenet_v2"),
    "MobileViT": Processor(
        families.mobilevit,
        defaults(
            {"shortest_edge": 224},
            BICUBIC,
            None,
            do_center_crop=True,
            crop_size=square(256),
            do_flip_channel_order=True,
        ),
        "mobilevit mobilevitv2",
    ),
    "OwlViT": Processor(
        families.standard,
        defaults(square(768), BICUBIC, CLIP, do_convert_rgb=True, crop_size=square(768)),
        "owlvit",
    ),
    "PI0": Processor(
        families.standard,
        defaults(
            {"max_height": 224, "max_width": 224},
            BICUBIC,
            HALVES,
            default_to_square=False,
            do_convert_rgb=True,
            do_pad=True,
            pad_size=square(224),
        ),
        "pi0 pi05",
    ),
    "PPChart2Table": Processor(
        families.standard, defaults(square(1024), BICUBIC, CLIP), "pp_chart2table"
    ),
    "PPDocLayoutV2": Processor(families.pp_doclayout, _DOCLAYOUT, "pp_doclayout_v2"),
    "PPDocLayoutV3": Processor(families.pp_doclayout, _DOCLAYOUT, "pp_doclayout_v3"),
    "PPLCNet": Processor(
        families.pp_lcnet,
        defaults(
            square(256),
            BILINEAR,
            ((0.406, 0.456, 0.485), (0.225, 0.224, 0.229)),
            resize_short=256,
            size_divisor=1,
            **_CROPS,
        ),
        "pp_lcnet",
        ("resize_short", "size_divisor"),
    ),
    "Perceiver": Processor(
        families.perceiver,
        defaults(square(224), BICUBIC, IMAGENET, do_center_crop=True, crop_size=square(256)),
        "perceiver",
    ),
    "PoolFormer": Processor(
        families.poolformer,
        defaults({"shortest_edge": 224}, BICUBIC, IMAGENET, crop_pct=0.9, **_CROPS),
        "poolformer",
        ("crop_pct",),
    ),
    "Pvt": Processor(families.standard, defaults(square(224), BICUBIC, IMAGENET), "pvt pvt_v2"),
    "RTDetr": Processor(
        families.rt_detr,
        defaults(square(640), BILINEAR, IMAGENET, do_normalize=False, default_to_square=False),
        "rt_detr deimv2",
        _ANNOTATIONS,
        "detr",
    ),
    "Sam": Processor(
        families.sam,
        defaults(
            {"longest_edge": 1024},
            BILINEAR,
            IMAGENET,
            do_convert_rgb=True,
            do_pad=True,
            pad_size=square(1024),
        ),
        "sam sam_hq",
        _MASK_SIZES,
        "sam",
    ),
    "Sam2": Processor(
        families.standard,
        defaults(square(1024), BILINEAR, IMAGENET, do_convert_rgb=True),
        "sam2 edgetam sam2_video",
        _MASK_SIZES,
        "sam2",
    ),
    "Sam3": Processor(
        families.standard,
        defaults(square(1008), BILINEAR, HALVES, do_convert_rgb=True),
        "sam3 sam3_lite_text sam3_tracker sam3_tracker_video sam3_video",
        _MASK_SIZES,
        "sam2",
    ),
    "Segformer": Processor(
        families.uncropped, defaults(square(512), BILINEAR, IMAGENET), "segformer upernet"
    ),
    "Siglip": Processor(
        families.standard,
        defaults(square(224), BICUBIC, HALVES, do_convert_rgb=True, default_to_square=False),
        "siglip colpali gemma3n paligemma",
    ),
    "TextNet": Processor(
        families.textnet,
        defaults(
            {"shortest_edge": 640},
            BILINEAR,
            IMAGENET,
            do_convert_rgb=True,
            crop_size=square(224),
            size_divisor=32,
        ),
        "textnet",
        ("size_divisor",),
    ),
    "Tipsv2": Processor(families.standard, _TIPS, "tipsv2"),
    "Tipsv2Dpt": Processor(families.standard, _TIPS, "tipsv2_dpt"),
    "ViT": Processor(
        families.standard,
        defaults(square(224), BILINEAR, HALVES),
        "vit clipseg dinat ijepa mgp-str swiftformer swin swinv2 trocr vit_mae vit_msn",
    ),
    "VideoMAE": Processor(
        families.unpadded,
        defaults({"shortest_edge": 224}, BILINEAR, HALVES, **_CROPS),
        "videomae timesformer",
        (),
        "frames",
    ),
    "Vilt": Processor(
        families.vilt,
        defaults({"shortest_edge": 384}, BICUBIC, HALVES, do_pad=True, size_divisor=32),
        "vilt",
        ("size_divisor",),
        "images, mask",
    ),
    "Yolos": Processor(families.yolos, _DETR, "yolos", _DETR_KEYS, "detr"),
}
