"""Takes packets off a byte stream: SLIP framing and a CRC-32."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.crc.catalog import CRC32_ETHERNET
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import Value, delay, register, shift_in
from ..cells.primitives import BlockRam
from ..cells.queue import Queue
from ..protocol import CRC_BYTES, END, ESCAPE, ESCAPED_END

PACKET_BEAT = StructLayout({"data": 8, "end": 1})
"""A byte, or with ``end`` the mark that follows a packet's last byte."""

_SLACK = 16
"""Bytes that may be on their way into the buffer when it is seen to be full."""


class PacketReceiver(wiring.Component):
    """Holds each packet until its CRC is known to be right, and passes it on without the CRC.

    A byte a cycle. A packet that does not fit is dropped, and a few more bytes fit after ``room``
    falls. ``abort`` pulses for an empty packet.
    """

    i: In(stream.Signature(8, always_ready=True))
    room: Out(1)
    abort: Out(1)
    o: Out(stream.Signature(PACKET_BEAT))

    def __init__(self, size: int) -> None:
        self.size = size
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        m.submodules.buffer = buffer = BlockRam(width=PACKET_BEAT.size, depth=self.size)
        m.submodules.queue = queue = Queue(PACKET_BEAT)
        wiring.connect(m, queue.o, wiring.flipped(self.o))
        written, committed, read = (Signal(range(self.size)) for _ in range(3))

        data, is_data, is_end, intact = self._check(m, *self._unescape(m))
        used = register(m, (written - read)[: len(read)])
        # With nothing to drain, waiting would not help: the packet is too long, and must go.
        drained = register(m, committed == read)
        m.d.comb += self.room.eq(register(m, (used < self.size - 2 * _SLACK) | drained))
        full = register(m, used >= self.size - _SLACK)
        overflowed = Signal()
        accept = is_end & intact & ~overflowed
        with m.If(is_data & full):
            m.d.sync += overflowed.eq(1)
        with m.If(is_end):
            m.d.sync += overflowed.eq(0)

        store = register(m, (is_data & ~full) | accept)
        with m.If(register(m, is_end & ~accept)):
            m.d.sync += written.eq(committed)
        with m.Elif(store):
            m.d.sync += written.eq(written + 1)
        with m.If(register(m, accept)):
            m.d.sync += committed.eq(written + 1)
        m.d.comb += [
            buffer.b_address.eq(written),
            buffer.write.eq(store),
            buffer.write_data.eq(register(m, Cat(data, is_end))),
        ]

        # `waiting` counts down to -1, so that its sign says when to stop, with no comparison.
        waiting = Signal(range(-1, self.size), init=-1)
        reading = ~waiting[-1] & queue.room
        unread = register(m, (committed - read)[: len(read)] - 1)
        at_rest = waiting[-1] & register(m, waiting[-1])
        with m.If(reading):
            m.d.sync += [read.eq(read + 1), waiting.eq(waiting - 1)]
        with m.Elif(at_rest):
            m.d.sync += waiting.eq(unread)
        m.d.comb += [
            buffer.a_address.eq(read),
            queue.i.valid.eq(delay(m, reading, buffer.latency + 1)),
            queue.i.payload.eq(register(m, buffer.a_data)),
        ]
        return m

    def _unescape(self, m: Module) -> tuple[Value, Value, Value]:
        byte = register(m, self.i.payload)
        valid = register(m, self.i.valid)
        is_end, is_escape = (register(m, valid & (byte == code)) for code in (END, ESCAPE))
        unescaped = register(m, Mux(byte == ESCAPED_END, END, ESCAPE))
        byte, valid = register(m, byte), register(m, valid)
        escaping = Signal()
        with m.If(valid):
            m.d.sync += escaping.eq(is_escape)
        data = register(m, Mux(escaping, unescaped, byte))
        return data, register(m, valid & ~is_end & ~is_escape), register(m, is_end)

    def _check(
        self, m: Module, data: Value, is_data: Value, is_end: Value
    ) -> tuple[Value, Value, Value, Value]:
        """Hold back the last four bytes, which turn out to be the CRC."""
        m.submodules.crc = crc = ResetInserter(is_end)(CRC32_ETHERNET(data_width=8).create())
        m.d.comb += [crc.valid.eq(is_data), crc.data.eq(data)]
        held, count = Signal(8 * CRC_BYTES, reset_less=True), Signal(CRC_BYTES + 1)
        with m.If(is_data):
            m.d.sync += [shift_in(held, data), count.eq(Cat(1, count))]
        with m.If(is_end):
            m.d.sync += count.eq(0)
        ended, right = register(m, is_end), register(m, crc.match_detected)
        m.d.sync += self.abort.eq(ended & right & register(m, count[CRC_BYTES - 1 :] == 1))
        return (
            register(m, held[:8]),
            register(m, is_data & count[CRC_BYTES - 1]),
            ended,
            right & register(m, count[CRC_BYTES]),
        )
