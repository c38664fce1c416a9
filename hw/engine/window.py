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
from .memory import BankedMemory
from .walker import POSITION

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
            for column, inside in enumerate(self._inside(m, tap)):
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

    def _inside(self, m: Module, tap: Value) -> list[Value]:
        """For each byte of the tap, whether it lies within the map."""
        row = register(m, (self.position.row + tap.row)[: ROW_INDEX + 1])
        start = register(m, self.position.byte + tap.byte)
        # A row above the map wraps to a large number.
        row_inside = register(m, row < self.instruction.height)
        before = self._clamp(m, register(m, -start), 1)
        within = self._clamp(m, register(m, self.instruction.row_bytes - start), row_inside)
        before, within = (delay(m, bound, self.latency - 6) for bound in (before, within))
        return [
            register(m, register(m, column >= before) & register(m, column < within))
            for column in range(self.lanes)
        ]

    def _clamp(self, m: Module, count: Value, enable: Value) -> Value:
        """Zero for a negative ``count``, and ``lanes`` or more for a large one."""
        low = self._amount_bits - 1
        return register(m, Mux(enable & ~count[-1], Cat(count[:low], count[low:-1].any()), 0))
