"""Gives each ECP5 cell that needs a constant on a wire a LUT of its own to drive it.

nextpnr would drive them all from two LUTs. Those nets have thousands of loads across the chip, and
routing them takes as long as routing everything else.
"""

import re
from typing import Any

_WIRED = {
    "CCU2C": "CIN",
    "TRELLIS_DPR16X4": "[RW]AD|WRE",
    "MULT18X18D": "CE0|RST0|SIGNED[AB]|SOURCE[AB]",
}
"""Pins that the bitstream cannot tie off."""


def localise_constants(module: dict[str, Any]) -> None:
    """Rewrites a Yosys netlist, in which a bit is a net's number, or "0" or "1"."""
    bits = (bit for net in module["netnames"].values() for bit in net["bits"])
    unused = 1 + max(bit for bit in bits if isinstance(bit, int))
    for index, (name, cell) in enumerate(list(module["cells"].items())):
        pins = cell["connections"]
        wired = [pin for pin in pins if _needs_wire(cell["type"], pin, pins)]
        for level in sorted({"0", "1"} & {bit for pin in wired for bit in pins[pin]}):
            net = unused + 2 * index + int(level)
            pins |= {pin: [net if bit == level else bit for bit in pins[pin]] for pin in wired}
            module["cells"][f"{name}$constant{level}"] = {
                "type": "LUT4",
                "parameters": {"INIT": level * 16},
                "port_directions": {"Z": "output"},
                "connections": {"Z": [net]},
            }


def _needs_wire(kind: str, pin: str, pins: dict[str, list[Any]]) -> bool:
    # nextpnr folds a carry cell's constant C into its table, if it or its D is high.
    if kind == "CCU2C" and pin in ("C0", "C1"):
        return ["1"] not in (pins[pin], pins[f"D{pin[1]}"])
    return bool(re.fullmatch(_WIRED.get(kind, ""), pin))
