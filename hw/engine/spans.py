"""Cuts an instruction's output region into spans, and looks up which positions need work."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..cells.pipeline import Value, delay, register
from ..cells.primitives import BlockRam
from ..cells.queue import Queue
from ..config import MASK_WORDS
from ..isa import INSTRUCTION

ENDS = StructLayout({"row": 1, "group": 1, "region": 1})


class Spans(wiring.Component):
    """A span is up to ``lanes`` positions of a row: one mask word. Rows follow, then groups.

    ``wanted`` has a bit for each position to compute, and ``more[i]`` says that one follows ``i``.
    """

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.span = StructLayout({"wanted": lanes, "more": lanes - 1, "ends": ENDS})
        mark = StructLayout({"valid": 1, "address": range(MASK_WORDS), "bits": lanes})
        super().__init__(
            {
                "start": In(1),
                "instruction": In(INSTRUCTION),
                "mark": In(mark),
                "o": Out(stream.Signature(self.span)),
            }
        )

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        instruction = self.instruction
        m.submodules.queue = queue = Queue(self.span)
        m.submodules.masks = masks = BlockRam(width=self.lanes, depth=MASK_WORDS)
        wiring.connect(m, queue.o, wiring.flipped(self.o))

        running = Signal()
        step = running & queue.room
        low = exact_log2(self.lanes)
        row_end = self._count(m, instruction.last_column[low:], step)
        last_row = self._count(m, instruction.last_row, step & row_end)
        last_group = self._count(m, instruction.last_group, step & row_end & last_row)
        started = register(m, self.start)
        with m.If(started):
            m.d.sync += running.eq(1)
        with m.If(step & row_end & last_row & last_group):
            m.d.sync += running.eq(0)

        ends = Signal(ENDS, reset_less=True)
        m.d.sync += [
            ends.row.eq(row_end),
            ends.group.eq(row_end & last_row),
            ends.region.eq(row_end & last_row & last_group),
        ]
        valid = register(m, step)
        column, row = (Signal(range(MASK_WORDS), reset_less=True) for _ in range(2))
        with m.If(started | valid):
            m.d.sync += column.eq(Mux(started | ends.row, 0, column + 1))
        with m.If(started | (valid & ends.row)):
            m.d.sync += row.eq(
                Mux(started | ends.group, instruction.mask, row + instruction.mask_row)
            )
        m.d.comb += [
            masks.a_address.eq(register(m, row + column)),
            masks.b_address.eq(self.mark.address),
            masks.write.eq(self.mark.valid),
            masks.write_data.eq(self.mark.bits),
        ]

        valid, ends = (delay(m, value, 1 + masks.latency) for value in (valid, ends))
        tail = register(m, Cat(i <= instruction.last_column[:low] for i in range(self.lanes)))
        wanted = register(m, Mux(instruction.masked, masks.a_data, -1) & Mux(ends.row, tail, -1))
        wanted = wanted[: self.lanes]
        span = queue.i.payload
        m.d.comb += [
            queue.i.valid.eq(delay(m, valid, 2)),
            span.ends.eq(delay(m, ends, 2)),
            span.wanted.eq(register(m, wanted)),
            span.more.eq(register(m, Cat(wanted[i:].any() for i in range(1, self.lanes)))),
        ]
        return m

    def _count(self, m: Module, last: Value, step: Value) -> Value:
        """Whether a loop from 0 to ``last`` is on its last pass: a counter's sign bit."""
        reload = register(m, last - 1)
        left = Signal(signed(len(last) + 1), reset_less=True)
        started = register(m, self.start)
        with m.If(started | step):
            m.d.sync += left.eq(Mux(started | left[-1], reload, left - 1))
        return left[-1]
