"""The complete design for a board: PLL, reset, UART and core."""

from amaranth.build import Platform
from amaranth.hdl import Cat, ClockDomain, Elaboratable, Module, Signal
from amaranth.lib import io
from amaranth.lib.cdc import FFSynchronizer

from .boards import Board
from .cells.pll import Pll
from .core import UartCore

_RESET_BITS = 8
"""Reset lasts 2 ** 8 cycles after lock: long enough to flush the registers that have none."""


class Top(Elaboratable):
    def __init__(self, board: Board, *, baud: int) -> None:
        self.board, self.baud = board, baud

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        board = self.board
        oscillator = platform.request(platform.default_clk, dir="-")
        uart = platform.request("uart", 0, dir="-")
        m.submodules.oscillator = clock_pin = io.Buffer("i", oscillator)
        m.submodules.rx = rx = io.Buffer("i", uart.rx)
        m.submodules.tx = tx = io.Buffer("o", uart.tx)

        input_mhz = round(platform.default_clk_frequency / 1e6)
        m.submodules.pll = pll = Pll(input_mhz=input_mhz, output_mhz=board.clock_mhz)
        m.domains.sync = sync = ClockDomain()
        m.d.comb += [pll.i.eq(clock_pin.i), sync.clk.eq(pll.o)]
        platform.add_clock_constraint(pll.o, board.clock_mhz * 1e6)

        locked = Signal()
        m.submodules.lock = FFSynchronizer(pll.locked, locked)
        settled = Signal(_RESET_BITS + 1, reset_less=True)
        with m.If(~locked):
            m.d.sync += settled.eq(0)
        with m.Elif(~settled[-1]):
            m.d.sync += settled.eq(settled + 1)
        # The PLL is far from the control logic, so reset takes a few registers to get there.
        reset = Signal(4, init=0b1111, reset_less=True)
        m.d.sync += reset.eq(Cat(~settled[-1], reset))
        m.d.comb += sync.rst.eq(reset[-1])

        cycles_a_bit = board.clock_mhz * 1e6 / self.baud
        m.submodules.core = core = UartCore(board.engine, cycles_a_bit=cycles_a_bit)
        m.d.comb += [core.rx.eq(rx.i), tx.o.eq(core.tx)]
        return m
