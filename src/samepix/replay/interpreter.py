"""The one native function that replays tapes. It holds no GIL."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from samepix.kernels.bind.tap_builder import SUMMARY_OFFSET
from samepix.kernels.cpu.context import LAUNCH, RECORD
from samepix.kernels.lang import jit
from samepix.kernels.lang.expr import BOOL, F64, I64, POINTER, Expr, Operand
from samepix.kernels.lang.isa import chosen_isa
from samepix.kernels.lang.llvm import Function, Module, typed
from samepix.replay.layout import (
    CODES,
    IMMEDIATE,
    INSTRUCTION_WORDS,
    TABLE_ALIGNMENT,
    Register,
    Replay,
    Row,
    Status,
    StoreHeader,
)

# Python sees Ctrl-C only between native calls, so one call does about this much at most.
MAX_COST_AT_ONCE = 1 << 30
_MIN_BAND_ROWS = 32  # shorter ones would repeat too many source rows at their edges
_PROBES = 4
_ADDRESS_BITS = (1 << 56) - 1
_HASH_FACTOR = 0x2545F4914F6CDD1D
_ROUNDINGS = {"trunc": "trunc", "round": "roundeven", "floor": "floor", "ceil": "ceil"}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}


@cache
def interpreter() -> Callable[[int], None]:
    """Return the native function that replays items until none is left or it sets a `Status`."""
    address = jit.compiled("interpreter", chosen_isa(), lambda m: _Interpreter(m).build())
    return ctypes.CFUNCTYPE(None, ctypes.c_int64)(address)


class _Words:
    """An array of int64 words at an address."""

    def __init__(self, f: Function, address: Expr) -> None:
        self._f, self.address = f, address

    def pointer(self, index: Operand = 0) -> Expr:
        return self._f.emit(f"inttoptr {typed(self.address + index * 8)} to ptr", POINTER)

    def __getitem__(self, index: Operand) -> Expr:
        return self._f.load(self.pointer(index), I64)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self._f.store(self.pointer(index), self._f.index(value))

    def following(self, index: Operand) -> "_Words":
        return _Words(self._f, self.address + index * 8)

    def add_atomically(self, index: int, amount: Operand) -> Expr:
        """Add to a word, and return its previous value."""
        operands = f"{typed(self.pointer(index))}, {typed(self._f.index(amount))}"
        return self._f.emit(f"atomicrmw add {operands} monotonic", I64)

    def acquire(self, index: Operand) -> Expr:
        return self._f.emit(f"load atomic i64, {typed(self.pointer(index))} acquire, align 8", I64)

    def release(self, index: Operand, value: Expr) -> None:
        self._f.perform(
            f"store atomic {typed(value)}, {typed(self.pointer(index))} release, align 8"
        )


class _Interpreter(Function):
    def __init__(self, module: Module) -> None:
        super().__init__(module, jit.ENTRY, [I64])
        self.run = self._words(self.arguments[0])
        self.registers = self._words(self.run[Replay.REGISTERS])
        self.block = self.registers.following(Register.BLOCK)
        self.next = self.uninitialized(I64)  # the next instruction; 0 at the end

    def _words(self, address: Expr) -> _Words:
        return _Words(self, address)

    def build(self) -> None:
        run, spent = self.run, self.variable(self.index(0))
        own_counter = run.following(Replay.OWN_COUNTER).address
        counter = self.where(run[Replay.COUNTER].equals(0), own_counter, run[Replay.COUNTER])

        def has_item() -> Expr:
            with self.when(run[Replay.ITEM] < 0):
                run[Replay.ITEM] = self._words(counter).add_atomically(0, 1)
            return run[Replay.ITEM] < run[Replay.END]

        with self.repeat_while(has_item):
            item, parts = run[Replay.ITEM], run[Replay.PARTS]
            self.row = self._words(run[Replay.ROWS] + item.trunc_div(parts) * run[Replay.ROW_BYTES])
            self.part, self.listed = item.trunc_rem(parts), run[Replay.LISTED]
            cost = self.row[Row.COST]
            with self.when((cost >= run[Replay.MIN_COST]) & (cost <= run[Replay.MAX_COST])):
                self._replay_row()
                spent.value += cost.trunc_div(parts)
            run[Replay.ITEM] = -1
            with self.when(spent.value > MAX_COST_AT_ONCE):
                self._leave(Status.PAUSED)
        self._leave(Status.DONE)
        self.finish()

    def _leave(self, status: Status) -> None:
        self.run[Replay.STATUS] = int(status)
        self.perform(f"ret void\n{self._fresh('unreachable')}:")

    def _fail_if(self, condition: Expr, status: Status, need: Operand = 0) -> None:
        """Stop with this status. The item is replayed later from its start, which is harmless."""
        with self.when(condition, rarely=True):
            self.run[Replay.NEED], self.run[Replay.LISTED] = need, self.listed
            self._leave(status)

    def _require(self, memory: Status, nbytes: Expr) -> None:
        self._fail_if(nbytes > self.run[int(memory) + 1], memory, nbytes)

    def _copy(self, target: _Words, source: _Words, count: Operand) -> None:
        self.copy(target.pointer(), source.pointer(), self.index(count) * 8)

    def _replay_row(self) -> None:
        run, registers, row = self.run, self.registers, self.row
        self._require(Status.REGISTERS, run[Replay.ROW_BYTES] + 8 * Register.ROW)
        self._copy(registers.following(Register.ROW), row, run[Replay.ROW_BYTES] >> 3)
        registers[Register.PURPOSE] = run[Replay.PURPOSE]
        registers[Register.TARGET_BASE] = run[Replay.TARGET_BASE]
        with self.when(run[Replay.STORE].differs(0)):
            registers[Register.STORE_BASE] = self._words(run[Replay.STORE])[StoreHeader.BASE]
        shared = row[Row.BETWEEN]
        registers[Register.BETWEEN] = self.where(shared.differs(0), shared, run[Replay.BETWEEN])
        self.next.value = row[Row.TAPE]
        with self.repeat_while(lambda: self.next.value.differs(0)):
            self.instruction = self._words(self.next.value)
            self.next.value += 8 * INSTRUCTION_WORDS
            self._dispatch()

    # Instructions

    def _dispatch(self) -> None:
        code = self.instruction[0] & (IMMEDIATE - 1)
        labels, done = {name: self._fresh("case") for name in CODES}, self._fresh("done")
        cases = " ".join(f"i64 {CODES[name]}, label %{label}" for name, label in labels.items())
        self.perform(f"switch {typed(code)}, label %{labels['end']} [{cases}]")
        for name, label in labels.items():
            self.perform(f"{label}:")
            effect = getattr(self, f"_do_{name}", None)
            result = self._arithmetic(name) if effect is None else effect()
            if result is not None:
                self._register(self.instruction[1])[0] = self._as_word(result)
            self.perform(f"br label %{done}")
        self.perform(f"{done}:")

    def _register(self, offset: Expr) -> _Words:
        return self._words(self.registers.address + offset)

    def _operand(self, index: int) -> Expr:
        own = self.instruction.following(2 + index)
        is_immediate = (self.instruction[0] & IMMEDIATE << index).differs(0)
        register = self.registers.address + own[0]
        return self._words(self.where(is_immediate, own.address, register))[0]

    def _as_word(self, x: Expr) -> Expr:
        return self.zero_extend(x, "i64") if x.type == BOOL else self.bitcast(x, "i64")

    def _arithmetic(self, name: str) -> Expr:
        """Emit an operation with Python's rounding. Unused operands read register 0."""
        a, b, c = map(self._operand, range(3))
        if name.startswith("float ") or name in (*_ROUNDINGS, "sqrt", "float32"):
            first, second = self.bitcast(a, "f64"), self.bitcast(b, "f64")
            return self._of_floats(name.removeprefix("float "), first, second)
        match name:
            case "floordiv" | "mod":
                b = self.where(b.equals(0), 1, b)  # Python has raised before any row gets here
                return a % b if name == "mod" else a // b
            case "lshift" | "rshift":
                return a << (b & 63) if name == "lshift" else a >> (b & 63)
            case "and" | "or":
                return a & b if name == "and" else a | b
            case "abs":
                return self.maximum(a, 0 - a)
            case "bit length":
                return 64 - self.call("llvm.ctlz.i64", I64, a, self.constant(0, BOOL))
            case "select":
                return self.where(a.differs(0), b, c)
            case "to float":
                return self.float64(a)
            case "load":
                return self._words(a + b)[0]
        return self._of_either_type(name, a, b)

    def _of_floats(self, name: str, a: Expr, b: Expr) -> Expr:
        if name in _ROUNDINGS:
            return self.call("llvm.fptosi.sat.i64.f64", I64, self.generic(_ROUNDINGS[name], a))
        match name:
            case "truediv":
                return a / b
            case "abs":
                return self.abs(a)
            case "sqrt":
                return self.generic("sqrt", a)
            case "float32":
                return self.convert(self.float32(a), F64.element)
        return self._of_either_type(name, a, b)

    def _of_either_type(self, name: str, a: Expr, b: Expr) -> Expr:
        if name in ("min", "max"):  # of two equal numbers, Python keeps the first
            return (self.minimum if name == "min" else self.maximum)(b, a)
        return self.binary(_OPERATORS[name], a, b)

    def _do_pin(self) -> None:
        with self.when(self._operand(0).differs(self.instruction[3])):
            self.next.value = self.instruction.acquire(4)
            self._fail_if(self.next.value.equals(0), Status.NEW_BRANCH)

    def _do_reserve(self) -> None:
        self._require(Status.REGISTERS, self._operand(0))

    def _do_end(self) -> None:
        self.next.value = 0

    def _do_block(self) -> None:
        count, pairs = self._operand(0), self._operand(1)
        constants = self._words(self.next.value)
        self._copy(self.block, constants, count)
        with self.loop(count, count + 2 * pairs, 2) as index:
            self._register(constants[index])[0] = self._register(constants[index + 1])[0]
        self.next.value += 8 * (count + 2 * pairs)

    def _do_measured(self) -> None:
        row, totals = self.row, self.run.following(Replay.TOTALS)
        self._copy(row.following(Row.TYPE), self.block, self._operand(0))
        row[Row.TARGET] = totals[0]
        for index, column in enumerate((Row.BYTES, Row.COUNT, Row.COST)):
            totals[index] += row[column]
        totals[3] = self.maximum(totals[3], row[Row.COST])
        first = self._words(self.run[Replay.ROWS])
        for column in range(Row.TYPE, Row.COUNT):
            totals[4] |= row[column] ^ first[column]

    def _do_room(self) -> None:
        scratch, between, levels = map(self._operand, range(3))
        self.row[Row.BETWEEN_BYTES], self.row[Row.LEVELS] = between, levels
        with self.when(self.run[Replay.OUTPUT].equals(0)):
            self._require(Status.SCRATCH, scratch)
            self._require(Status.BETWEEN, self.where(self.row[Row.BETWEEN].equals(0), between, 0))

    # Tables

    def _do_table(self) -> Expr:
        """Find the block's table in the store, or build it there.

        An entry is its key, the key's length, the summary and the table. Two threads may build the
        same table, and a slot may be taken over: neither harms a table that is in use.
        """
        store, count = self._words(self.run[Replay.STORE]), self._operand(0)
        hashed = self.variable(self.index(0))
        with self.loop(0, count) as index:
            # No product waits for another.
            mixed = (self.block[index] + (index << 40)) * _HASH_FACTOR
            hashed.value += (mixed ^ (mixed >> 29)) * _HASH_FACTOR
        slots, slot = store.following(StoreHeader.SLOTS), self.uninitialized(I64)
        # A slot's high bits are some of the hash's, so a probe seldom reads another key's memory.
        tag = hashed.value & ~_ADDRESS_BITS
        found, probe = self.variable(self.index(0)), self.variable(self.index(0))
        with self.repeat_while(lambda: probe.value < _PROBES):
            slot.value = ((hashed.value >> 32) + probe.value) & (StoreHeader.SLOT_COUNT - 1)
            entry = slots.acquire(slot.value)
            table = entry & _ADDRESS_BITS
            is_candidate = entry.differs(0) & (entry - table).equals(tag)
            with self.when(is_candidate), self._if_key_matches(table, count):
                found.value = table
            has_ended = entry.equals(0) | found.value.differs(0)
            probe.value = self.where(has_ended, _PROBES, probe.value + 1)
        with self.when(found.value.equals(0)):
            found.value = self._built(store, count)
            slots.release(slot.value, found.value | tag)
        return found.value

    def _key_of(self, table: Expr, count: Expr) -> _Words:
        return self._words(table - SUMMARY_OFFSET - 8 * (count + 1))

    @contextmanager
    def _if_key_matches(self, table: Expr, count: Expr) -> Iterator[None]:
        key = self._key_of(table, count)
        with self.when(key[count].equals(count)):
            differences = self.variable(self.index(0))
            with self.loop(0, count) as index:
                differences.value |= key[index] ^ self.block[index]
            with self.when(differences.value.equals(0)):
                yield

    def _built(self, store: _Words, count: Expr) -> Expr:
        head = (SUMMARY_OFFSET + 8 * (count + 1) + TABLE_ALIGNMENT - 1) & -TABLE_ALIGNMENT
        nbytes = head + ((self.block[1] + TABLE_ALIGNMENT - 1) & -TABLE_ALIGNMENT)
        start = store.add_atomically(StoreHeader.FILLED, nbytes)
        self._fail_if(start + nbytes > store[StoreHeader.CAPACITY], Status.STORE_FULL, nbytes)
        table = store[StoreHeader.BASE] + start + head
        key = self._key_of(table, count)
        self._copy(key, self.block, count)
        key[count] = count
        self._call(self.block[0], self._words(table).pointer(), self.block.pointer(2))
        return table

    def _call(self, function: Expr, *arguments: Expr) -> None:
        callee = self._words(function).pointer()
        self.perform(f"call void {callee.text}({', '.join(map(typed, arguments))})")

    # Launches

    def _do_launch(self) -> None:
        run, count = self.run, self._operand(0)
        with self.when(run[Replay.OUTPUT].differs(0)):
            end = run[Replay.LISTED] + 8 * (count + 1)
            self._require(Status.OUTPUT, end)
            entry = self._words(run[Replay.OUTPUT] + run[Replay.LISTED])
            entry[0] = run[Replay.ITEM]
            self._copy(entry.following(1), self.block, count)
            run[Replay.LISTED] = end
        level = run[Replay.LEVEL]
        is_due = (level < 0) | level.equals(self.block[LAUNCH.index("level")])
        with self.when(run[Replay.OUTPUT].equals(0) & is_due):
            self._run_part({name: self.block[index] for index, name in enumerate(LAUNCH)})

    def _run_part(self, launch: dict[str, Expr]) -> None:
        """Call a CPU kernel on this item's share of the rows of all images and slices."""
        rows, slices = launch["rows"], launch["slices"]
        total = launch["images"] * slices * rows
        parts = self.clip(total.trunc_div(_MIN_BAND_ROWS), 1, self.run[Replay.PARTS])
        end = self.minimum((total * (self.part + 1)).trunc_div(parts), total)
        place = self.variable((total * self.part).trunc_div(parts))
        record = self.stack(8 * len(RECORD))
        with self.repeat_while(lambda: place.value < end):
            layer, start = place.value.trunc_div(rows), place.value.trunc_rem(rows)
            image, z = layer.trunc_div(slices), layer.trunc_rem(slices)
            stop = self.minimum(rows, start + end - place.value)
            words = launch | {"fields": self.block.following(len(LAUNCH)).address}
            words |= {"band_start": start, "band_end": stop}
            for name, side in ("plane_0", "source"), ("target", "target"):
                words[name] += image * launch[f"{side}_step"] + z * launch[f"{side}_slice"]
            for index, name in enumerate(RECORD):
                self.store(record + 8 * index, words[name])
            self._call(launch["kernel"], record, self._words(self.run[Replay.SCRATCH]).pointer())
            place.value += stop - start
