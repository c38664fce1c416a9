"""Pipeline registers. None has a reset: what they hold only counts while a tag says so."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal

Value = Any
"""An Amaranth value, or a view of one."""

BROADCAST_LATENCY = 2

KEEP = "cnnc_keep"
"""Amaranth puts attributes on wires. The build moves this one to the flip-flop, as ``keep``."""


def register(m: Module, value: Value, *, keep: bool = False) -> Value:
    """``value`` one cycle later. With ``keep``, synthesis does not merge it with its twins."""
    attrs = {KEEP: 1} if keep else {}
    held = Signal(value.shape(), reset_less=True, attrs=attrs, src_loc_at=1)
    m.d.sync += held.eq(value)
    return held


def delay(m: Module, value: Value, cycles: int) -> Value:
    if cycles < 0:
        raise ValueError(f"cannot delay {value!r} by {cycles} cycles")
    for _ in range(cycles):
        value = register(m, value)
    return value


def history(m: Module, value: Value, cycles: int, *, keep: bool = False) -> list[Value]:
    """``value`` as it was 0 to ``cycles`` cycles ago."""
    taps = [value]
    for _ in range(cycles):
        taps.append(register(m, taps[-1], keep=keep))
    return taps


def broadcast(m: Module, value: Value, loads: int, *, share: int = 1) -> list[Value]:
    """Carry ``value`` across the chip in two cycles, with a copy for every ``share`` loads."""
    root = register(m, value, keep=True)
    copies = [register(m, root, keep=True) for _ in range(0, loads, share)]
    return [copies[load // share] for load in range(loads)]


def select(index: Value, choices: list[Value]) -> Value:
    """``choices[index]`` as a balanced tree; an index past the end gives any of them."""
    for bit in index:
        if len(choices) == 1:
            break
        pairs = zip(choices[::2], choices[1::2], strict=False)
        choices = [Mux(bit, odd, even) for even, odd in pairs] + choices[len(choices) & ~1 :]
    return choices[0]


def shift_in(held: Value, part: Value) -> Value:
    """The statement that moves ``held`` down and puts ``part`` on top: low parts arrive first."""
    return held.eq(Cat(held[len(part) :], part))
