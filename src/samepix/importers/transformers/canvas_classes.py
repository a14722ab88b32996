"""The processor classes of `canvas_families` and `float_families`, by their names' prefixes."""

from functools import partial

from samepix.importers.common import BICUBIC, BILINEAR, CLIP, HALVES, IMAGENET, LANCZOS
from samepix.importers.transformers import canvas_families as canvas
from samepix.importers.transformers import float_families as floats
from samepix.importers.transformers.plain_classes import PLAIN
from samepix.importers.transformers.processor import (
    Processor,
    converting,
    defaults,
    shorter,
    square,
)


def _box(height: int, width: int) -> dict[str, int]:
    return {"height": height, "width": width}


_PAGE = {"do_thumbnail": True, "do_align_long_axis": False, "do_pad": True}
_MARGINS = _PAGE | {"do_crop_margin": True}
_LINE = converting(_box(48, 320), BILINEAR, HALVES, do_pad=True, pad_size=_box(48, 320))
_line = partial(Processor, returns="lines", other_keys=("character_list",))
_KEYPOINTS = defaults(_box(480, 640), BILINEAR, None, default_to_square=False, do_grayscale=True)
_matcher = partial(Processor, floats.matcher, _KEYPOINTS, returns="pairs")
_TILES = {"crop_to_patches": True, "min_patches": 1}
_OCR = converting(1024, BICUBIC, HALVES) | _TILES | {"min_patches": 2}
_deepseek_ocr = partial(
    Processor, canvas.deepseek_ocr, returns="local views", other_keys=("background_color",)
)
_MERGED = {"patch_size": 14, "temporal_patch_size": 2, "merge_size": 2}
_HIGH_RES = {"high_res_size": square(1024), "high_res_resample": BICUBIC}
_HIGH_RES |= {"high_res_image_mean": CLIP[0], "high_res_image_std": CLIP[1]}
_LFM2 = defaults(512, BILINEAR, HALVES, do_pad=True, do_image_splitting=True, use_thumbnail=True)
_LFM2 |= {"downsample_factor": 2, "encoder_patch_size": 16, "tile_size": 512}
_LFM2 |= {"min_tiles": 2, "max_tiles": 10, "min_image_tokens": 64, "max_image_tokens": 256}
_NEMOTRON = converting(None, BICUBIC, CLIP, patch_size=16, downsample_ratio=0.5)
_NEMOTRON |= {"min_num_patches": 1024, "max_num_patches": 13312, "max_model_len": 16384}
_TVP = defaults({"longest_edge": 448}, BILINEAR, HALVES, crop=448, do_flip_channel_order=True)
_TVP |= {"do_pad": True, "pad_size": square(448), "constant_values": 0, "pad_mode": "constant"}
_PP_DETECTION = defaults(960, BILINEAR, (IMAGENET[0][::-1], (0.225, 0.224, 0.229)))
_PP_DETECTION |= {"limit_side_len": 960, "limit_type": "max", "max_side_limit": 4000}

