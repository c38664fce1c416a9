"""A short FIFO for producers that are several cycles too late to obey ``ready``."""

from amaranth.build import Platform
from amaranth.hdl import Module, ShapeLike, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from .pipeline import register
from .primitives import NO_COLLISIONS


class Queue(wiring.Component):
    """Holds 15 beats. At least 7 more may be pushed after ``room`` falls.

    Unlike the library's FIFOs it has no full flag, so that no long path depends on ``o.ready``.
    """

    def __init__(self, shape: ShapeLike) -> None:
        self.shape = shape
        super().__init__(
            {
                "i": In(stream.Signature(shape, always_ready=True)),
                "room": Out(1),
                "o": Out(stream.Signature(shape)),
            }
        )

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        memory = Memory(shape=self.shape, depth=16, init=[], attrs=NO_COLLISIONS)
        m.submodules.memory = memory
        write, read = memory.write_port(), memory.read_port(domain="comb")
        level = Signal(4)
        occupied = Signal()
        advance = self.o.ready | ~self.o.valid
        pop = advance & occupied

        m.d.comb += [
            write.en.eq(self.i.valid),
            write.data.eq(self.i.payload),
            self.room.eq(register(m, level < 8)),
        ]
        with m.If(self.i.valid):
            m.d.sync += [write.addr.eq(write.addr + 1), occupied.eq(1)]
        with m.If(self.i.valid & ~pop):
            m.d.sync += level.eq(level + 1)
        with m.If(pop & ~self.i.valid):
            m.d.sync += [level.eq(level - 1), occupied.eq(level != 1)]
        with m.If(pop):
            m.d.sync += read.addr.eq(read.addr + 1)

        head = Signal(self.shape, reset_less=True)
        m.d.comb += self.o.payload.eq(head)
        with m.If(advance):
            m.d.sync += [self.o.valid.eq(occupied), head.eq(read.data)]
        return m
