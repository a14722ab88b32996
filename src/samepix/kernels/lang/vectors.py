"""The vector operations that differ between instruction sets.

A *quad* is 128 bits. x86 shuffles and packs work within each quad of a vector, so the kernels
arrange their data by quads. A NEON or portable vector has one quad.
"""

from collections.abc import Sequence

from samepix.arithmetic.libm import fma_in_float64
from samepix.kernels.lang.expr import BOOL, I32, I64, Expr, Operand, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Function, Module, type_name, typed
from samepix.kernels.pixel import packed_word

QUAD = 16
_HALF_FLOAT32_STEP = 1 << 28  # in the bits of a float64
_MIN_NORMAL = 2.0**-126  # of float32


class VectorFunction(Function):
    def __init__(self, module: Module, name: str, parameters: Sequence[Type], isa: Isa) -> None:
        super().__init__(module, name, parameters)
        self.isa = isa
        self.has_float16 = not isa.is_portable
        self.lanes = isa.lanes
        self.words = Type("i32", isa.lanes)
        self.bytes = Type("i8", 4 * isa.lanes)
        self.vector_bytes = 4 * isa.lanes
        self.quads = isa.lanes // 4
        self._register = "w" if isa.is_neon else "v"  # LLVM's constraint for a vector register
        self._unclipped: dict[str, Expr] = {}
        self._masks: dict[tuple[int, ...], Expr] = {}

    def _x86(self, name: str, type: Type, *arguments: Expr) -> Expr:
        name = f"avx512.{name}.512" if self.isa.is_avx512 else f"avx2.{name}"
        return self.call(f"llvm.x86.{name}", type, *arguments)

    def _neon(self, name: str, type: Type, *arguments: Expr) -> Expr:
        return self.call(f"llvm.aarch64.neon.{name}.v{type.lanes}{type.element}", type, *arguments)

    def look_up(self, source: Expr, mask: Expr) -> Expr:
        """Return the words made of these bytes of each quad, with zero for a negative index."""
        if self.isa.is_neon:
            return self.bitcast(self._neon("tbl1", self.bytes, source, mask), "i32")
        return self.bitcast(self._x86("pshuf.b", self.bytes, source, mask), "i32")

    def shuffle_bytes(self, itemsize: int) -> int:
        """Return the widest span within which one instruction shuffles such items freely."""
        narrowest = 1 if self.isa.permutes_bytes else 2 if self.isa.is_avx512 else 4
        return self.vector_bytes if itemsize >= narrowest else QUAD

    def fma(self, a: Expr, b: Operand, c: Operand, /) -> Expr:
        if not self.isa.emulates_fma:
            return super().fma(a, b, c)
        a, b, c = self._unified(a, b, c)
        wide = self.float64(a) * self.float64(b) + self.float64(c)
        result = self.variable(self.float32(wide))
        # Double rounding is wrong only at a tie. Its bit pattern is fixed, except for subnormals.
        dropped = self.convert(self.bitcast(wide, "i64"), "i32") & (2 * _HALF_FLOAT32_STEP - 1)
        size = self.abs(result.value)
        may_be_tie = dropped.equals(_HALF_FLOAT32_STEP) | ((size > 0) & (size <= _MIN_NORMAL))
        with self.when(self.any_lane(may_be_tie), rarely=True):
            exact: Expr = fma_in_float64(self, a, b, c)
            result.value = exact
        return result.value

    def computed_here(self, x: Expr) -> Expr:
        """Return ``x``, and stop LLVM from delaying its computation and spilling its operands."""
        if self.isa.is_portable:
            return x
        assembly = f'asm sideeffect "", "={self._register if x.type.lanes else "r"},0"'
        return self.emit(f"call {type_name(x.type)} {assembly}({typed(x)})", x.type)

    def broadcast(self, x: Expr) -> Expr:
        return self.splat(self.convert(x, "i32") if x.type.element == "i64" else x, self.lanes)

    def lane_indices(self) -> Expr:
        return self.vector(range(self.lanes), "i32")

    def within_quads(self, a: Expr, b: Expr, pattern: Sequence[int]) -> Expr:
        """Shuffle every quad of two vectors. In ``pattern``, ``b``'s items follow ``a``'s."""
        count = len(pattern)
        lanes = [
            quad * count + index % count + index // count * a.type.lanes
            for quad in range(self.quads)
            for index in pattern
        ]
        return self.shuffle([a, b], lanes)

    def byte_mask(self, indices: Sequence[int]) -> Expr:
        key = tuple(indices)
        if key not in self._masks:
            self._masks[key] = self.opaque(self.vector(key, "i8"), self._register)
        return self._masks[key]

    def pick_bytes(self, x: Expr, pattern: Sequence[int | None]) -> Expr:
        """Rearrange the bytes of each quad, with zero for None."""
        source = self.bitcast(x, "i8")
        if not self.isa.is_portable:
            indices = [-1 if i is None else i for i in pattern] * self.quads
            return self.look_up(source, self.byte_mask(indices))
        lanes = [QUAD if index is None else index for index in pattern]
        return self.bitcast(self.shuffle([source, self.constant(0, self.bytes)], lanes), "i32")

    def to_words(self, run: Expr, items: Sequence[int]) -> Expr:
        """Return the given item of ``run`` for each lane, zero-extended."""
        if self.isa.is_portable or run.type != Type("i8", QUAD) or items == [*range(QUAD)]:
            return self.zero_extend(self.shuffle([run], items), "i32")
        everywhere = self.shuffle([run], [*range(QUAD)] * self.quads)
        indices = [byte for item in items for byte in (item, -1, -1, -1)]
        return self.look_up(everywhere, self.byte_mask(indices))

    def widen_byte(self, words: Expr, byte: int) -> Expr:
        starts = range(byte, QUAD, 4)
        return self.pick_bytes(words, [byte for i in starts for byte in (i, None, None, None)])

    def widen_pair(self, words: Expr, half: int) -> Expr:
        """Widen the two bytes in the low (0) or high (1) half of each word to two int16."""
        starts = range(2 * half, QUAD, 4)
        return self.pick_bytes(words, [byte for i in starts for byte in (i, None, i + 1, None)])

    def window(self, address: Expr) -> list[Expr]:
        return [self.load(address + offset, self.bytes) for offset in (0, self.vector_bytes)]

    def any_bytes(self, window: Sequence[Expr], indices: Expr) -> Expr:
        """Select any 64 of the 128 bytes of two vectors. See `Isa.permutes_bytes`."""
        return self._x86("vpermi2var.qi", self.bytes, window[0], indices, window[1])

    def words_at(self, windows: Sequence[Expr], offsets: Expr) -> Expr:
        """Load a word for each lane, at its byte offset from one of these addresses. x86 only.

        Each address serves an equal run of lanes. With `Isa.permutes_bytes` it starts a `window`.
        Otherwise the words are whole ones of a vector there, or for four lanes, any in a quad.
        """
        first_bytes = self.pick_bytes(offsets, [byte & -4 for byte in range(QUAD)])
        indices = self.bitcast(first_bytes + 0x03020100, "i8")
        if len(windows) == self.quads:
            quads = [self.load(address, Type("i8", QUAD)) for address in windows]
            return self.look_up(self.shuffle(quads, range(self.vector_bytes)), indices)

        def picked(address: Expr) -> Expr:
            if self.isa.permutes_bytes:
                return self.bitcast(self.any_bytes(self.window(address), indices), "i32")
            name = "permvar.si" if self.isa.is_avx512 else "permd"
            return self._x86(name, self.words, self.load(address, self.words), offsets >> 2)

        shared = self.lanes // len(windows)
        lanes = [lane + lane // shared * self.lanes for lane in range(self.lanes)]
        return self.shuffle([*map(picked, windows)], lanes)

    def widen_any_bytes(self, window: Sequence[Expr], indices: Expr) -> Expr:
        """Select any 32 bytes of two vectors, as int16. Only every other index is used."""
        picked = self.any_bytes(window, indices)
        low_bytes = self.opaque(self.constant(0x5555555555555555, I64), "r")
        keep = self.emit(f"bitcast i64 {low_bytes.text} to <64 x i1>", Type("bool", 64))
        return self.bitcast(self.where(keep, picked, 0), "i32")

    def clip(self, x: Expr, low: Operand, high: Operand, /) -> Expr:
        clipped = super().clip(x, low, high)
        if not isinstance(low, Expr) and not isinstance(high, Expr) and (low, high) == (0, 255):
            self._unclipped[clipped.text] = x
        return clipped

    def interleaved(self, channels: Sequence[Expr]) -> list[Expr]:
        """Return a vector for each channel as the vectors of a run of interleaved pixels."""
        count, lanes = len(channels), self.lanes
        items = [lanes * channel + lane for lane in range(lanes) for channel in range(count)]
        if self.quads != 2 or channels[0].type.bits != 32:
            # LLVM would build a vector of three registers one element at a time.
            return [self.shuffle(channels, items[i * lanes :][:lanes]) for i in range(count)]
        # AVX2 is slow across quads, so that is done last, and only with whole quads.
        quads = [items[i : i + 4] for i in range(0, len(items), 4)]
        pairs = [self.shuffle(channels, quads[i] + quads[i + count]) for i in range(count)]
        pairs = [self.computed_here(pair) for pair in pairs]
        order = [
            i * lanes + half + lane for half in (0, 4) for i in range(count) for lane in range(4)
        ]
        return [self.shuffle(pairs, order[i * lanes :][:lanes]) for i in range(count)]

    def interleaved_bytes(self, channels: Sequence[Expr], step: int) -> Expr:
        """Pack byte values as pixels of ``step`` bytes. Packing saturates, so it needs no clip."""
        if step == 1:
            return self.convert(channels[0], "i8")
        if self.isa.is_portable:
            words, pixel_step, channel_step = packed_word(channels), 4, 1
        else:
            parts = [self._unclipped.get(x.text, x) for x in channels]
            words, pixel_step, channel_step = self.saturated_bytes((parts * 4)[:4]), 1, 4
        lanes = [
            lane // 4 * QUAD + lane % 4 * pixel_step + channel * channel_step
            for lane in range(self.lanes)
            for channel in range(step)
        ]
        return self.shuffle([self.bitcast(words, "i8")], lanes)

    def store_some(self, address: Expr, value: Expr, start: Expr, end: Expr) -> None:
        """Store only the items from ``start`` to ``end``, at their usual offsets."""
        element = Type(value.type.element)
        if self.isa.is_avx512 and value.type.nbytes <= self.vector_bytes:
            items = self.vector(range(value.type.lanes), "i8")
            wanted = (items >= self.convert(start, "i8")) & (items < self.convert(end, "i8"))
            name = f"llvm.masked.store.v{value.type.lanes}{element.element}.p0"
            self.call(name, None, value, address, self.constant(1, I32), wanted)
        else:
            spilled, skipped = self.stack(value.type.nbytes), start * element.nbytes
            self.store(spilled, value)
            nbytes = end * element.nbytes - skipped
            self.copy_few(address + skipped, spilled + skipped, nbytes, element.element)

    def interleave(self, a: Expr, b: Expr, element: str) -> tuple[Expr, Expr]:
        """Interleave the low halves of each quad of two vectors, and then the high halves."""
        count = QUAD // Type(element).nbytes
        a, b = self.bitcast(a, element), self.bitcast(b, element)
        low = [index // 2 + index % 2 * count for index in range(count)]
        high = [index + count // 2 for index in low]
        return self.within_quads(a, b, low), self.within_quads(a, b, high)

    def transpose(self, rows: Sequence[Expr], element: str) -> list[Expr]:
        """Interleave the items of four vectors, so that neighbours come from different ones."""
        wider = f"i{2 * Type(element).bits}"
        upper = self.interleave(rows[0], rows[1], element)
        lower = self.interleave(rows[2], rows[3], element)
        return [
            self.bitcast(part, "i32")
            for a, b in zip(upper, lower, strict=True)
            for part in self.interleave(a, b, wider)
        ]

    def narrow(self, low: Expr, high: Expr, *, signed: bool = True) -> Expr:
        """Saturate two vectors to half the width. In each quad, ``low``'s items come first."""
        narrow = Type(f"i{low.type.bits // 2}", 2 * low.type.lanes)
        if self.isa.is_x86_vector:
            name = "packssdw" if low.type.bits == 32 else "packsswb" if signed else "packuswb"
            return self._x86(name, narrow, low, high)
        if self.isa.is_neon:
            name, half = "sqxtn" if signed else "sqxtun", low.type.of(narrow.element)
            halves = [self._neon(name, half, x) for x in (low, high)]
            return self.shuffle(halves, range(narrow.lanes))
        least = -(1 << narrow.bits - 1) if signed else 0
        joined = self.shuffle([low, high], range(narrow.lanes))
        return self.convert(
            self.clip(joined, least, least + (1 << narrow.bits) - 1), narrow.element
        )

    def saturated_bytes(self, parts: Sequence[Expr]) -> Expr:
        """Clamp four vectors to bytes. Each quad gets four items from each vector, in order."""
        return self.narrow(self.narrow(*parts[:2]), self.narrow(*parts[2:]), signed=False)

    def narrow_in_order(self, vectors: Sequence[Expr]) -> Expr:
        """Saturate two vectors of int16 or four of int32 to one of bytes, in their order."""
        count = len(vectors)
        packed = (
            self.saturated_bytes(vectors) if count == 4 else self.narrow(*vectors, signed=False)
        )
        runs = self.bitcast(packed, f"i{8 * QUAD // count}")
        return self.shuffle(
            [runs], [q * count + i for i in range(count) for q in range(self.quads)]
        )

    def nearest_integer(self, x: Expr) -> Expr:
        if not self.isa.is_x86_vector:
            return super().nearest_integer(x)
        if not self.isa.is_avx512:
            return self.call("llvm.x86.avx.cvt.ps2dq.256", self.words, x)
        every_lane, usual_rounding = self.constant(-1, Type("i16")), self.constant(4, I32)
        unused = self.constant(0, self.words)
        return self._x86("mask.cvtps2dq", self.words, x, unused, every_lane, usual_rounding)

    def all_lanes(self, condition: Expr) -> Expr:
        return self.call(f"llvm.vector.reduce.and.v{self.lanes}i1", BOOL, condition)

    def any_lane(self, condition: Expr) -> Expr:
        return self.call(f"llvm.vector.reduce.or.v{self.lanes}i1", BOOL, condition)

    def pair_sums(self, values: Expr, weights: Expr) -> Expr:
        """Multiply the two int16 in each word of both vectors, and add the two products."""
        if self.isa.is_x86_vector:
            name = "pmaddw.d" if self.isa.is_avx512 else "pmadd.wd"
            return self._x86(name, self.words, *[self.bitcast(x, "i16") for x in (values, weights)])
        return self.folded(self._pair_products(values, weights))

    def _pair_products(self, values: Expr, weights: Expr) -> Expr:
        a, b = (self.convert(self.bitcast(x, "i16"), "i32") for x in (values, weights))
        return a * b

    def unfolded(self, total: Expr) -> Expr:
        """Return a total to which a loop of `add_pair_sums` adds fastest. `folded` undoes this.

        NEON multiplies and accumulates in one instruction if each product has a lane to itself.
        """
        if not self.isa.is_neon:
            return total
        lanes = [lane for first in range(self.lanes) for lane in (first, self.lanes)]
        return self.shuffle([total, self.constant(0, self.words)], lanes)

    def folded(self, total: Expr) -> Expr:
        if total.type.lanes == self.lanes:
            return total
        even, odd = (self.shuffle([total], range(i, 2 * self.lanes, 2)) for i in (0, 1))
        return even + odd

    def add_pair_sums(self, total: Expr, values: Expr, weights: Expr) -> Expr:
        if total.type.lanes == self.lanes:
            return total + self.pair_sums(values, weights)
        return total + self._pair_products(values, weights)

    def byte_pair_sums(self, values: Expr, weights: Expr) -> Expr:
        """Add each two products of uint8 values and int8 weights, saturating to int16. x86 only."""
        name = "pmaddubs.w" if self.isa.is_avx512 else "pmadd.ub.sw"
        operands = (self.bitcast(x, "i8") for x in (values, weights))
        return self._x86(name, Type("i16", 2 * self.lanes), *operands)

    def add_quad_sums(self, total: Expr, values: Expr, weights: Expr) -> Expr:
        """Add dot products of four bytes and four int8 weights. See `Isa.quads_are_signed`."""
        if self.isa.is_neon:
            name = "sdot" if self.isa.quads_are_signed else "usdot"
            operands = (self.bitcast(x, "i8") for x in (values, weights))
            return self.call(f"llvm.aarch64.neon.{name}.v4i32.v16i8", self.words, total, *operands)
        name = f"llvm.x86.avx512.vpdpbusd.{self.words.nbytes * 8}"  # AVX-VNNI's too
        return self.call(name, self.words, total, values, weights)

    def high_half(self, a: Expr, b: Expr) -> Expr:
        """Return ``(a * b) >> 16`` for words from 0 to 32767, or on x86 for each of their int16."""
        if not self.isa.is_x86_vector:
            return (a * b) >> 16
        halves = [self.bitcast(x, "i16") for x in (a, b)]
        return self.bitcast(self._x86("pmulh.w", halves[0].type, *halves), "i32")

    def rounded_product(self, x: Expr, weight: int) -> Expr:
        """Return ``(x * weight + 16384) >> 15`` for int16. The weight must be over -32768."""
        weights = self.constant(weight, x.type)
        if self.isa.is_x86_vector:
            return self._x86("pmul.hr.sw", x.type, x, weights)
        if self.isa.is_neon:
            return self._neon("sqrdmulh", x.type, x, weights)
        return self.convert((self.convert(x, "i32") * weight + (1 << 14)) >> 15, "i16")

    def lane_addresses(self, base: Expr, offsets: Expr) -> list[Expr]:
        """Return ``base`` plus each lane's offset. Going through memory is the fastest way."""
        spilled, scalar = self.stack(offsets.type.nbytes), Type(offsets.type.element)
        self.store(spilled, offsets)
        lanes = [self.reload(spilled + scalar.nbytes * i, scalar) for i in range(self.lanes)]
        return [base + self.convert(offset, "i64") for offset in lanes]

    def gather(self, addresses: Sequence[Expr], element: str) -> Expr:
        """Load each lane separately, which is faster than the gather instructions."""
        return self.from_lanes([self.load(address, Type(element)) for address in addresses])
