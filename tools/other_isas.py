"""Print the instruction sets (ISAs) that this machine supports, other than its default one."""

from samepix.kernels.lang.isa import chosen_isa, supported_isas

print(*[name for name in supported_isas() if name != chosen_isa().name])
