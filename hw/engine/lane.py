"""What follows the array in each lane: accumulate, requantise, activate, pool."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ..cells.multiplier import RowMultiplier
from ..cells.pipeline import Value, register, select, shift_in
from ..cells.primitives import BlockRam, HardMultiplier
from ..config import TABLE_COUNT
from ..isa import CHANNEL, GUARD_BITS, MANTISSA_POINT
from .array import SUM

POINTERS = StructLayout({"write": 4, "read": 4})
"""Free-running addresses for the running values. ``read`` trails by the batch size less two."""

TABLE_WRITE = StructLayout({"valid": 1, "address": range(256 * TABLE_COUNT), "data": 8})


def _one_batch_ago(m: Module, running: Value, pointers: Value, clear: Value) -> Value:
    """What ``running`` was for the same position in the step before, or zero after ``clear``."""
    m.submodules.running = memory = Memory(shape=len(running), depth=16, init=[])
    write, read = memory.write_port(), memory.read_port(domain="comb")
    m.d.comb += [
        write.en.eq(1),
        write.addr.eq(pointers.write),
        write.data.eq(running),
        read.addr.eq(pointers.read),
    ]
    return register(m, Mux(clear, 0, read.data))


class Accumulator(wiring.Component):
    """A 32-bit running sum for each position of a batch. ``clear`` comes a cycle ahead of ``i``."""

    latency = 1

    i: In(SUM)
    clear: In(1)
    pointers: In(POINTERS)
    o: Out(32)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        earlier = _one_batch_ago(m, self.o, self.pointers, self.clear)
        m.d.comb += self.o.eq(register(m, (earlier + self.i)[:32]))
        return m


def double_buffered(m: Module, words: Value, load: Value, apply: Value) -> Value:
    """A lane's constants. New ones shift in on ``load``, and wait for ``apply``."""
    waiting = Signal(CHANNEL.size, reset_less=True)
    channel = Signal(CHANNEL, reset_less=True)
    with m.If(load):
        m.d.sync += shift_in(waiting, words)
    with m.If(apply):
        m.d.sync += channel.eq(waiting)
    return channel


class Requantiser(wiring.Component):
    """Bias, shift, multiply and saturate to 16 bits, of which one byte leaves. One multiplier.

    Saturating at zero is ReLU. ``channel`` must hold still until a sum is in the multiplier.
    """

    stages = 5
    """Its latency, apart from the multiplier's."""

    i: In(32)
    channel: In(CHANNEL)
    low_byte: In(1)
    o: Out(8)

    def __init__(self, multiplier: HardMultiplier | RowMultiplier) -> None:
        self._multiplier = multiplier
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        channel = self.channel
        biased = register(m, (self.i + channel.bias)[:32])
        guarded = Cat(Const(0, GUARD_BITS), biased[:31])
        coarse, coarse_over = _shift(m, guarded, channel.shift[2:], stride=8, width=22)
        fine, fine_over = _shift(m, coarse, channel.shift[:2], stride=2, width=16)
        negative = register(m, register(m, biased[31]))
        over = register(m, coarse_over) | fine_over

        m.submodules.multiplier = multiplier = self._multiplier
        m.d.comb += [
            multiplier.a.eq(register(m, Mux(negative, 0, fine | over.replicate(16)))),
            multiplier.b.eq(channel.mantissa),
        ]
        scaled = multiplier.product[MANTISSA_POINT:]
        byte = Mux(self.low_byte, scaled[:8], scaled[8:16])
        m.d.comb += self.o.eq(register(m, byte | scaled[16:].any().replicate(8)))
        return m


def _shift(
    m: Module, value: Value, amount: Value, *, stride: int, width: int
) -> tuple[Value, Value]:
    """The low ``width`` bits of ``value >> stride * amount``, and whether more were set."""
    shifted = [value[stride * step :] for step in range(1 << len(amount))]
    kept = select(amount, [choice[:width] for choice in shifted])
    lost = select(amount, [choice[width:].any() for choice in shifted])
    return register(m, kept), register(m, lost)


class Activation(wiring.Component):
    """Tanh, or any other function of one byte, from a table that the host loads. One block RAM."""

    latency = BlockRam.latency + 1

    i: In(8)
    table: In(range(TABLE_COUNT))
    write: In(TABLE_WRITE)
    o: Out(8)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        m.submodules.tables = tables = BlockRam(width=8, depth=256 * TABLE_COUNT)
        m.d.comb += [
            tables.a_address.eq(Cat(self.i, self.table)),
            tables.b_address.eq(self.write.address),
            tables.write.eq(self.write.valid),
            tables.write_data.eq(self.write.data),
            self.o.eq(register(m, tables.a_data)),
        ]
        return m


class MaxPool(wiring.Component):
    """The largest byte so far for each position of a batch, of those that came with ``counts``.

    ``clear`` and ``counts`` come a cycle ahead of ``i``.
    """

    latency = 1

    i: In(8)
    counts: In(1)
    clear: In(1)
    pointers: In(POINTERS)
    o: Out(8)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        earlier = _one_batch_ago(m, self.o, self.pointers, self.clear)
        wins = register(m, self.counts, keep=True) & (self.i > earlier)
        m.d.comb += self.o.eq(register(m, Mux(wins, self.i, earlier)))
        return m
