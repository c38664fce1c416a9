"""The PLLs. Each gives exactly the clock asked for, or refuses: a near miss would put the UART
off its rate.
"""

from fractions import Fraction
from itertools import product
from math import ceil

from amaranth.build import Platform
from amaranth.hdl import Const, Elaboratable, Instance, Module, Signal
from amaranth.lib import io

from .cells.pipeline import Value
from .errors import BadInput

_MIN_DETECTOR_MHZ = 10


def _impossible(input_mhz: int, output_mhz: int) -> BadInput:
    return BadInput(
        f"the PLL cannot make {output_mhz} MHz from {input_mhz} MHz; try a multiple as clock_mhz"
    )


def _buffered(m: Module, port: io.SingleEndedPort) -> Value:
    m.submodules.pin = buffer = io.Buffer("i", port)
    return buffer.i


class Ice40Pll(Elaboratable):
    """``own_pad`` says that the oscillator is on the PLL's pin, which nothing else can then use."""

    def __init__(
        self, port: io.SingleEndedPort, *, own_pad: bool, input_mhz: int, output_mhz: int
    ) -> None:
        self.port, self.own_pad, self.input_mhz = port, own_pad, input_mhz
        self.clocks, self.locked = [(Signal(name="clock"), float(output_mhz))], Signal()
        choices = (
            (divider, (output_mhz * divider << shift) // input_mhz, shift)
            for divider, shift in product(range(1, input_mhz // _MIN_DETECTOR_MHZ + 1), range(1, 7))
            if 533 <= output_mhz << shift <= 1066
            and (output_mhz * divider << shift) % input_mhz == 0
        )
        if not (settings := next(choices, None)):
            raise _impossible(input_mhz, output_mhz)
        self.divider, self.multiplier, self.shift = settings

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        # The loop filter goes by the detector's rate, in the bands that icepll uses.
        band = 1 + sum(self.input_mhz / self.divider >= mhz for mhz in (17, 26, 44, 66, 101))
        m.submodules.cell = Instance(
            "SB_PLL40_PAD" if self.own_pad else "SB_PLL40_CORE",
            ("i", "PACKAGEPIN", self.port.io)
            if self.own_pad
            else ("i", "REFERENCECLK", _buffered(m, self.port)),
            p_FEEDBACK_PATH="SIMPLE",
            p_DIVR=Const(self.divider - 1, 4),
            p_DIVF=Const(self.multiplier - 1, 7),
            p_DIVQ=Const(self.shift, 3),
            p_FILTER_RANGE=Const(band, 3),
            i_RESETB=Const(1),
            i_BYPASS=Const(0),
            o_PLLOUTGLOBAL=self.clocks[0][0],
            o_LOCK=self.locked,
        )
        return m


class Ecp5Pll(Elaboratable):
    """With ``slow_mhz`` there is a second clock, of that rate or a little less."""

    def __init__(
        self, port: io.SingleEndedPort, *, input_mhz: int, output_mhz: int, slow_mhz: int = 0
    ) -> None:
        self.port, self.input_mhz, self.output_mhz = port, input_mhz, output_mhz
        self.ratio = Fraction(output_mhz, input_mhz)
        dividers = [n for n in range(1, 129) if 400 <= n * output_mhz <= 800]
        if input_mhz / self.ratio.denominator < _MIN_DETECTOR_MHZ or not dividers:
            raise _impossible(input_mhz, output_mhz)
        self.dividers = [min(dividers, key=lambda n: abs(n * output_mhz - 600))]
        vco_mhz = self.dividers[0] * output_mhz
        self.dividers += [ceil(vco_mhz / slow_mhz)] if slow_mhz else []
        self.clocks = [(Signal(name=f"clock{n}"), vco_mhz / n) for n in self.dividers]
        self.locked = Signal()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        outputs: dict[str, object] = {}
        for name, divider, (clock, mhz) in zip("PS", self.dividers, self.clocks, strict=False):
            outputs |= {
                f"a_FREQUENCY_PIN_CLKO{name}": f"{mhz:g}",
                f"p_CLKO{name}_ENABLE": "ENABLED",
                f"p_CLKO{name}_DIV": divider,
                f"p_CLKO{name}_CPHASE": divider - 1,
                f"p_CLKO{name}_FPHASE": 0,
                f"o_CLKO{name}": clock,
            }
        m.submodules.cell = Instance(
            "EHXPLLL",
            a_FREQUENCY_PIN_CLKI=str(self.input_mhz),
            # The loop filter's settings are those that Project Trellis's ecppll writes.
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            a_MFG_ENABLE_FILTEROPAMP="1",
            a_MFG_GMCREF_SEL="2",
            p_CLKI_DIV=self.ratio.denominator,
            p_CLKFB_DIV=self.ratio.numerator,
            p_FEEDBK_PATH="CLKOP",
            p_OUTDIVIDER_MUXA="DIVA",
            i_CLKI=_buffered(m, self.port),
            i_CLKFB=self.clocks[0][0],
            i_RST=0,
            i_STDBY=0,
            i_PHASESEL0=0,
            i_PHASESEL1=0,
            i_PHASEDIR=1,
            i_PHASESTEP=1,
            i_PHASELOADREG=1,
            i_PLLWAKESYNC=0,
            i_ENCLKOP=0,
            o_LOCK=self.locked,
            **outputs,
        )
        return m
