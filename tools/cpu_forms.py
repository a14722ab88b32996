"""Prints the CPU forms that this machine runs, other than the one that it uses by default."""

from samepix.kernels.lang.isa import chosen_isa, supported_isas

print(*[name for name in supported_isas() if name != chosen_isa().name])
