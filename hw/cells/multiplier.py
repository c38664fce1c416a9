"""Multipliers in LUTs, for when the chip's own have run out."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Const, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .pipeline import Value, delay, register
from .primitives import gated_sum


class SoftMultiplier(wiring.Component):
    """Unsigned 9 x 9 product from eight short adders, one a pipeline stage deep. About 100 LUTs."""

    latency = 4

    a: In(9)
    b: In(9)
    product: Out(18)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        a, b = self.a, self.b
        late_a = register(m, a)

        def times_three_bits(bits: Value) -> Value:
            upper = gated_sum(m, platform, a[1:], bits[0], a, bits[1])
            two = register(m, Cat(a[0] & bits[0], upper))
            upper = gated_sum(m, platform, two[2:], Const(1), late_a, register(m, bits[2]))
            return register(m, Cat(two[:2], upper))

        low, middle, high = (times_three_bits(b.word_select(third, 3)) for third in range(3))
        six = register(m, Cat(low[:3], low[3:] + middle)[:15])
        nine = register(m, Cat(six[:6], six[6:] + delay(m, high, 1))[:18])
        m.d.comb += self.product.eq(nine)
        return m


class RowMultiplier(wiring.Component):
    """Unsigned 16 x 16 product, a row of the long multiplication a stage. ``b`` must hold still."""

    latency = 16

    a: In(16)
    b: In(16)
    product: Out(32)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        bits, total = self.a, Const(0, len(self.b))
        for row in range(len(self.a)):
            upper = total[row:]
            total = register(m, Cat(total[:row], Mux(bits[0], upper + self.b, upper)))
            bits = register(m, bits[1:])
        m.d.comb += self.product.eq(total)
        return m
