"""Lists the positions that an instruction computes, in batches."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import Value, delay, register
from ..cells.primitives import BlockRam
from ..cells.queue import Queue
from ..config import BATCH_SIZES
from ..isa import INSTRUCTION
from .loops import ENDS, POSITION, position_addresses, total
from .spans import Spans

SLOT_BITS = 5
PAGE_BITS = 4
BATCH = StructLayout({"filled": SLOT_BITS, "ends_group": 1, "ends_region": 1})


class Walker(wiring.Component):
    """Walks the region, a position a cycle, and packs the wanted ones into full batches.

    Positions in a batch need not be neighbours, so scattered changes keep the array as busy as a
    whole map does. Each batch has a page of the ring, in turn; ``position`` follows ``address``
    by ``latency``. A group always ends with a batch, which may be empty.
    """

    latency = BlockRam.latency + 1

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self._spans = Spans(lanes)
        super().__init__(
            {
                "start": In(1),
                "instruction": In(INSTRUCTION),
                "mark": In(self._spans.mark.shape()),
                "batches": Out(stream.Signature(BATCH)),
                "address": In(SLOT_BITS + PAGE_BITS),
                "position": Out(POSITION),
            }
        )

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        m.submodules.spans = spans = self._spans
        m.submodules.batches = batches = Queue(BATCH)
        m.submodules.ring = ring = BlockRam(width=POSITION.size, depth=1 << len(self.address))
        wiring.connect(m, batches.o, wiring.flipped(self.batches))
        m.d.comb += [
            spans.start.eq(self.start),
            spans.instruction.eq(self.instruction),
            spans.mark.eq(self.mark),
            ring.a_address.eq(self.address),
            self.position.eq(register(m, ring.a_data)),
        ]

        # Shift through a span as far as its last wanted position. Only here can the walk pause.
        span = Signal(spans.span)
        valid = Signal()
        m.d.comb += spans.o.ready.eq(~span.more[0] & batches.room)
        with m.If(span.more[0]):
            m.d.sync += [span.wanted.eq(span.wanted >> 1), span.more.eq(span.more >> 1)]
        with m.Else():
            taken = spans.o.valid & batches.room
            m.d.sync += [span.eq(spans.o.payload), valid.eq(taken)]
            m.d.sync += span.more[0].eq(spans.o.payload.more[0] & taken)

        wanted = register(m, valid & span.wanted[0])
        leaving = valid & ~span.more[0]
        ends = ENDS(register(m, span.ends.as_value() & leaving.replicate(ENDS.size)))
        position = self._addresses(m, register(m, valid), register(m, leaving), ends)

        slot, page = Signal(SLOT_BITS), Signal(PAGE_BITS)
        on_last_slot = Signal()
        next_to_last = register(m, self.instruction.extra_slots + BATCH_SIZES.start - 2)
        closes = (wanted & on_last_slot) | ends.group
        with m.If(closes):
            m.d.sync += [slot.eq(0), page.eq(page + 1), on_last_slot.eq(0)]
        with m.Elif(wanted):
            m.d.sync += [slot.eq(slot + 1), on_last_slot.eq(slot == next_to_last)]

        batch = batches.i.payload
        m.d.comb += [
            ring.write.eq(delay(m, wanted, 2)),
            ring.b_address.eq(delay(m, Cat(slot, page), 2)),
            ring.write_data.eq(position),
            batches.i.valid.eq(register(m, closes)),
            batch.filled.eq(register(m, slot + wanted)),
            batch.ends_group.eq(register(m, ends.group)),
            batch.ends_region.eq(register(m, ends.region)),
        ]
        return m

    def _addresses(self, m: Module, valid: Value, leaving: Value, ends: Value) -> Value:
        def along_row(width: int, stride: Value) -> Value:
            within = total(m, width, stride, valid, leaving)
            spans = total(m, width, stride * self.lanes, leaving, ends.row)
            return register(m, (within + spans)[:width])

        return position_addresses(m, self.instruction, self.start, ends, along_row)
