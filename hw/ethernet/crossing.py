"""A FIFO between clock domains that keeps up with the engine's clock."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

_DEPTH = 8


class Crossing(wiring.Component):
    """Eight words. ``i.valid`` needs ``i.ready``, and ``o.ready`` needs ``o.valid``: each side
    checks that for itself, as early as it must. Both domains are reset together.

    The library's FIFO has Gray counters, whose arithmetic is too slow here. A Johnson counter
    also changes one bit a step, and only shifts.
    """

    def __init__(self, width: int, *, source: str, target: str) -> None:
        self.source, self.target = source, target
        super().__init__({"i": In(stream.Signature(width)), "o": Out(stream.Signature(width))})

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        m.submodules.memory = memory = Memory(shape=len(self.i.payload), depth=_DEPTH, init=[])
        write, read = memory.write_port(domain=self.source), memory.read_port(domain="comb")
        written, taken, seen_written, seen_taken = (Signal(_DEPTH) for _ in range(4))
        m.submodules.forth = FFSynchronizer(written, seen_written, o_domain=self.target)
        m.submodules.back = FFSynchronizer(taken, seen_taken, o_domain=self.source)
        for moves, domain, count, port in (
            (self.i.valid, self.source, written, write),
            (self.o.ready, self.target, taken, read),
        ):
            with m.If(moves):
                m.d[domain] += [count.eq(Cat(~count[-1], count)), port.addr.eq(port.addr + 1)]
        m.d.comb += [
            self.i.ready.eq(written != ~seen_taken),
            write.en.eq(self.i.valid),
            write.data.eq(self.i.payload),
            self.o.valid.eq(taken != seen_written),
            self.o.payload.eq(read.data),
        ]
        return m
