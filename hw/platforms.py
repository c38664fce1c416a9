"""From a board's description to an Amaranth platform."""

from amaranth.build import Attrs, Clock, Pins, Platform, Resource, Subsignal
from amaranth.vendor import LatticeECP5Platform, LatticeICE40Platform

from .boards import Board


def platform_for(board: Board) -> Platform:
    assert board.oscillator is not None
    ice40 = board.is_ice40
    plain = Attrs(IO_STANDARD="SB_LVCMOS") if ice40 else Attrs(IO_TYPE="LVCMOS33")
    pulled_up = Attrs(PULLUP=1) if ice40 else Attrs(PULLMODE="UP")

    def pins(name: str, names: str, direction: str, *more: object) -> list[Subsignal]:
        return [Subsignal(name, Pins(names, dir=direction), plain, *more)] if names else []

    signals = [
        *pins("oscillator", board.oscillator.pin, "i", Clock(board.oscillator.mhz * 1e6)),
        *pins("leds", board.leds.pins, "o"),
        *pins("held_high", board.held_high, "o"),
    ]
    if uart := board.uart:
        signals += [*pins("rx", uart.rx, "i", pulled_up), *pins("tx", uart.tx, "o")]
    resources = [Resource("board", 0, *signals)]
    if phy := board.ethernet:
        signals = [
            *pins("tx_clock", phy.tx_clock, "o"),
            *pins("tx_control", phy.tx_control, "o"),
            *pins("tx_data", phy.tx_data, "o"),
            *pins("rx_clock", phy.rx_clock, "i", Clock(125e6)),
            *pins("rx_control", phy.rx_control, "i"),
            *pins("rx_data", phy.rx_data, "i", *[pulled_up] * phy.rx_pull_ups),
            *pins("reset", phy.reset, "o"),
        ]
        resources.append(Resource("phy", 0, *signals))

    device, _, speed = board.part.rpartition("-")
    facts = {"device": device or board.part, "package": board.package, "speed": speed}
    family = LatticeICE40Platform if ice40 else LatticeECP5Platform
    return type("BoardPlatform", (family,), facts | {"resources": resources, "connectors": []})()