FLOAT = {
    "DINOv3ViT": Processor(floats.dinov3, defaults(224, BILINEAR, IMAGENET), "dinov3_vit"),
    "DepthPro": Processor(floats.depth_pro, defaults(1536, BILINEAR, HALVES), "depth_pro"),
    "EfficientLoFTR": _matcher("efficientloftr"),
    "LightGlue": _matcher("lightglue"),
    "Owlv2": Processor(
        floats.owlv2, converting(960, BILINEAR, CLIP, do_pad=True), "owlv2", "blurred"
    ),
    "PPDocLayoutV4": PLAIN["PPDocLayoutV3"]._replace(
        family=floats.pp_doclayout_v4, model_types="pp_doclayout_v4"
    ),
    "PPOCRV5ServerDet": Processor(
        floats.pp_ocr_detection, _PP_DETECTION, "pp_ocrv5_server_det", "target sizes"
    ),
    "PPOCRV5ServerRec": _line(floats.pp_ocr_v5_line, _LINE | {"max_image_width": 3200}),
    "PPOCRV6SmallRec": _line(floats.pp_ocr_v6_line, _LINE | {"max_image_width": 3200}),
    "RfDetr": PLAIN["Detr"]._replace(family=floats.rf_detr, model_types="rf_detr"),
    "SuperGlue": _matcher("superglue"),
    "SuperPoint": Processor(
        floats.superpoint, _KEYPOINTS | {"do_grayscale": False}, "superpoint", "gray"
    ),
    "VitPose": Processor(
        floats.vitpose,
        defaults(
            _box(256, 192), BILINEAR, IMAGENET, do_affine_transform=True, normalize_factor=200
        ),
        "vitpose",
        "poses",
    ),
    "Vivit": Processor(
        floats.vivit,
        defaults(shorter(256), BILINEAR, HALVES, crop=224, rescale_factor=1 / 127.5, offset=True),
        "vivit",
        "frames",
        only_on_pillow=True,
    ),
}
CANVAS = {
    "Aria": Processor(
        canvas.aria,
        converting(None, BICUBIC, HALVES, max_image_size=980, min_image_size=336),
        "aria",
        "aria",
        ("split_resolutions",),
    ),
    "DeepseekOcr2": _deepseek_ocr(_OCR | {"max_patches": 6, "tile_size": 768}, "deepseek_ocr2"),
    "DeepseekVLHybrid": Processor(
        canvas.deepseek_hybrid,
        {**PLAIN["DeepseekVL"].defaults, **_HIGH_RES},
        "deepseek_vl_hybrid",
        "two resolutions",
        ("background_color",),
    ),
    "Donut": Processor(
        canvas.donut,
        defaults(_box(2560, 1920), BILINEAR, HALVES) | _PAGE,
        "donut-swin",
        "pages",
    ),
    "Emu3": Processor(
        canvas.emu3,
        converting(None, BICUBIC, CLIP, do_pad=True, spatial_factor=8)
        | {"min_pixels": 512**2, "max_pixels": 1024**2},
        "emu3",
        "pixtral",
        only_on_pillow=True,
    ),
    "Gemma4Unified": Processor(
        canvas.gemma4_unified,
        converting(None, BICUBIC, None, patch_size=16, max_soft_tokens=280, pooling_kernel_size=3),
        "gemma4_unified",
        "gemma4 unified",
    ),
    "Glm5Next": Processor(
        canvas.glm5,
        converting(None, BICUBIC, CLIP, patch_expand_factor=1)
        | _MERGED
        | {"min_image_tokens": 16, "max_image_tokens": 8000},
        "glm5_next",
        "patches",
    ),
    "GraniteDocling": Processor(
        canvas.granite_docling,
        converting(512, BICUBIC, CLIP, max_patches=32) | _TILES,
        "granite_docling",
        "granite",
        ("dense_max_scale", "dense_min_aspect", "dense_max_aspect"),
    ),
    "Inkling": Processor(
        canvas.inkling,
        converting(40, LANCZOS, CLIP),
        "inkling_mm_model",
        "inkling",
        ("rescale_image_max_upscaled_long_edge",),
    ),
    "Inkling2": Processor(canvas.inkling2, converting(40, BICUBIC, HALVES), "inkling2", "inkling"),
    "Lfm2Vl": Processor(
        canvas.lfm2,
        _LFM2 | {"max_pixels_tolerance": 2.0},
        "lfm2_vl",
        "lfm2",
        ("return_row_col_info",),
    ),
    "Llama4": Processor(
        canvas.llama4, converting(336, BILINEAR, HALVES, max_patches=16), "llama4", "grids"
    ),
    "Molmo2": Processor(
        canvas.molmo2,
        converting(378, BILINEAR, HALVES, max_crops=8, overlap_margins=[4, 4], patch_size=14),
        "molmo2",
        "molmo2",
        ("pooling_size",),
    ),
    "MuseGlimmer": Processor(
        canvas.muse,
        converting(None, LANCZOS, HALVES, max_image_tokens=4096) | _MERGED,
        "muse_glimmer",
        "patches",
    ),
    "NemotronH_Omni_Reasoning_V3": Processor(canvas.nemotron, _NEMOTRON, returns="patches"),
    "NeoMME": Processor(
        canvas.neomme,
        converting(None, BILINEAR, HALVES, patch_size=32, max_side=None),
        "neomme",
        "patches",
    ),
    "Nougat": Processor(
        canvas.nougat, defaults(_box(896, 672), BILINEAR, IMAGENET) | _MARGINS, "nougat", "pages"
    ),
    "Ovis2": Processor(
        canvas.ovis2,
        converting(384, BICUBIC, CLIP, max_patches=12, use_covering_area_grid=True),
        "ovis2",
        "grids",
        ("min_patches",),
    ),
    "PPFormulaNet": Processor(
        canvas.nougat,
        defaults(768, BILINEAR, ((0.7931,) * 3, (0.1738,) * 3)) | _MARGINS,
        "pp_formulanet",
        "pages",
    ),
    "PerceptionLM": Processor(
        canvas.perception_lm,
        converting(448, BICUBIC, HALVES, tile_size=448, max_num_tiles=36)
        | {"vision_input_type": "thumb+tile"},
        "perception_lm",
        "tiles by image",
    ),
    "Phi4Multimodal": Processor(
        canvas.phi4,
        converting(448, BICUBIC, HALVES, patch_size=14, dynamic_hd=36),
        "phi4_multimodal",
        "phi4",
    ),
    "Step3p7": Processor(
        canvas.step3,
        converting(728, BILINEAR, CLIP, patch_size=504, max_image_size=3024),
        "step3p7",
        "step3",
    ),
    "Swin2SR": Processor(
        canvas.swin2sr,
        defaults(None, BILINEAR, None, do_pad=True, size_divisor=8),
        "swin2sr",
        "mirrored",
    ),
    "Tvp": Processor(canvas.tvp, _TVP, "tvp", "frames"),
    "UnlimitedOcr": _deepseek_ocr(
        _OCR | {"max_patches": 32, "tile_size": 640, "maximum_pad_value": 640}, "unlimited_ocr"
    ),
}
