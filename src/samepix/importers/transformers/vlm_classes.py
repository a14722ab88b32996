"""The processor classes of vision-language models, by the prefix of their names."""

from functools import partial
from typing import Any

from samepix.importers.common import BICUBIC, BILINEAR, CLIP, HALVES, LANCZOS
from samepix.importers.transformers import vlm_families
from samepix.importers.transformers.processor import (
    Processor,
    converting,
    defaults,
    shorter,
    square,
)


def _patched(
    min_area: int, max_area: int, patch: int, frames: int, constants: Any = CLIP, **others: Any
) -> dict[str, Any]:
    size = {"shortest_edge": min_area, "longest_edge": max_area}
    patching = {"patch_size": patch, "temporal_patch_size": frames, "merge_size": 2}
    return converting(size, BICUBIC, constants) | patching | others


def _like_idefics3(
    longer: int, tile: int, model_types: str, *other_keys: str, **others: Any
) -> Processor:
    settings = converting({"longest_edge": longer}, LANCZOS, HALVES, do_pad=True)
    settings |= {"do_image_splitting": True, "max_image_size": {"longest_edge": tile}, **others}
    keys = ("return_row_col_info", *other_keys)
    return Processor(vlm_families.idefics3, settings, model_types, "idefics", keys)


_like_qwen = partial(Processor, returns="patches")
_OLD_AREAS: dict[str, Any] = {"min_pixels": None, "max_pixels": None}
_QWEN = _patched(56**2, 1280 * 28**2, 14, 2, **_OLD_AREAS)
_ERNIE = _patched(56**2, 6177 * 28**2, 14, 1)
_GLM = _patched(112**2, 15000 * 28**2, 14, 2)
_HUNYUAN = _patched(512**2, 2048**2, 16, 1, spatial_patch_size=1, **_OLD_AREAS)
_LLAVA_NEXT_CANVASES = [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]
_ONEVISION = converting(384, BICUBIC, CLIP, default_to_square=False, crop_size=None)
_ONEVISION["image_grid_pinpoints"] = [[384 * y, 384 * x] for y in range(1, 7) for x in range(1, 7)]
_APERTUS_AREAS = {"min_pixels": 128**2, "max_pixels": 1400**2}
_KIMI = converting({"max_height": 512, "max_width": 512}, BICUBIC, HALVES)
_KIMI |= {"max_patches": 16384, "patch_size": 14, "merge_size": 2}

