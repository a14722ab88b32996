"""Print the instruction sets (ISAs) for which the device tests are repeated on this machine."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from samepix.kernels.lang.isa import chosen_isa
from tests.support.isas import fully_tested_isas

print(*[name for name in fully_tested_isas() if name != chosen_isa().name])
