"""Puts packets on a byte stream: a CRC-32, SLIP framing, and runs of zeros cut short."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.crc.catalog import CRC32_ETHERNET
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import Value, register
from ..cells.queue import Queue
from ..protocol import CRC_BYTES, END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE, LONGEST_RUN
from .receiver import PACKET_BEAT


class CrcAppender(wiring.Component):
    """A byte every two cycles."""

    i: In(stream.Signature(PACKET_BEAT))
    o: Out(stream.Signature(PACKET_BEAT))

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        taken = register(m, self.i.valid & self.i.ready)
        beat = register(m, self.i.payload)
        restart = Signal()
        m.submodules.crc = crc = ResetInserter(restart)(CRC32_ETHERNET(data_width=8).create())
        m.d.comb += [crc.valid.eq(taken & ~beat.end), crc.data.eq(beat.data)]
        trailer, left = Signal(8 * CRC_BYTES, reset_less=True), Signal(CRC_BYTES + 1)
        m.d.sync += restart.eq(0)

        with m.FSM():
            with m.State("take"):
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += [self.o.payload.eq(self.i.payload), trailer.eq(crc.crc)]
                with m.If(self.i.valid & self.i.payload.end):
                    m.d.sync += [left.eq(-1), restart.eq(1)]
                    m.next = "trailer"
                with m.Elif(self.i.valid):
                    m.d.sync += self.o.valid.eq(1)
                    m.next = "give"
            with m.State("trailer"):
                m.d.sync += [
                    Cat(self.o.payload.data, trailer).eq(trailer),
                    self.o.payload.end.eq(~left[1]),
                    self.o.valid.eq(1),
                    left.eq(left >> 1),
                ]
                m.next = "give"
            with m.State("give"), m.If(self.o.ready):
                m.d.sync += self.o.valid.eq(0)
                with m.If(left[0]):
                    m.next = "trailer"
                with m.Else():
                    m.next = "take"
        return m


class Framer(wiring.Component):
    """A byte every three cycles. ESCAPE and a count stand for a run of zeros."""

    i: In(stream.Signature(PACKET_BEAT))
    o: Out(stream.Signature(8))

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        m.submodules.queue = queue = Queue(8)
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        beat = Signal(PACKET_BEAT, reset_less=True)
        zeros = Signal(range(LONGEST_RUN + 1))
        is_zero, is_end, is_escape = (Signal() for _ in range(3))
        none, one, most = (register(m, zeros == count) for count in (0, 1, LONGEST_RUN))
        m.d.sync += queue.i.valid.eq(0)

        def emit(byte: Value, then: str) -> None:
            m.d.sync += [queue.i.valid.eq(1), queue.i.payload.eq(byte)]
            m.next = then

        with m.FSM():
            with m.State("take"):
                m.d.comb += self.i.ready.eq(queue.room)
                m.d.sync += beat.eq(self.i.payload)
                for flag, code in ((is_zero, 0), (is_end, END), (is_escape, ESCAPE)):
                    m.d.sync += flag.eq((self.i.payload.data == code) & ~self.i.payload.end)
                with m.If(self.i.valid & queue.room):
                    m.next = "count"
            with m.State("count"):
                with m.If(is_zero & ~most):
                    m.d.sync += zeros.eq(zeros + 1)
                    m.next = "take"
                with m.Elif(none):
                    m.next = "byte"
                with m.Elif(one):
                    emit(0, then="byte")
                with m.Else():
                    emit(ESCAPE, then="run")
            with m.State("run"):
                emit(zeros, then="byte")
            with m.State("byte"):
                m.d.sync += zeros.eq(0)
                with m.If(is_end | is_escape):
                    emit(ESCAPE, then="escaped")
                with m.Else():
                    emit(Mux(beat.end, END, beat.data), then="take")
            with m.State("escaped"):
                emit(Mux(is_end, ESCAPED_END, ESCAPED_ESCAPE), then="take")
        return m
