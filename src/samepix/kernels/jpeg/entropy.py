"""Generates the entropy stage, ``void entry(ptr job, i64 phase)``: from a scan to spans."""

from collections.abc import Callable

from samepix.kernels.jpeg.huffman import define_slow_step
from samepix.kernels.jpeg.join import join
from samepix.kernels.jpeg.layout import DecodeJob, DecodeStatus, DecodeTables, Phase
from samepix.kernels.jpeg.pieces import decode_groups, plan_round
from samepix.kernels.jpeg.routine import Record, Routine
from samepix.kernels.jpeg.tables import build_tables
from samepix.kernels.jpeg.tokens import define_write_tokens
from samepix.kernels.jpeg.unstuff import unstuff
from samepix.kernels.lang import jit
from samepix.kernels.lang.expr import I64, POINTER
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Module


def _prepare(f: Routine, job: Record) -> None:
    build_tables(f, job)
    unstuff(f, job)
    job["word"] = job.follow("tables", DecodeTables).part("states").part(0)["word"]
    plan_round(f, job)


_PHASES: dict[Phase, Callable[[Routine, Record], None]] = {
    Phase.PREPARE: _prepare,
    Phase.DECODE: decode_groups,
    Phase.JOIN: join,
}


def generate(module: Module, isa: Isa) -> None:
    define_slow_step(module, isa)
    define_write_tokens(module, isa)
    for phase, write in _PHASES.items():
        f = Routine(module, phase.name, [POINTER], isa)
        write(f, Record(f, DecodeJob, f.arguments[0]))
        f.finish("noinline")

    f = Routine(module, jit.ENTRY, [POINTER, I64], isa)
    job, wanted = Record(f, DecodeJob, f.arguments[0]), f.arguments[1]
    for phase in _PHASES:
        with f.when(wanted.equals(phase)):
            f.invoke(phase.name, job.address)
            f.leave()
    f.invoke(Phase.PREPARE.name, job.address)
    with f.repeat_while(lambda: job["status"].equals(DecodeStatus.MORE)):
        f.invoke(Phase.DECODE.name, job.address)
        with f.when(job["status"].equals(DecodeStatus.MORE)):
            f.invoke(Phase.JOIN.name, job.address)
    f.finish()
