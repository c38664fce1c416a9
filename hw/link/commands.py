"""Carries out requests on the engine, and answers each one."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import register, shift_in
from ..cells.queue import Queue
from ..engine.engine import HOST
from ..isa import BYTE_ADDRESS
from ..protocol import BLOCK, COUNTER_BYTES, FREE, ID_BYTES, READ_CYCLES, REPLY, REQUEST, Op, Status
from .receiver import PACKET_BEAT


class Commands(wiring.Component):
    """Writes take a byte a cycle. A request with another number than the expected one
    is refused and has no effect.

    Counters run down to -1, so that a sign bit ends each loop.
    """

    i: In(stream.Signature(PACKET_BEAT))
    o: Out(stream.Signature(PACKET_BEAT))
    host: Out(HOST)

    def __init__(self, engine_id: bytes) -> None:
        self.engine_id = engine_id
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        host, beat = self.host, self.i.payload
        got_byte, got_end = self.i.valid & ~beat.end, self.i.valid & beat.end
        m.submodules.replies = replies = Queue(PACKET_BEAT)
        wiring.connect(m, replies.o, wiring.flipped(self.o))

        request, block = Signal(REQUEST, reset_less=True), Signal(BLOCK, reset_less=True)
        op = {code: register(m, request.op == code) for code in Op if code != Op.PROBE}
        # A host's numbers start at random, so it cannot go on after a reset or another host.
        expected = Signal(len(request.number), init=FREE)
        agree = (request.number.word_select(i, 8) == expected.word_select(i, 8) for i in range(4))
        in_sequence = register(m, Cat(agree))
        following = register(m, request.number + 1)
        # `left` and `message_left` have a bit for each byte that is still to come, or to go.
        left = Signal(REQUEST.size // 8, init=2 ** (REQUEST.size // 8) - 1)
        message = Signal(REPLY.size + 8 * ID_BYTES, reset_less=True)
        message_left = Signal(len(message) // 8)
        corner, row, address = (Signal(BYTE_ADDRESS, reset_less=True) for _ in range(3))
        rows_left, bytes_left = (Signal(signed(17), reset_less=True) for _ in range(2))
        refused = Signal()

        done, room = register(m, host.done), register(m, replies.room)
        reply, access = replies.i, host.access
        m.d.sync += [
            reply.valid.eq(host.read_valid),
            reply.payload.eq(host.read_data),
            Cat(access.read, access.memory, access.program, access.tables).eq(0),
            access.address.eq(address),
            access.data.eq(beat.data),
            host.run.eq(0),
        ]
        m.d.comb += [host.entry.eq(request.address), host.count.eq(request.count)]
        # Reads are spaced so that the queue has room for all that are in flight.
        pace, in_flight = Signal(READ_CYCLES, init=1), Signal(4)
        m.d.sync += [
            pace.eq(pace.rotate_left(1)),
            in_flight.eq(in_flight + access.read - host.read_valid),
        ]
        may_read, landed = register(m, replies.room & pace[0]), register(m, in_flight == 0)

        def send_message(then: str) -> None:
            with m.If(~message_left[0]):
                m.next = then
            with m.Elif(room):
                m.d.sync += [
                    reply.valid.eq(1),
                    reply.payload.eq(message[:8]),
                    message.eq(message >> 8),
                    message_left.eq(message_left >> 1),
                ]

        with m.FSM():
            with m.State("header"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += [shift_in(request.as_value(), beat.data), left.eq(left >> 1)]
                with m.If(got_end):
                    m.d.sync += left.eq(-1)
                with m.If(got_byte & ~left[1]):
                    m.next = "decode"
            with m.State("decode"):
                m.d.sync += corner.eq(request.address)
                m.next = "check"
            with m.State("check"):
                m.d.sync += refused.eq(~(in_sequence.all() & Cat(op.values()).any()))
                m.next = "accept"
            with m.State("accept"):
                with m.If(~refused):
                    m.d.sync += expected.eq(Mux(op[Op.HELLO], request.address, following))
                m.next = "compose"
            with m.State("compose"):
                identity = Const(int.from_bytes(self.engine_id, "little"), 8 * ID_BYTES)
                status = Mux(refused, Const(Status.REFUSED, 8), Const(Status.DONE, 8))
                m.d.sync += [
                    message.eq(Cat(status, request.tag, expected, identity)),
                    message_left.eq(Mux(op[Op.HELLO], -1, 2 ** (REPLY.size // 8) - 1)),
                ]
                m.next = "reply"
            with m.State("reply"):
                send_message("dispatch")
            with m.State("dispatch"):
                with m.If(refused | op[Op.HELLO]):
                    m.next = "discard"
                with m.Elif(op[Op.RUN] | op[Op.COUNTER]):
                    m.d.sync += host.run.eq(op[Op.RUN])
                    m.next = "run"
                with m.Else():
                    m.next = "next block"

            with m.State("run"):
                m.d.sync += [message.eq(host.cycles), message_left.eq(2**COUNTER_BYTES - 1)]
                with m.If(done | op[Op.COUNTER]):
                    m.next = "cycles"
            with m.State("cycles"):
                send_message("discard")

            with m.State("next block"):
                m.d.sync += left.eq(2 ** (BLOCK.size // 8) - 1)
                m.next = "block"
            with m.State("block"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += [shift_in(block.as_value(), beat.data), left.eq(left >> 1)]
                with m.If(got_end):
                    m.next = "end"
                with m.If(got_byte & ~left[1]):
                    m.next = "corner"
            with m.State("corner"):
                moved = corner + block.skip
                m.d.sync += [corner.eq(moved), row.eq(moved), rows_left.eq(request.count - 1)]
                m.next = "row"
            with m.State("row"):
                m.d.sync += [
                    address.eq(row),
                    row.eq(row + request.pitch),
                    rows_left.eq(rows_left - 1),
                    bytes_left.eq(block.width - 1),
                ]
                with m.If(rows_left[-1]):
                    m.next = "next block"
                with m.Elif(op[Op.READ]):
                    m.next = "read"
                with m.Else():
                    m.next = "write"
            with m.State("write"):
                m.d.comb += self.i.ready.eq(~bytes_left[-1])
                with m.If(self.i.valid):
                    m.d.sync += [address.eq(address + 1), bytes_left.eq(bytes_left - 1)]
                with m.If(bytes_left[-1]):
                    m.next = "row"
                with m.Elif(got_end):
                    m.next = "end"
                with m.Elif(got_byte):
                    m.d.sync += [
                        access.memory.eq(op[Op.WRITE]),
                        access.program.eq(op[Op.WRITE_PROGRAM]),
                        access.tables.eq(op[Op.WRITE_TABLES]),
                    ]
            with m.State("read"):
                with m.If(may_read):
                    m.d.sync += [address.eq(address + 1), bytes_left.eq(bytes_left - 1)]
                    with m.If(bytes_left[-1]):
                        m.next = "row"
                    with m.Else():
                        m.d.sync += access.read.eq(1)

            with m.State("discard"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(got_end):
                    m.next = "end"
            with m.State("end"):
                m.d.sync += left.eq(-1)
                with m.If(room & landed):
                    m.d.sync += [reply.valid.eq(1), reply.payload.end.eq(1)]
                    m.next = "header"
        return m
