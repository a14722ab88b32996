"""Compiles LLVM IR and loads the result into this process."""

import hashlib
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from samepix.kernels.lang.disk_cache import cached
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Module
from samepix.runtime.fork_safety import never_free, no_fork

ENTRY = "entry"
_loaded: dict[Hashable, int] = {}


def compiled(key: Hashable, isa: Isa, generate: Callable[[Module], None]) -> int:
    """Return the address of the `ENTRY` function that ``generate`` writes, cached by ``key``."""
    address = _loaded.get((key, isa))
    if address is None:
        with no_fork:  # a child process would wait for LLVM's lock for ever
            address = _loaded.get((key, isa)) or _load(key, isa, generate)
            _loaded[key, isa] = address
    return address


@cache
def _toolchain(isa: Isa) -> tuple[Any, Any]:
    """Return a target machine and the engine that owns it and all code. They are never freed.

    All kernels share them, because each pair takes almost a megabyte.
    """
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    features = ",".join(f"+{feature}" for feature in isa.features)
    machine = target.create_target_machine(cpu=isa.cpu, features=features, opt=2, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    never_free(engine)  # at exit, llvmlite may be unloaded first
    return machine, engine


def _load(key: Hashable, isa: Isa, generate: Callable[[Module], None]) -> int:
    import llvmlite
    from llvmlite import binding

    machine, engine = _toolchain(isa)
    identity = repr((key, isa, machine.triple, llvmlite.__version__, binding.llvm_version_info))
    prefix = f"samepix_{hashlib.sha256(identity.encode()).hexdigest()[:32]}_"
    if not engine.get_function_address(prefix + ENTRY):  # Ctrl-C may have come after it was added
        code = cached(identity, lambda: _compile(generate, prefix, machine))
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address: int = engine.get_function_address(prefix + ENTRY)
    return address


def _compile(generate: Callable[[Module], None], prefix: str, machine: Any) -> bytes:
    from llvmlite import binding

    source = Module()
    generate(source)
    # Use a new context, because a context keeps every constant and type that it has seen.
    with (
        binding.create_context() as context,
        binding.parse_assembly(str(source), context) as module,
    ):
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration:  # all modules of an engine share one namespace
                value.name = prefix + value.name
        module.verify()
        # The vectors and the schedule are explicit, so little is left for the optimiser to find.
        options = binding.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
        with binding.create_pass_builder(machine, options) as passes:
            with passes.getModulePassManager() as manager:
                manager.run(module, passes)
        code: bytes = machine.emit_object(module)
    return code
