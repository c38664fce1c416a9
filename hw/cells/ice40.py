"""Thin wrappers for iCE40 UltraPlus cells, each beside a portable twin of the same latency."""

from amaranth.build import Platform
from amaranth.hdl import Cat, ClockSignal, Const, Instance, Module, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.vendor import LatticeICE40Platform

from .pipeline import register


class TwinMultiplier(wiring.Component):
    """An unsigned byte times each of two signed weights, which are held from their ``load`` on."""

    latency = 2

    x: In(8)
    weights: In(ArrayLayout(signed(8), 2))
    load: In(1)
    products: Out(ArrayLayout(signed(16), 2))

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        if not isinstance(platform, LatticeICE40Platform):
            x, held = register(m, self.x), Signal.like(self.weights, reset_less=True)
            with m.If(self.load):
                m.d.sync += held.eq(self.weights)
            m.d.comb += [p.eq(register(m, x * w)) for p, w in zip(self.products, held, strict=True)]
            return m
        # nextpnr's timing is right only with the registers on both sides of the multipliers on.
        on = ("A_REG", "B_REG", "TOP_8x8_MULT_REG", "BOT_8x8_MULT_REG", "MODE_8x8", "B_SIGNED")
        halves = ("IRST", "ORST", "OLOAD", "ADDSUB", "OHOLD")
        low = ("AHOLD", "CHOLD", "DHOLD", *(a + b for a in halves for b in ("TOP", "BOT")))
        m.submodules.cell = Instance(
            "SB_MAC16",
            **{f"p_{name}": Const(1) for name in on},
            p_TOPOUTPUT_SELECT=Const(2, 2),
            p_BOTOUTPUT_SELECT=Const(2, 2),
            **{f"i_{name}": Const(0) for name in low},
            i_CLK=ClockSignal(),
            i_CE=Const(1),
            i_A=self.x.replicate(2),
            i_B=self.weights,
            i_C=Const(0, 16),
            i_D=Const(0, 16),
            i_BHOLD=~self.load,
            o_O=self.products,
        )
        return m


class SinglePortRam(wiring.Component):
    """32 KiB with no initial contents. A ``write`` changes ``bytes``, and spoils ``data``."""

    latency = 1

    address: In(14)
    write: In(1)
    bytes: In(2)
    write_data: In(16)
    data: Out(16)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        if not isinstance(platform, LatticeICE40Platform):
            m.submodules.memory = memory = Memory(shape=16, depth=1 << 14, init=[])
            read, write = memory.read_port(), memory.write_port(granularity=8)
            m.d.comb += [
                read.addr.eq(self.address),
                write.addr.eq(self.address),
                write.en.eq(self.bytes & self.write.replicate(2)),
                write.data.eq(self.write_data),
                self.data.eq(read.data ^ register(m, self.write).replicate(16)),
            ]
            return m
        m.submodules.cell = Instance(
            "SB_SPRAM256KA",
            i_CLOCK=ClockSignal(),
            i_ADDRESS=self.address,
            i_DATAIN=self.write_data,
            i_MASKWREN=Cat(byte.replicate(2) for byte in self.bytes),
            i_WREN=self.write,
            i_CHIPSELECT=Const(1),
            i_STANDBY=Const(0),
            i_SLEEP=Const(0),
            i_POWEROFF=Const(1),  # low turns it off
            o_DATAOUT=self.data,
        )
        return m
