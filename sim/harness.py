"""Gateware around the core that moves bytes and makes stalls, so that Python can sleep."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout
from amaranth.lib.wiring import In, Out

from cnnc.hw.config import EngineConfig
from cnnc.hw.core import Core
from cnnc.hw.protocol import END

from .wire import MAILBOX_BYTES


class Harness(wiring.Component):
    """Two mailboxes. The bench fills one and flips ``post``, or empties one and flips ``ack``.

    ``wake`` is high while the bench has something to do. With a ``seed`` other than zero, both
    streams stall at random, in bursts.
    """

    seed: In(32)
    request: In(ArrayLayout(8, MAILBOX_BYTES))
    request_length: In(range(MAILBOX_BYTES + 1))
    post: In(1)
    more: In(1)
    taken: Out(1)
    reply: Out(ArrayLayout(8, MAILBOX_BYTES))
    reply_length: Out(range(MAILBOX_BYTES + 1))
    reply_ready: Out(1)
    ack: In(1)
    wake: Out(1)

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        m.submodules.core = core = Core(self.config)

        noise = Signal(32, reset_less=True)
        with m.If(noise == 0):
            m.d.sync += noise.eq(self.seed)
        with m.Else():
            m.d.sync += noise.eq(Cat(noise[31] ^ noise[21] ^ noise[1] ^ noise[0], noise))
        stall_in, stall_out = noise[3] & noise[17], noise[8] & noise[26]

        sent, posted, acked = Signal.like(self.request_length), Signal(), Signal()
        pending = self.post != posted
        m.d.comb += [
            core.i.valid.eq(pending & core.room & ~stall_in),
            core.i.payload.eq(self.request.as_value().word_select(sent, 8)),
            self.taken.eq(~pending),
        ]
        with m.If(core.i.valid):
            m.d.sync += sent.eq(sent + 1)
            with m.If(sent + 1 == self.request_length):
                m.d.sync += [sent.eq(0), posted.eq(self.post)]

        full = Signal()
        m.d.comb += [
            core.o.ready.eq(~full & ~stall_out),
            self.reply_ready.eq(full & (self.ack == acked)),
            self.wake.eq(self.reply_ready | (self.taken & self.more)),
        ]
        with m.If(core.o.valid & core.o.ready):
            m.d.sync += [
                self.reply.as_value().eq(Cat(core.o.payload, self.reply)),
                self.reply_length.eq(self.reply_length + 1),
                full.eq((core.o.payload == END) | (self.reply_length == MAILBOX_BYTES - 1)),
            ]
        with m.If(self.ack != acked):
            m.d.sync += [acked.eq(self.ack), full.eq(0), self.reply_length.eq(0)]
        return m
