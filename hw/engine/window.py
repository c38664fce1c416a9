"""Cuts the array's operands out of memory: two taps, at any byte address, with padding."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..cells.pipeline import BROADCAST_LATENCY, Value, broadcast, delay, register, select
from ..isa import BYTE_ADDRESS, INSTRUCTION, ROW_INDEX, TAP
from .array import PAIR
from .loops import POSITION
from .memory import BankedMemory

_ADDRESS_STAGES = 3
_BYTES_A_COPY = 2


class Window(wiring.Component):
    """Each cycle, one word from each of two taps of a position's window.

    The taps lie an odd number of words apart, so that between them they use every bank once, and
    one rotation puts the bytes in order. ``instruction`` must hold still while beats are in flight.
    """

    def __init__(self, memory: BankedMemory) -> None:
        self.lanes = lanes = memory.config.lanes
        self._amount_bits = exact_log2(2 * lanes)
        # One more cycle lets the bytes travel from their banks.
        self._arrival = _ADDRESS_STAGES + memory.latency + 1
        self.latency = self._arrival + -(-self._amount_bits // 2) + 1
        super().__init__(
            {
                "instruction": In(INSTRUCTION),
                "position": In(POSITION),
                "taps": In(ArrayLayout(TAP, 2)),
                "fetch": Out(memory.fetch.shape()),
                "fetched": In(memory.fetched.shape()),
                "x": Out(ArrayLayout(PAIR, lanes)),
            }
        )

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        addresses = [
            register(m, (self.position.source + tap.offset)[:BYTE_ADDRESS]) for tap in self.taps
        ]
        self._fetch(m, addresses)
        ordered = self._rotate(m, addresses[0][: self._amount_bits])
        pads = [register(m, self.instruction.pad, keep=True) for _ in self.taps]
        for half, tap in enumerate(self.taps):
            flags = bytes_inside(
                m, self.instruction, self.position, tap, self.lanes, self.latency - 1
            )
            for column, inside in enumerate(flags):
                byte = Mux(inside, ordered[half * self.lanes + column], pads[half][column % 3])
                m.d.comb += self.x[column][half].eq(register(m, byte))
        return m

    def _fetch(self, m: Module, addresses: list[Value]) -> None:
        column_bits = self._amount_bits - 1
        for rows, carry in ((self.fetch.rows, 0), (self.fetch.wrapped, 1)):
            first, second = (register(m, address[column_bits:] + carry) for address in addresses)
            m.d.comb += [
                rows[0].eq(register(m, Mux(first[0], second[1:], first[1:]))),
                rows[1].eq(register(m, Mux(first[0], first[1:], second[1:]))),
            ]
        m.d.comb += self.fetch.first_column.eq(delay(m, addresses[0][:column_bits], 2))

    def _rotate(self, m: Module, amount: Value) -> list[Value]:
        data = [register(m, byte) for byte in self.fetched]
        count = len(data)
        amount = delay(m, amount, self._arrival - 1 - BROADCAST_LATENCY)
        for low in range(0, self._amount_bits, 2):
            digits = broadcast(m, amount[low : low + 2], count, share=_BYTES_A_COPY)
            data = [
                register(m, select(digit, [data[(index + (k << low)) % count] for k in range(4)]))
                for index, digit in enumerate(digits)
            ]
            amount = register(m, amount)
        return data


def bytes_inside(
    m: Module, instruction: Value, position: Value, tap: Value, lanes: int, latency: int
) -> list[Value]:
    """For each byte of the tap, whether it lies within the map. That takes 4 cycles or more."""
    low = exact_log2(lanes)

    def clamped(count: Value, enable: Value) -> Value:
        """Zero for a negative ``count``, and ``lanes`` or more for a large one."""
        return register(m, Mux(enable & ~count[-1], Cat(count[:low], count[low:-1].any()), 0))

    row = register(m, (position.row + tap.row)[: ROW_INDEX + 1])
    start = register(m, position.byte + tap.byte)
    # A row above the map wraps to a large number.
    row_inside = register(m, row < instruction.height)
    before = clamped(register(m, -start), 1)
    within = clamped(register(m, instruction.row_bytes - start), row_inside)
    before, within = (delay(m, bound, max(latency - 5, 0)) for bound in (before, within))
    tests = [(register(m, i >= before), register(m, i < within)) for i in range(lanes)]
    return [delay(m, after & inside, min(latency - 4, 1)) for after, inside in tests]
