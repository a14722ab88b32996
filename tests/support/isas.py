"""Which instruction sets (ISAs) get every test of the kernels, and which only a selection."""

from samepix.kernels.lang.isa import chosen_isa, supported_isas

# Each of the others differs from one of these in a few instructions. See `test_isas`.
MAIN_ISAS = ("avx512", "avx2", "neon", "portable")


def fully_tested_isas():
    return [name for name in supported_isas() if name in (*MAIN_ISAS, chosen_isa().name)]
