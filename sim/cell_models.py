"""Models of the ECP5's multiplier and block RAM, of which Yosys has none.

Each reads its instance's own parameters and pins, as Lattice's FPGA Libraries Reference Guide
describes them. A setting that is not modelled is an error.
"""

from typing import Any

from amaranth.build import Platform
from amaranth.hdl import Cat, ClockDomain, Fragment, Instance, Module, Mux, Signal
from amaranth.lib.memory import Memory

from cnnc.hw.cells.pipeline import Value


class _Cell:
    def __init__(self, instance: Instance, defaults: dict[str, Any]) -> None:
        self._ports = {name: value for name, (value, _) in instance.ports.items()}
        self.settings = defaults | instance.parameters
        if unknown := self.settings.keys() - defaults.keys():
            raise ValueError(f"{instance.type} is not modelled with {', '.join(sorted(unknown))}")
        self.m = Module()

    def pin(self, name: str) -> Value:
        """An input must be connected: the tools tie open ones to levels of their own choosing."""
        return Cat(self._ports[name])[0]

    def bus(self, prefix: str, width: int) -> Value:
        return Cat(self.pin(f"{prefix}{index}") for index in range(width))

    def drive(self, prefix: str, value: Value) -> None:
        for index, bit in enumerate(value):
            if (port := self._ports.get(f"{prefix}{index}")) is not None:
                self.m.d.comb += port.eq(bit)

    def domain(self, clock: str) -> str:
        self.m.domains += (domain := ClockDomain(clock, reset_less=True, local=True))
        self.m.d.comb += domain.clk.eq(self.pin(clock))
        return clock

    def register(self, value: Value, domain: str, enable: Value, reset: Value) -> Value:
        held = Signal(len(value))
        with self.m.If(enable | reset):
            self.m.d[domain] += held.eq(Mux(reset, 0, value))
        return held


def _multiplier(instance: Instance) -> Module:
    stages = ("INPUTA", "INPUTB", "PIPELINE", "OUTPUT")
    cell = _Cell(instance, {f"REG_{stage}_CLK": "NONE" for stage in stages} | {"GSR": "ENABLED"})
    clocks = {"NONE": None, "CLK0": cell.domain("CLK0")}

    def staged(stage: str, value: Value) -> Value:
        clock = clocks[cell.settings[f"REG_{stage}_CLK"]]
        return cell.register(value, clock, cell.pin("CE0"), cell.pin("RST0")) if clock else value

    def operand(name: str) -> Value:
        # With SOURCE high it would come from a neighbour's shift register.
        bits = staged(f"INPUT{name}", Mux(cell.pin(f"SOURCE{name}"), 0, cell.bus(name, 18)))
        return Cat(bits, bits[-1] & cell.pin(f"SIGNED{name}")).as_signed()

    product = Signal(36)
    cell.m.d.comb += product.eq(operand("A") * operand("B"))
    cell.drive("P", staged("OUTPUT", staged("PIPELINE", product)))
    return cell.m


def _block_ram(instance: Instance) -> Module:
    each = {"DATA_WIDTH_{}": 18, "REGMODE_{}": "NOREG", "WRITEMODE_{}": "NORMAL"}
    each["CSDECODE_{}"] = "0b000"
    defaults = {key.format(side): value for key, value in each.items() for side in "AB"}
    cell = _Cell(instance, defaults | {"GSR": "ENABLED"})
    m, width = cell.m, cell.settings["DATA_WIDTH_A"]
    modes = {cell.settings[f"WRITEMODE_{side}"] for side in "AB"}
    if width != cell.settings["DATA_WIDTH_B"] or modes != {"NORMAL"}:
        raise ValueError("DP16KD is modelled only with equal widths and normal writes")
    low = {1: 0, 2: 1, 4: 2, 9: 3, 18: 4}[width]
    m.submodules.memory = memory = Memory(shape=width, depth=1 << 14 - low, init=[])

    addresses = {side: cell.bus(f"AD{side}", 14) for side in "AB"}
    enables = {
        side: cell.pin(f"CE{side}")
        & (cell.bus(f"CS{side}", 3) == int(cell.settings[f"CSDECODE_{side}"], 2))
        for side in "AB"
    }
    writes = {side: enables[side] & cell.pin(f"WE{side}") for side in "AB"}
    for side, other in ("AB", "BA"):
        domain, address, reset = cell.domain(f"CLK{side}"), addresses[side], cell.pin(f"RST{side}")
        read = memory.read_port(domain="comb")
        m.d.comb += read.addr.eq(address[low:])
        if getattr(instance.ports[f"WE{side}"][0], "value", True):  # unless it is tied low
            write = memory.write_port(domain=domain, granularity=min(width, 9))
            # At 18 bits the two lowest address pins enable the halves.
            halves = address[:2] if width == 18 else 1
            m.d.comb += [
                write.addr.eq(address[low:]),
                write.data.eq(cell.bus(f"DI{side}", width)),
                write.en.eq(Mux(writes[side], halves, 0)),
            ]
        # A read of what the other port is writing is undefined, and a port that writes holds.
        collides = writes[other] & (addresses[other][low:] == address[low:])
        data = Mux(collides, ~read.data, read.data)
        data = cell.register(data, domain, enables[side] & ~writes[side], reset)
        if cell.settings[f"REGMODE_{side}"] == "OUTREG":
            data = cell.register(data, domain, cell.pin(f"OCE{side}"), reset)
        cell.drive(f"DO{side}", data)
    return m


MODELS = {"MULT18X18D": _multiplier, "DP16KD": _block_ram}


def with_models(design: Any, platform: Platform) -> Fragment:
    """The design as it is built for ``platform``, with a model in place of each such instance."""
    fragment = Fragment.get(design, platform)
    for index, (child, *rest) in enumerate(fragment.subfragments):
        if isinstance(child, Instance) and child.type in MODELS:
            child = MODELS[child.type](child)
        fragment.subfragments[index] = (with_models(child, platform), *rest)
    return fragment
