"""Thin wrappers for ECP5 cells, each beside a portable twin of the same latency."""

from amaranth.build import Platform
from amaranth.hdl import Cat, ClockSignal, Const, Instance, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.vendor import LatticeECP5Platform

from .pipeline import Value, delay, register


def _pins(prefix: str, bits: Value, count: int, *, first: int = 0) -> dict[str, Value]:
    """Connect ``bits`` to the numbered input pins from ``first`` up, and zeros to the rest."""
    padded = Cat(Const(0, first), bits, Const(0, count - first - len(bits)))
    return {f"i_{prefix}{index}": bit for index, bit in enumerate(padded)}


class HardMultiplier(wiring.Component):
    """Unsigned product in one of the chip's multipliers, with its input and output registers on."""

    latency = 2

    def __init__(self, width: int) -> None:
        super().__init__({"a": In(width), "b": In(width), "product": Out(2 * width)})

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        if not isinstance(platform, LatticeECP5Platform):
            m.d.comb += self.product.eq(register(m, register(m, self.a) * register(m, self.b)))
            return m
        m.submodules.cell = Instance(
            "MULT18X18D",
            p_REG_INPUTA_CLK="CLK0",
            p_REG_INPUTB_CLK="CLK0",
            p_REG_OUTPUT_CLK="CLK0",
            p_GSR="DISABLED",
            i_CLK0=ClockSignal(),
            i_CE0=1,
            i_RST0=0,
            i_SIGNEDA=0,
            i_SIGNEDB=0,
            i_SOURCEA=0,
            i_SOURCEB=0,
            **_pins("A", self.a, 18),
            **_pins("B", self.b, 18),
            **_pins("C", Const(0), 18),
            **{f"o_P{index}": bit for index, bit in enumerate(self.product)},
        )
        return m


def gated_sum(
    m: Module, platform: Platform | None, a: Value, gate_a: Value, b: Value, gate_b: Value
) -> Value:
    """``a * gate_a + b * gate_b`` for one-bit gates, with no register.

    The ECP5's carry cell has room for the gates, where Yosys would spend two more LUTs a bit.
    """
    width = max(len(a), len(b))
    total = Signal(width + 1)
    if not isinstance(platform, LatticeECP5Platform):
        m.d.comb += total.eq((a & gate_a.replicate(len(a))) + (b & gate_b.replicate(len(b))))
        return total

    cells = width // 2 + 1
    a, b = (Cat(operand, Const(0, 2 * cells - len(operand))) for operand in (a, b))
    bits = Signal(2 * cells)
    # Propagate is (A & B) ^ (C & D). Generate is the table's first four entries, so A & B.
    table = Const(0x7888, 16)
    carry = Const(0)
    for low in range(0, 2 * cells, 2):
        ports: dict[str, Value] = {}
        for half in range(2):
            ports |= {
                f"p_INIT{half}": table,
                f"p_INJECT1_{half}": "NO",
                f"i_A{half}": a[low + half],
                f"i_B{half}": gate_a,
                f"i_C{half}": b[low + half],
                f"i_D{half}": gate_b,
                f"o_S{half}": bits[low + half],
            }
        carry_in, carry = carry, Signal()
        m.submodules += Instance("CCU2C", i_CIN=carry_in, o_COUT=carry, **ports)
    m.d.comb += total.eq(bits)
    return total


NO_COLLISIONS = {"no_rw_check": 1}
"""Spares the logic that Yosys adds to give the old data of an address while it is written.

Yosys heeds it only for a read port with no clock that a register follows.
"""


def read_memory(m: Module, address: Value, write: Value, place: Value, data: Value) -> Value:
    """What was at ``address`` a cycle ago, in a memory that takes ``data`` at ``place``."""
    memory = Memory(shape=len(data), depth=1 << len(place), init=[], attrs=NO_COLLISIONS)
    m.submodules += memory
    reader, writer = memory.read_port(domain="comb"), memory.write_port()
    m.d.comb += [
        reader.addr.eq(address),
        writer.en.eq(write),
        writer.addr.eq(place),
        writer.data.eq(data),
    ]
    return register(m, reader.data)


class BlockRam(wiring.Component):
    """Block RAM with its output registers on. Port A reads; port B reads or writes.

    What either port reads from an address in the cycle that it is written is undefined.
    """

    latency = 2

    def __init__(self, *, width: int, depth: int) -> None:
        self.width, self.depth = width, depth
        super().__init__(
            {
                "a_address": In(range(depth)),
                "a_data": Out(width),
                "b_address": In(range(depth)),
                "b_data": Out(width),
                "write": In(1),
                "write_data": In(width),
            }
        )

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        if isinstance(platform, LatticeECP5Platform):
            self._ecp5(m)
            return m
        memory = Memory(shape=self.width, depth=self.depth, init=[], attrs=NO_COLLISIONS)
        m.submodules.memory = memory
        a, b = (memory.read_port(domain="comb") for _ in range(2))
        write = memory.write_port()
        m.d.comb += [
            a.addr.eq(self.a_address),
            b.addr.eq(self.b_address),
            write.addr.eq(self.b_address),
            write.en.eq(self.write),
            write.data.eq(self.write_data),
            self.a_data.eq(delay(m, a.data, self.latency)),
            self.b_data.eq(delay(m, b.data, self.latency)),
        ]
        return m

    def _ecp5(self, m: Module) -> None:
        # Width of a cell, and the address pin that takes the lowest bit.
        cell_width, first_pin = {1024: (18, 4), 2048: (9, 3), 4096: (4, 2)}[max(self.depth, 1024)]
        for low in range(0, self.width, cell_width):
            part = slice(low, low + cell_width)
            ports = _pins("DIA", Const(0), 18) | _pins("DIB", self.write_data[part], 18)
            for name, address, data in (
                ("A", self.a_address, self.a_data),
                ("B", self.b_address, self.b_data),
            ):
                ports |= {
                    f"p_DATA_WIDTH_{name}": cell_width,
                    f"p_REGMODE_{name}": "OUTREG",
                    f"p_WRITEMODE_{name}": "NORMAL",
                    f"p_CSDECODE_{name}": "0b000",
                    f"i_CLK{name}": ClockSignal(),
                    f"i_CE{name}": 1,
                    f"i_OCE{name}": 1,
                    f"i_RST{name}": 0,
                    **_pins(f"CS{name}", Const(0), 3),
                    **_pins(f"AD{name}", address, 14, first=first_pin),
                    **{f"o_DO{name}{index}": bit for index, bit in enumerate(data[part])},
                }
            if cell_width == 18:  # the two lowest address pins are byte enables
                ports |= {"i_ADB0": 1, "i_ADB1": 1}
            m.submodules += Instance("DP16KD", p_GSR="DISABLED", i_WEA=0, i_WEB=self.write, **ports)
