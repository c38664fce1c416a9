"""The ECP5's PLL."""

from fractions import Fraction

from amaranth.build import Platform
from amaranth.hdl import Instance, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

_MIN_DETECTOR_MHZ = 10
_VCO_MHZ = range(400, 801)


class Pll(wiring.Component):
    """Gives exactly ``output_mhz``, or refuses: a near miss would put the UART off its rate."""

    i: In(1)
    o: Out(1)
    locked: Out(1)

    def __init__(self, *, input_mhz: int, output_mhz: int) -> None:
        self.input_mhz, self.output_mhz = input_mhz, output_mhz
        self.ratio = Fraction(output_mhz, input_mhz)
        dividers = [n for n in range(1, 129) if n * output_mhz in _VCO_MHZ]
        if input_mhz / self.ratio.denominator < _MIN_DETECTOR_MHZ or not dividers:
            raise ValueError(f"the PLL cannot make {output_mhz} MHz from {input_mhz} MHz")
        self.output_divider = min(dividers, key=lambda n: abs(n * output_mhz - 600))
        super().__init__()

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        m.submodules.cell = Instance(
            "EHXPLLL",
            a_FREQUENCY_PIN_CLKI=str(self.input_mhz),
            a_FREQUENCY_PIN_CLKOP=str(self.output_mhz),
            # The loop filter's settings are those that Project Trellis's ecppll writes.
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            a_MFG_ENABLE_FILTEROPAMP="1",
            a_MFG_GMCREF_SEL="2",
            p_CLKI_DIV=self.ratio.denominator,
            p_CLKFB_DIV=self.ratio.numerator,
            p_FEEDBK_PATH="CLKOP",
            p_CLKOP_ENABLE="ENABLED",
            p_CLKOP_DIV=self.output_divider,
            p_CLKOP_CPHASE=self.output_divider - 1,
            p_CLKOP_FPHASE=0,
            p_OUTDIVIDER_MUXA="DIVA",
            i_CLKI=self.i,
            i_CLKFB=self.o,
            i_RST=0,
            i_STDBY=0,
            i_PHASESEL0=0,
            i_PHASESEL1=0,
            i_PHASEDIR=1,
            i_PHASESTEP=1,
            i_PHASELOADREG=1,
            i_PLLWAKESYNC=0,
            i_ENCLKOP=0,
            o_CLKOP=self.o,
            o_LOCK=self.locked,
        )
        return m
