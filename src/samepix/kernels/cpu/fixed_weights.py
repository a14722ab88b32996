"""The fixed-point core's weights, split into digits that a multiplier takes, and their sums."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

from samepix.kernels.bind.tap_builder import FIRST, LENGTH, WEIGHTS
from samepix.kernels.cpu.context import KernelContext, KernelKey
from samepix.kernels.lang.expr import I32, Expr, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import typed
from samepix.kernels.pixel import packed_word

# A block of packed weights starts with a vector of first groups and a vector of group counts.
# `MixedWeights` adds one of shifts, and one that marks the outputs that could overflow.
# Where values are signed, the third holds the initial sums instead.
HEADER_VECTORS = 4
_SHIFT, _MAY_OVERFLOW, _INITIAL = 2, 3, 2
_SIGN_BITS = -0x7F7F7F80  # of the four bytes of a word. Flipping them subtracts 128 from each
_MAX_BYTE_WEIGHTS = 128  # the largest sum of them whose product with 255 fits an int16

Advance = Callable[[Expr], Expr]  # from the address of a group's vectors to the next group's


class WeightFormat(NamedTuple):
    """How a weight that is too wide for the multiplier is split into digits."""

    group: int  # taps in a word
    digits: int
    digit_bits: int
    forms: int = 1  # the vectors that hold a group of one channel's values
    negated: bool = False  # whether the digits are those of minus the weight, and so are the sums

    @staticmethod
    def of(key: KernelKey, isa: Isa, axis: str) -> "WeightFormat":
        if key.mixed_digits and axis == "column":
            return WeightFormat(group=4, digits=3, digit_bits=0, forms=2)
        if isa.sums_quads and key.narrow_weights:
            # Two signed bytes reach from -32896 to 32639, and only positive weights are that large.
            return WeightFormat(group=4, digits=2, digit_bits=8, negated=True)
        if isa.sums_quads:
            return WeightFormat(group=4, digits=3, digit_bits=8)
        return WeightFormat(group=2, digits=1 if key.narrow_weights else 2, digit_bits=15)

    def max_groups(self, taps: int) -> int:
        return (taps + 2 * (self.group - 1)) // self.group


class TapGroups(NamedTuple):
    """The groups of one output, and the address of the first one's weights."""

    first: Expr
    groups: Expr
    weights: Expr


