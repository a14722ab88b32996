"""Runs the main rows without AVX-512, for samepix and for each peer that can disable it."""

from samepix.bench.workload import Subprocess
from samepix.bench.workloads import derive_rows
from samepix.kernels.lang.isa import ISA_VARIABLE, chosen_isa

# Pillow-SIMD and cykooz.resizer use nothing wider. DALI and kornia-rs have no switch.
SWITCHES = {
    ISA_VARIABLE: "avx2",
    "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX512-ICL",
    "OPENCV_IPP": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # torch's convolutions, and OpenVINO
}

STUDY = derive_rows(
    "avx2",
    [
        *("W1:photos", "W1:1080x1920", "W1:720x1280"),
        *("W2:photos", "W2:thumbnails", "W2:batch", "W2:1080x1920", "W2-pillow:photos"),
        *("W3:1080x1920", "W4:1080x1920"),
        *("W5:1080x1920", "W5-letterbox:1080x1920", "W5-clip:1080x1920", "W5-affine:1080x1920"),
        *("W6:photos", "W6:12-megapixels", "W6-yolo:large", "W6-read:photos"),
        *("W7:clip-thumbnails", "W7:clip-photos"),
    ],
    subprocess=Subprocess(tuple(SWITCHES.items())),
    why_unavailable=lambda: None if "avx512" in chosen_isa().name else "AVX-512 is not in use",
)
