"""An 8N1 UART. A phase accumulator keeps the rate right at any clock."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import Value, delay, register, shift_in

_RATE_BITS = 11
"""The rate is right to one part in 2 ** 11."""


def _phase(m: Module, cycles_a_bit: float, *, running: Value) -> Value:
    """How far the bit has got, from when ``running`` rose, below a carry that pulses at its end."""
    bits = int(cycles_a_bit).bit_length() + _RATE_BITS - 1
    phase = Signal(bits + 1)
    m.d.sync += phase.eq(Mux(running, phase[:-1] + round(2**bits / cycles_a_bit), 0))
    return phase


class UartReceiver(wiring.Component):
    """Samples each bit at its middle. It cannot wait, and drops a byte that has no stop bit."""

    pin: In(1, init=1)
    o: Out(stream.Signature(8, always_ready=True))

    def __init__(self, *, cycles_a_bit: float) -> None:
        self.cycles_a_bit = cycles_a_bit
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        line = Signal(init=1)
        m.submodules.synchroniser = FFSynchronizer(self.pin, line, init=1)
        left = Signal(10)  # a bit for each sample still to take
        past_middle = _phase(m, self.cycles_a_bit, running=left[0])[-2] & left[0]
        tick = past_middle & ~register(m, past_middle)
        # Noticing the start bit and noticing its middle each take a cycle.
        sample = delay(m, line, 2)

        m.d.sync += self.o.valid.eq(0)
        with m.If(~left[0]):
            m.d.sync += left.eq((~line).replicate(len(left)))
        with m.Elif(tick):
            m.d.sync += left.eq(left >> 1)
            with m.If(left[-1] & sample):  # a glitch, not a start bit
                m.d.sync += left.eq(0)
            with m.If(left[1]):
                m.d.sync += shift_in(self.o.payload, sample)
            with m.Else():
                m.d.sync += self.o.valid.eq(sample)
        return m


class UartTransmitter(wiring.Component):
    """Sends bytes back to back. Edges are within a cycle of their ideal time."""

    i: In(stream.Signature(8))
    pin: Out(1, init=1)

    def __init__(self, *, cycles_a_bit: float) -> None:
        self.cycles_a_bit = cycles_a_bit
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        left, bits = Signal(10), Signal(9, init=0x1FF)
        tick = _phase(m, self.cycles_a_bit, running=left[0])[-1]
        m.d.comb += self.i.ready.eq(~left[0])
        m.d.sync += self.pin.eq(bits[0])
        with m.If(~left[0] & self.i.valid):
            m.d.sync += [left.eq(-1), bits.eq(Cat(0, self.i.payload))]
        with m.Elif(tick):
            m.d.sync += [left.eq(left >> 1), bits.eq(Cat(bits[1:], 1))]
        return m