class Weights:
    """One axis's tap table, repacked into aligned groups of digits."""

    def __init__(self, f: KernelContext, axis: str, start: Expr, end: Expr) -> None:
        self.f, self.axis = f, axis
        self.format = format = WeightFormat.of(f.key, f.isa, axis)
        self.group_shift = format.group // 2
        self.groups = (f[f"{axis}_taps"] + 2 * (format.group - 1)) >> self.group_shift
        self.group_bytes = format.digits * f.vector_bytes
        self.bits = f.broadcast(f[f"{axis}_bits"])
        self.half = (1 << self.bits) >> 1
        with f.loop(start & -f.lanes, end, f.lanes) as index:
            self._pack(index)

    @property
    def max_vectors(self) -> int:
        """The most vectors whose sums `dot` can keep in registers, beside its operands."""
        isa, digits = self.f.isa, self.format.digits
        if isa.is_neon and self.format.group == 2:  # its sums are unfolded, and LLVM copies them
            return isa.registers // (4 * digits)
        return (isa.registers - digits - 1) // digits

    def _block(self, index: Expr) -> Expr:
        vectors = self.groups * self.format.digits + HEADER_VECTORS
        return self.f.scratch(f"{self.axis}_weights") + (index & -self.f.lanes) * vectors * 4

    def _pack(self, index: Expr) -> None:
        def words(weights: Sequence[Expr]) -> list[Expr]:
            bits, by_digit = 32 // len(weights), zip(*map(self._digits, weights), strict=True)
            shifted = [[part << i * bits for i, part in enumerate(parts)] for parts in by_digit]
            return [sum(others, first) for first, *others in shifted]

        self._pack_groups(index, words)
        if self.f.isa.quads_are_signed:
            f, initial = self.f, self.f.variable(self.half)
            with f.loop(0, f[f"{self.axis}_taps"]) as tap:
                initial.value += self._tap(tap, index) * 128
            f.store(self._block(index) + _INITIAL * f.vector_bytes, initial.value)

    def _pack_groups(self, index: Expr, words: Callable[[Sequence[Expr]], list[Expr]]) -> None:
        """Write a block. ``words`` turns the weights of a group into a word for each digit."""
        f, size = self.f, self.format.group
        first, length = (f.load(f.tap_cell(self.axis, i, index), f.words) for i in (FIRST, LENGTH))
        phase, block = first & (size - 1), self._block(index)
        f.store(block, first >> self.group_shift)
        f.store(block + f.vector_bytes, (phase + length + (size - 1)) >> self.group_shift)
        with f.loop(0, self.groups) as group:
            nearby = {k: self._tap(group * size + k, index) for k in range(1 - size, size)}
            weights = []
            for slot in range(size):
                weight = nearby[slot]
                for shift in range(1, size):
                    weight = f.where(phase.equals(shift), nearby[slot - shift], weight)
                weights.append(weight)
            vectors = block + group * self.group_bytes + HEADER_VECTORS * f.vector_bytes
            for digit, word in enumerate(words(weights)):
                f.store(vectors + digit * f.vector_bytes, word)

    def _tap(self, tap: Expr, index: Expr) -> Expr:
        f = self.f
        inside = f.clip(tap, 0, f[f"{self.axis}_taps"] - 1)
        weights = f.load(f.tap_cell(self.axis, inside + WEIGHTS, index), f.words)
        return f.where(inside.equals(tap), weights, 0)

    def _digits(self, weight: Expr) -> list[Expr]:
        """Return the bits of each signed digit, the least significant first."""
        if self.format.group == 4:
            biased = 0x808080 - weight if self.format.negated else 0x808080 + weight
            return [((biased >> 8 * digit) & 255) ^ 128 for digit in range(self.format.digits)]
        if self.format.digits == 1:
            return [weight & 0xFFFF]
        return [weight & 0x7FFF, (weight >> 15) & 0xFFFF]

    def cell(self, index: Expr) -> Expr:
        """Return the address of an output's header. Within a block, the next output's follows."""
        return self._block(index) + (index & (self.f.lanes - 1)) * 4

    def span_at(self, cell: Expr) -> TapGroups:
        f = self.f
        first, groups = f.load_index(cell), f.load_index(cell + f.vector_bytes)
        return TapGroups(first, groups, cell + HEADER_VECTORS * f.vector_bytes)

    def span(self, index: Expr) -> TapGroups:
        return self.span_at(self.cell(index))

    def digits_at(self, address: Expr) -> list[Expr]:
        """Return the digits of one group's weights, each in every lane."""
        f, digits = self.f, range(self.format.digits)
        words = [f.broadcast(f.load(address + i * f.vector_bytes, I32)) for i in digits]
        # For NEON, LLVM would broadcast pairs of int16 with five instructions instead of one.
        return list(map(f.computed_here, words)) if f.isa.is_neon else words

    def operands(self, words: Expr) -> list[Expr]:
        """Return words of four bytes as one group each, or as two groups of two int16."""
        if self.format.group == 4:
            return [self.toggled(words)]
        return [self.f.widen_pair(words, half) for half in (0, 1)]

    def toggled(self, words: Expr) -> Expr:
        """Convert bytes to the values that the multiplier takes, or back."""
        return words ^ _SIGN_BITS if self.f.isa.quads_are_signed else words

    def _header(self, span: TapGroups, place: int) -> Expr:
        return self.f.load(span.weights + (place - HEADER_VECTORS) * self.f.vector_bytes, I32)

    def initial(self, span: TapGroups) -> Expr:
        """Return the start of an output's sum, which rounds it and makes up for `toggled`."""
        f = self.f
        start = f.broadcast(self._header(span, _INITIAL)) if f.isa.quads_are_signed else self.half
        return 0 - start if self.format.negated else start

    def levels(self, total: Expr) -> Expr:
        """Return the result of a full sum, not yet clamped."""
        return (0 - total if self.format.negated else total) >> self.bits

    def multiply_add(self, total: Expr, values: Expr, digit: Expr) -> Expr:
        if self.format.group == 4:
            return self.f.add_quad_sums(total, values, digit)
        return self.f.add_pair_sums(total, values, digit)

    def combine(self, totals: Sequence[Expr]) -> Expr:
        """Combine the sums of the digits into the full sum. Intermediate overflow cancels out."""
        shifted = [total << (i * self.format.digit_bits) for i, total in enumerate(totals)]
        return self.f.folded(sum(shifted[1:], shifted[0]))

    def dot(self, span: TapGroups, address: Expr, vectors: int, advance: Advance) -> list[Expr]:
        """Return the rounded sums, not yet clamped, of several consecutive vectors.

        The first group's vectors are at ``address``, and ``advance`` leads to the next group's.
        """
        f = self.f
        starts = [self.initial(span)] + [f.constant(0, f.words)] * (self.format.digits - 1)
        if self.format.group == 2:
            starts = list(map(f.unfolded, starts))
        totals = [[f.variable(start) for start in starts] for _ in range(vectors)]

        def add_group(source: Expr, digits: Sequence[Expr]) -> None:
            for index, sums in enumerate(totals):
                values = f.load(source + index * f.vector_bytes, f.words)
                for total, digit in zip(sums, digits, strict=True):
                    total.value = self.multiply_add(total.value, values, digit)

        self._each_group(span, address, advance, add_group)
        return [self.levels(self.combine([total.value for total in sums])) for sums in totals]

    def _each_group(
        self,
        span: TapGroups,
        address: Expr,
        advance: Advance,
        add: Callable[[Expr, Sequence[Expr]], None],
    ) -> None:
        """Call ``add`` with the address of each group's values, and its digits."""
        source, weights = self.f.variable(address), self.f.variable(span.weights)
        end = span.weights + span.groups * self.group_bytes

        def step() -> None:
            add(source.value, self.digits_at(weights.value))
            source.value = advance(source.value)
            weights.value += self.group_bytes

        step()  # outside the loop, it needs no additions to zero
        with self.f.repeat_while(lambda: weights.value < end):
            step()


