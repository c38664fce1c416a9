"""The complete design for a board: clocks, reset, links, core and LEDs."""

from amaranth.build import Platform
from amaranth.hdl import Cat, ClockDomain, Const, Elaboratable, Module, Mux, Signal
from amaranth.lib import io
from amaranth.lib.cdc import FFSynchronizer

from .boards import Board
from .cells.pipeline import Value, register
from .core import Core
from .ethernet.bridge import NET_MHZ, UdpStream
from .link.uart import UartReceiver, UartTransmitter
from .pll import Ecp5Pll, Ice40Pll
from .protocol import Connection

_BLINK_S = 0.03
_PHY_RESET_S = 0.01


class Top(Elaboratable):
    """Requests may come over either link, and replies go to the one that spoke last."""

    def __init__(self, board: Board, connection: Connection) -> None:
        self.board, self.connection = board, connection

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        board, pins = self.board, platform.request("board", dir="-")
        locked = self._clocks(m, platform, pins.oscillator)
        m.submodules.core = core = Core(board.engine)

        links = []
        if board.uart:
            cycles_a_bit = board.clock_mhz * 1e6 / self.connection.baud
            m.submodules.receiver = receiver = UartReceiver(cycles_a_bit=cycles_a_bit)
            m.submodules.transmitter = transmitter = UartTransmitter(cycles_a_bit=cycles_a_bit)
            m.submodules.rx = rx = io.Buffer("i", pins.rx)
            m.d.comb += receiver.pin.eq(rx.i)
            _drive(m, pins.tx, transmitter.pin)
            links.append((receiver.o, transmitter.i))
        if board.ethernet and self.connection.ip:
            phy = platform.request("phy", dir="-")
            m.submodules.udp = udp = UdpStream(phy)
            links.append((udp.o, udp.i))
            if board.ethernet.reset:
                _drive(m, phy.reset, _timer(m, "net", _PHY_RESET_S * NET_MHZ * 1e6, Const(0)))

        (first_in, first_out), (last_in, last_out) = links[0], links[-1]
        on_last = Signal()
        with m.If(first_in.valid | last_in.valid):
            m.d.sync += on_last.eq(last_in.valid)
        m.d.comb += [
            core.i.valid.eq(register(m, first_in.valid | last_in.valid)),
            core.i.payload.eq(register(m, Mux(last_in.valid, last_in.payload, first_in.payload))),
        ]
        # One byte waits here, so that no path runs from the core to a link's pins.
        byte, waiting = Signal(8, reset_less=True), Signal()
        m.d.comb += core.o.ready.eq(~waiting)
        with m.If(~waiting):
            m.d.sync += [byte.eq(core.o.payload), waiting.eq(core.o.valid)]
        with m.Elif(Mux(on_last, last_out.ready, first_out.ready)):
            m.d.sync += waiting.eq(0)
        for out, chosen in ((first_out, ~on_last), (last_out, on_last)):
            m.d.comb += out.payload.eq(byte)
            with m.If(chosen):
                m.d.comb += out.valid.eq(waiting)

        if board.leds.pins:
            quiet = _timer(m, "sync", _BLINK_S * board.clock_mhz * 1e6, register(m, waiting))
            lit = Cat(locked, ~quiet) if len(pins.leds) > 1 else locked & quiet
            _drive(m, pins.leds, lit ^ -board.leds.active_low)
        if board.held_high:
            _drive(m, pins.held_high, -1)
        return m

    def _clocks(self, m: Module, platform: Platform, oscillator: io.SingleEndedPort) -> Value:
        """Each domain is in reset until the PLL has locked."""
        board = self.board
        assert board.oscillator is not None
        rates = {"input_mhz": board.oscillator.mhz, "output_mhz": board.clock_mhz}
        pll: Ice40Pll | Ecp5Pll
        if board.is_ice40:
            pll = Ice40Pll(oscillator, own_pad=board.oscillator.pin == "35", **rates)
        else:
            pll = Ecp5Pll(oscillator, slow_mhz=NET_MHZ if self.connection.ip else 0, **rates)
        m.submodules.pll = pll
        for name, (clock, mhz) in zip(("sync", "net"), pll.clocks, strict=False):
            m.domains += (domain := ClockDomain(name))
            m.d.comb += domain.clk.eq(clock)
            m.submodules += FFSynchronizer(~pll.locked, domain.rst, o_domain=name, init=1, stages=3)
            platform.add_clock_constraint(clock, mhz * 1e6)
        return pll.locked


def _drive(m: Module, port: io.SingleEndedPort, value: Value) -> None:
    m.submodules += (buffer := io.Buffer("o", port))
    m.d.comb += buffer.o.eq(value)


def _timer(m: Module, domain: str, cycles: float, restart: Value) -> Value:
    """High once at least ``cycles`` have passed since reset and since ``restart``."""
    count = Signal(int(cycles).bit_length() + 1)
    with m.If(restart):
        m.d[domain] += count.eq(0)
    with m.Elif(~count[-1]):
        m.d[domain] += count.eq(count + 1)
    return count[-1]
