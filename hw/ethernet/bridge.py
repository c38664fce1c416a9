"""Between datagrams in the ``net`` domain and the core's bytes in ``sync``."""

from amaranth.build import Platform
from amaranth.hdl import Cat, ClockSignal, DomainRenamer, Instance, Module, Mux, ResetSignal, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import Value, register, shift_in
from ..protocol import END
from .crossing import Crossing

MODULE = "udp_stack"
NET_MHZ = 40
_DATAGRAM_WORDS = 256

STACK = wiring.Signature(
    {
        **{
            f"rx_{name}": Out(n)
            for name, n in {"valid": 1, "data": 32, "ip": 32, "port": 16}.items()
        },
        "rx_ready": In(1),
        **{
            f"tx_{name}": In(n)
            for name, n in {"valid": 1, "data": 32, "ip": 32, "port": 16}.items()
        },
        "tx_last": In(1),
        "tx_length": In(16),
        "tx_ready": Out(1),
    }
)
"""The ports of LiteEth's core that carry datagrams, in whole words."""


class DatagramSender(wiring.Component):
    """Sends what it has when a packet ends or a datagram is full, to whoever spoke last.

    A datagram cannot pause once it has begun, so its bytes are gathered first.
    """

    i: In(stream.Signature(8))
    stack: In(STACK)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        stack = self.stack
        m.submodules.words = words = SyncFIFOBuffered(width=32, depth=2 * _DATAGRAM_WORDS)

        # An END is repeated until its word is full.
        count, whole = Signal(2), Signal()
        is_end = self.i.payload == END
        moves = self.i.valid & (words.level < words.depth - 2)
        m.d.comb += self.i.ready.eq(moves & (~is_end | count.all()))
        m.d.sync += words.w_en.eq(moves & count.all())
        with m.If(moves):
            m.d.sync += [shift_in(words.w_data, self.i.payload), count.eq(count + 1)]
        with m.If(words.w_en):
            m.d.sync += whole.eq(words.w_data[-8:] == END)

        host, left = Signal(48, reset_less=True), Signal.like(words.level)
        with m.If(stack.rx_valid):
            m.d.sync += host.eq(Cat(stack.rx_ip, stack.rx_port))
        full = words.level >= _DATAGRAM_WORDS
        with m.If(~stack.tx_valid):
            size = Mux(full, _DATAGRAM_WORDS, words.level)
            m.d.sync += [
                stack.tx_valid.eq(words.r_rdy & (full | whole)),
                stack.tx_length.eq(4 * size),
                Cat(stack.tx_ip, stack.tx_port).eq(host),
                left.eq(size),
            ]
        with m.Elif(stack.tx_ready):
            m.d.sync += [left.eq(left - 1), stack.tx_valid.eq(~stack.tx_last)]
        m.d.comb += [
            stack.tx_data.eq(words.r_data),
            stack.tx_last.eq(left == 1),
            words.r_en.eq(stack.tx_valid & stack.tx_ready),
        ]
        return m


class UdpStream(wiring.Component):
    """The bytes of the datagrams to our port come out of ``o``, and those into ``i`` go back."""

    i: In(stream.Signature(8))
    o: Out(stream.Signature(8, always_ready=True))

    def __init__(self, pins: Value) -> None:
        self._pins = pins
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        m.submodules.sender = sender = DomainRenamer("net")(DatagramSender())
        stack, pins = sender.stack, self._pins
        m.submodules.stack = Instance(
            MODULE,
            i_net_clk=ClockSignal("net"),
            i_net_rst=ResetSignal("net"),
            i_clocks_rx=pins.rx_clock.io,
            i_pads_rx_ctl=pins.rx_control.io,
            i_pads_rx_data=pins.rx_data.io,
            o_clocks_tx=pins.tx_clock.io,
            o_pads_tx_ctl=pins.tx_control.io,
            o_pads_tx_data=pins.tx_data.io,
            **{
                f"{'o' if member.flow == Out else 'i'}_user_{name}": getattr(stack, name)
                for name, member in STACK.members.items()
            },
        )

        m.submodules.outward = outward = Crossing(8, source="sync", target="net")
        m.submodules.inward = inward = Crossing(32, source="net", target="sync")
        # The fast side of each moves only in every fourth cycle, so it can decide a cycle ahead.
        pace, left, word = Signal(4, init=1), Signal(4), Signal(32, reset_less=True)
        giving = register(m, pace[0] & outward.i.ready)
        taking = register(m, pace[0] & inward.o.valid)
        m.d.sync += [
            pace.eq(pace.rotate_left(1)),
            word.eq(Mux(taking, inward.o.payload, word >> 8)),
            left.eq(Mux(taking, -1, left >> 1)),
        ]
        m.d.comb += [
            self.i.ready.eq(giving),
            outward.i.valid.eq(register(m, giving & self.i.valid)),
            outward.i.payload.eq(register(m, self.i.payload)),
            sender.i.valid.eq(outward.o.valid),
            sender.i.payload.eq(outward.o.payload),
            outward.o.ready.eq(sender.i.valid & sender.i.ready),
            inward.i.valid.eq(stack.rx_valid & inward.i.ready),
            inward.i.payload.eq(stack.rx_data),
            stack.rx_ready.eq(inward.i.ready),
            inward.o.ready.eq(taking),
            self.o.valid.eq(register(m, left[0])),
            self.o.payload.eq(register(m, word[:8])),
        ]
        return m