class MixedWeights(Weights):
    """Splits each weight into its leading 16 bits and a byte, for long horizontal sums on x86.

    Four taps then take three multiplications, where two 16-bit digits take four. The bytes are
    small, so their products are added as int16. A group's values are stored in two forms: all four
    as bytes, which a mask reduces to the even taps, and the odd taps as int16.
    """

    def _pack(self, index: Expr) -> None:
        f = self.f
        largest, *sums = (f.variable(f.constant(0, f.words)) for _ in range(5))
        with f.loop(0, f[f"{self.axis}_taps"]) as tap:
            weight = self._tap(tap, index)
            largest.value = f.maximum(largest.value, f.maximum(weight, 0 - weight))
        rounded_up = largest.value + (largest.value >> 10) + 1
        bit_length = (f.bitcast(f.float32(rounded_up), "i32") >> 23) - 126
        shift = f.maximum(bit_length - 15, 0)

        def words(weights: Sequence[Expr]) -> list[Expr]:
            leading = [(weight + ((1 << shift) >> 1)) >> shift for weight in weights]
            rests = [
                weight - (high << shift) for weight, high in zip(weights, leading, strict=True)
            ]
            for total, (half, sign) in zip(sums, product((0, 2), (1, -1)), strict=True):
                total.value += sum(f.maximum(sign * rest, 0) for rest in rests[half : half + 2])
            even, odd = ((leading[i] & 0xFFFF) | (leading[i + 2] << 16) for i in (0, 1))
            return [even, odd, packed_word([rest & 255 for rest in rests])]

        self._pack_groups(index, words)
        worst = reduce(f.maximum, [total.value for total in sums])
        f.store(self._block(index) + _SHIFT * f.vector_bytes, shift)
        may_overflow = f.convert(worst > _MAX_BYTE_WEIGHTS, "i32")
        f.store(self._block(index) + _MAY_OVERFLOW * f.vector_bytes, may_overflow)

    def operands(self, words: Expr) -> list[Expr]:
        return [words, self._shifted(words, "lshr")]

    def _shifted(self, words: Expr, instruction: str) -> Expr:
        """Shift each int16 by a byte."""
        f, halves = self.f, self.f.bitcast(words, "i16")
        eight = f.constant(8, halves.type)
        return f.bitcast(f.emit(f"{instruction} {typed(halves)}, {eight.text}", halves.type), "i32")

    def dot(self, span: TapGroups, address: Expr, vectors: int, advance: Advance) -> list[Expr]:
        f, halves = self.f, Type("i16", 2 * self.f.lanes)
        leading = [f.variable(f.constant(0, f.words)) for _ in range(vectors)]
        small = [f.variable(f.constant(0, halves)) for _ in range(vectors)]

        def pair_sums(source: Expr, index: int, digits: Sequence[Expr]) -> Expr:
            four, odd = (f.load(source + (2 * index + i) * f.vector_bytes, f.words) for i in (0, 1))
            return f.pair_sums(four & 0x00FF00FF, digits[0]) + f.pair_sums(odd, digits[1])

        def add_group(source: Expr, digits: Sequence[Expr]) -> None:
            for index in range(vectors):
                leading[index].value += pair_sums(source, index, digits)
                values = f.load(source + 2 * index * f.vector_bytes, f.words)
                small[index].value += f.byte_pair_sums(values, digits[2])

        def add_widened(source: Expr, digits: Sequence[Expr]) -> None:
            even = self._shifted(self._shifted(digits[2], "shl"), "ashr")
            for index, total in enumerate(rests):
                total.value += pair_sums(source, index, [even, self._shifted(digits[2], "ashr")])

        self._each_group(span, address, advance, add_group)
        ones = f.constant(1, halves)
        rests = [f.variable(f.pair_sums(total.value, ones)) for total in small]
        with f.when(self._header(span, _MAY_OVERFLOW).differs(0), rarely=True):
            for total in rests:
                total.value = 0
            self._each_group(span, address, advance, add_widened)
        shift, parts = f.broadcast(self._header(span, _SHIFT)), zip(leading, rests, strict=True)
        return [((high.value << shift) + low.value + self.half) >> self.bits for high, low in parts]