VISION_LANGUAGE = {
    "Apertus1p5": Processor(
        vlm_families.apertus,
        converting(_APERTUS_AREAS, BICUBIC, HALVES, do_pad=True, spatial_factor=16),
        "apertus1p5",
        "pixtral",
    ),
    "Cohere2Vision": Processor(
        vlm_families.cohere2,
        converting(512, BICUBIC, CLIP, crop_to_patches=True, max_patches=12),
        "cohere2_vision",
        "internvl",
        ("min_patches", "patch_size"),
    ),
    "CohereCompass": _like_qwen(vlm_families.qwen, _QWEN, "cohere_compass"),
    "Cosmos3Edge": _like_qwen(
        vlm_families.cosmos, _patched(256**2, 4096**2, 16, 1, HALVES), "cosmos3_edge"
    ),
    "Ernie4_5_VLMoe": _like_qwen(vlm_families.qwen, _ERNIE, "ernie4_5_vl_moe"),
    "Ernie4_5_VL_Moe": _like_qwen(vlm_families.qwen, _ERNIE),
    "Gemma3": Processor(
        vlm_families.gemma3,
        converting(224, BILINEAR, HALVES),
        "gemma3 shieldgemma2 t5gemma2 t5gemma2_encoder",
        "gemma3",
        vlm_families.PAN_AND_SCAN_KEYS,
    ),
    "Gemma4": Processor(
        vlm_families.gemma4,
        converting(None, BICUBIC, None, patch_size=16, max_soft_tokens=280, pooling_kernel_size=3),
        "gemma4 embedding_gemma2",
        "gemma4",
    ),
    "Glm46V": _like_qwen(vlm_families.glm4v, _GLM, "glm46v"),
    "Glm4v": _like_qwen(vlm_families.glm4v, _GLM, "glm4v"),
    "GlmImage": _like_qwen(vlm_families.glm_image, _QWEN, "glm_image"),
    "Glmga": _like_qwen(vlm_families.glm4v, _GLM | {"patch_expand_factor": 1}, "glmga"),
    "GotOcr2": Processor(
        vlm_families.internvl,
        converting(384, BICUBIC, CLIP, min_patches=1, max_patches=12),
        "got_ocr2 aya_vision internvl qianfan_ocr",
        "internvl",
        ("crop_to_patches",),
    ),
    "HYV4VL": _like_qwen(vlm_families.hunyuan, _HUNYUAN, "hy_v4_vl"),
    "HunYuanVL": _like_qwen(vlm_families.hunyuan, _HUNYUAN, "hunyuan_vl"),
    "Idefics2": Processor(
        vlm_families.idefics2,
        converting({"shortest_edge": 378, "longest_edge": 980}, BILINEAR, HALVES, do_pad=True),
        "idefics2",
        "idefics",
    ),
    "Idefics3": _like_idefics3(1456, 364, "idefics3"),
    "Kimi_K25": Processor(vlm_families.kimi, _KIMI, "kimi_k25", "square patches"),
    "LlavaNext": Processor(
        vlm_families.llava_next,
        converting(
            shorter(224), BICUBIC, CLIP, crop=224, image_grid_pinpoints=_LLAVA_NEXT_CANVASES
        ),
        "llava_next granite4_vision llava_next_video",
        "llava-next",
        ("aspect_ratio_setting",),
    ),
    "LlavaOnevision": Processor(
        vlm_families.llava_next, _ONEVISION, "llava_onevision", "llava-onevision"
    ),
    "MiniMaxM3VL": _like_qwen(
        vlm_families.qwen, _patched(56**2, 672**2, 14, 2, **_OLD_AREAS), "minimax_m3_vl"
    ),
    "Mllama": Processor(
        vlm_families.mllama,
        converting(224, BILINEAR, HALVES, max_image_tiles=4),
        "mllama",
        "mllama",
    ),
    "Ovis2_5": _like_qwen(
        vlm_families.ovis,
        _patched(448**2, 1344 * 1792, 16, 1, HALVES, resample=BILINEAR),
        "ovis2_5",
    ),
    "PaddleOCRVL": _like_qwen(
        vlm_families.paddleocr_vl,
        _patched(384**2, 1536**2, 14, 1, **_OLD_AREAS),
        "paddleocr_vl",
        returns="square patches",
    ),
    "Pixtral": Processor(
        vlm_families.pixtral,
        converting({"longest_edge": 1024}, BICUBIC, CLIP, patch_size=square(16), do_pad=True),
        "pixtral lighton_ocr mistral3 mistral_large4",
        "pixtral",
    ),
    "Qwen2VL": _like_qwen(
        vlm_families.qwen,
        _QWEN,
        "qwen2_vl colqwen2 cosmos3_omni dots3_note exaone4_5 hyperclovax_vision_v2 lfm3_vl "
        "llava_onevision1_5 qwen2_5_omni qwen2_5_vl qwen3_5 qwen3_5_moe qwen3_omni_moe qwen3_vl "
        "qwen4 qwen4_exp qwen4_moe",
    ),
    "Siglip2": Processor(
        vlm_families.siglip2,
        defaults(None, BILINEAR, HALVES, patch_size=16, max_num_patches=256),
        "siglip2",
        "siglip2",
    ),
    "SmolVLM": _like_idefics3(1456, 364, "smolvlm", "video_sampling"),
    "UltraVBert": _like_idefics3(3072, 512, "ultravbert", max_image_tiles=27),
    "VideoLlama3": _like_qwen(
        vlm_families.qwen,
        _patched(56**2, 1280 * 28**2, 14, 1, HALVES, merge_size=1, **_OLD_AREAS),
        "video_llama_3",
        returns="patches, merges",
    ),
}

# These say which frames are sampled, and what else the call returns.
_SAMPLING_KEYS = (
    *("do_sample_frames", "fps", "num_frames", "min_frames", "max_frames", "max_duration"),
    *("return_metadata", "video_metadata", "max_video_tokens", "max_image_size"),
    *("min_pixels", "max_pixels", "initial_shift", "video_sampling"),
)
_like_qwen_video = partial(Processor, returns="video patches", other_keys=_SAMPLING_KEYS)
_frame_by_frame = partial(Processor, returns="frames", other_keys=_SAMPLING_KEYS)
_GLM_VIDEO = _patched(112**2, 2 * 30000 * 28**2, 14, 2)
VIDEO = {
    "Glm46V": _like_qwen_video(vlm_families.qwen3_video, _GLM_VIDEO),
    "Glm4v": _like_qwen_video(vlm_families.qwen3_video, _GLM_VIDEO),
    "InstructBlipVideo": _frame_by_frame(vlm_families.frames, converting(384, BICUBIC, CLIP)),
    "InternVL": _frame_by_frame(vlm_families.frames, converting(384, BICUBIC, CLIP)),
    "LlavaNextVideo": _frame_by_frame(
        vlm_families.frames, converting(shorter(224), BICUBIC, CLIP, crop=224)
    ),
    "LlavaOnevision": _frame_by_frame(
        vlm_families.frames, converting(384, BICUBIC, CLIP, default_to_square=False)
    ),
    "Qwen2VL": _like_qwen_video(
        vlm_families.qwen2_video, _patched(128 * 28**2, 768 * 28**2, 14, 2, **_OLD_AREAS)
    ),
    "Qwen3VL": _like_qwen_video(
        vlm_families.qwen3_video, _patched(128 * 32**2, 768 * 32**2, 16, 2, HALVES)
    ),
    "SmolVLM": _frame_by_frame(
        vlm_families.smolvlm_video, VISION_LANGUAGE["SmolVLM"].defaults, returns="padded frames"
    ),
    "VideoLlava": _frame_by_frame(
        vlm_families.frames, converting(shorter(224), BICUBIC, CLIP, crop=224)
    ),
}
