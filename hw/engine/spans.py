"""Cuts an instruction's output region into spans, and looks up which positions need work."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..cells.pipeline import delay, register
from ..cells.primitives import BlockRam
from ..cells.queue import Queue
from ..config import MASK_WORDS
from ..isa import INSTRUCTION
from .loops import ENDS, loop_ends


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
        started = register(m, self.start)
        ends = loop_ends(m, instruction, instruction.last_column[low:], start=started, step=step)
        with m.If(started):
            m.d.sync += running.eq(1)
        with m.If(step & ends.region):
            m.d.sync += running.eq(0)

        ends = register(m, ends)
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
