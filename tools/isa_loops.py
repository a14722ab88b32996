"""Prints llvm-mca's estimates for the integer horizontal loop of Pillow's filters, for each ISA.

Each processor is compared with the ISA that it would get without its newest feature.
"""

import re
import subprocess
from collections import Counter
from unittest import mock

import numpy as np
from llvmlite import binding

import samepix as sp
from samepix.kernels.cpu import build
from samepix.kernels.cpu.fixed_weights import WeightFormat
from samepix.kernels.lang import jit
from samepix.kernels.lang.isa import ISAS

# For each processor, as llvm-mca names it, its ISA and the one to compare with.
PROCESSORS = {
    "icelake-server": ("avx512", "avx2"),
    "cascadelake": ("avx512bw+vnni", "avx512bw"),
    "skylake-avx512": ("avx512bw", "avx2"),
    "alderlake": ("avx2+vnni", "avx2"),
    "neoverse-v1": ("neon", "armv8+dotprod"),
    "neoverse-n1": ("armv8+dotprod", "armv8"),
    "cortex-a72": ("armv8", "portable"),
}
_CHANNELS, _ITERATIONS = 3, 200
_LOOP = re.compile(r"^(\.LBB\w+):\n((?:\t.*\n)+?)\t(?:j|b\.)\w+\t\1$", re.MULTILINE)
_PRODUCT = re.compile(r"vpmadd|vpdp|dot|mla|mul")


def imagenet_key():
    with mock.patch.object(jit, "compiled", wraps=jit.compiled) as compiled:
        sp.load("imagenet")(np.zeros((375, 500, 3), np.uint8))
    keys = [call.args[0] for call in compiled.call_args_list]
    key = next(key for key in keys if getattr(key, "core", None) == "fixed")
    return key._replace(estimates=False)


def assembly(key, isa, triple, is_arm):
    cpu, features = "generic" if is_arm else isa.cpu, ",".join(f"+{x}" for x in isa.features)
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=2)
    with mock.patch.object(machine, "emit_object", machine.emit_assembly):
        return jit._compile(lambda module: build._generate(module, key, isa), "", machine)


def estimate(key, name, processor):
    """Return the instructions and the cycles that 100 products of a pixel and a weight take."""
    is_arm, isa = ISAS[PROCESSORS[processor][0]].is_neon, ISAS[name]
    isa = isa._replace(cpu="generic") if is_arm else isa
    triple = f"{'aarch64' if is_arm else 'x86_64'}-unknown-linux-gnu"
    bodies = [body for _, body in _LOOP.findall(assembly(key, isa, triple, is_arm))]
    # The kernel has four copies of this loop, and one of the vertical loop.
    loops = {body: len(_PRODUCT.findall(body)) for body in bodies if _PRODUCT.search(body)}
    ((products, _),) = Counter(loops.values()).most_common(1)
    body = next(body for body, count in loops.items() if count == products)
    command = ["llvm-mca", f"-mtriple={triple}", f"-mcpu={processor}", f"-iterations={_ITERATIONS}"]
    report = subprocess.check_output(command, input=body, text=True)
    work = _ITERATIONS * WeightFormat.of(key, isa, "column").group * isa.lanes * _CHANNELS / 100
    totals = (re.search(rf"{x}: +(\d+)", report)[1] for x in ("Instructions", "Total Cycles"))
    return [f"{int(total) / work:.1f}" for total in totals]


def main():
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    key = imagenet_key()
    print("| Processor | ISA | Instructions | Cycles | Without it | Instructions | Cycles |")
    print("|---|---|--:|--:|---|--:|--:|")
    for processor, names in PROCESSORS.items():
        cells = [x for name in names for x in (f"`{name}`", *estimate(key, name, processor))]
        print(f"| {processor} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
