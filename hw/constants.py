"""Gives each ECP5 cell that needs a constant on a wire a LUT of its own to drive it.

nextpnr would drive them all from two LUTs. Those nets have thousands of loads across the chip, and
routing them takes as long as routing everything else.
"""

import re
from itertools import count
from typing import Any

_WIRED = {
    "CCU2C": "CIN|C[01]",
    "TRELLIS_DPR16X4": "[RW]AD|WRE",
    "MULT18X18D": "CE0|RST0|SIGNED[AB]|SOURCE[AB]",
}
"""Pins that the bitstream cannot tie off."""


def localise_constants(module: dict[str, Any]) -> None:
    """Rewrites a Yosys netlist, in which a bit is a net's number, or "0" or "1"."""
    nets = (bit for net in module["netnames"].values() for bit in net["bits"])
    unused = count(1 + max(bit for bit in nets if isinstance(bit, int)))
    for name, cell in list(module["cells"].items()):
        pins, sources = cell["connections"], {}
        for pin, bits in pins.items():
            if not re.fullmatch(_WIRED.get(cell["type"], ""), pin):
                continue
            # nextpnr folds a carry cell's constant C into its table if D is high.
            if pin in ("C0", "C1") and (bits == ["1"] or pins[f"D{pin[1]}"] == ["1"]):
                continue
            for level in sorted({"0", "1"}.intersection(bits).difference(sources)):
                sources[level] = next(unused)
            pins[pin] = [sources.get(bit, bit) for bit in bits]
        for level, net in sorted(sources.items()):
            module["cells"][f"{name}$constant{level}"] = {
                "type": "LUT4",
                "parameters": {"INIT": level * 16},
                "port_directions": {"Z": "output"},
                "connections": {"Z": [net]},
            }
