"""Runs one instruction: for each group a header, then every step for each batch."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import Value, delay, history, register, select
from ..config import BATCH_SIZES, HEADER_WORDS, MIN_GROUP_CYCLES
from ..isa import INSTRUCTION, STEP, WORD_ADDRESS
from .walker import BATCH, PAGE_BITS, SLOT_BITS, Walker

BEAT = StructLayout(
    {
        "step": STEP,
        "starts_step": 1,
        "writes": 1,  # a real position's last step
        "header": 1,  # the weight word is part of a header
        "weight_row": WORD_ADDRESS,
    }
)

_SETTLED = 1 + Walker.latency
"""Cycles from a step's launch to its first beat, which comes with the walker's first position."""


class Sequencer(wiring.Component):
    """Issues a beat every cycle from ``start`` to ``finished``, unless a batch is late.

    Headers and steps follow each other without a gap. Each is launched by a one-cycle token, and
    what follows it is decided early on, so that no decision sits on a long path.
    """

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(
            {
                "start": In(1),
                "instruction": In(INSTRUCTION),
                "finished": Out(1),
                "next_step": In(STEP),
                "take_step": Out(1),
                "batches": In(stream.Signature(BATCH)),
                "ring_address": Out(SLOT_BITS + PAGE_BITS),
                "beat": Out(BEAT),
            }
        )

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        step_token, header_token, batch_token = Signal(), Signal(), Signal()
        # Each lane delays the same token, and synthesis would share a register across the chip.
        in_step = history(m, step_token, max(BATCH_SIZES.stop, _SETTLED + self.lanes), keep=True)
        in_header = history(m, header_token, _SETTLED + HEADER_WORDS)

        step, batch = Signal(STEP, reset_less=True), Signal(BATCH, reset_less=True)
        slot, page = Signal(SLOT_BITS, reset_less=True), Signal(PAGE_BITS, init=-1 % 2**PAGE_BITS)
        m.d.sync += slot.eq(slot + 1)
        with m.If(step_token):
            m.d.sync += slot.eq(0)
        with m.If(batch_token):
            m.d.sync += [batch.eq(self.batches.payload), page.eq(page + 1)]
        with m.If(in_step[_SETTLED - 1]):
            m.d.sync += step.eq(self.next_step)
        m.d.comb += [
            self.batches.ready.eq(batch_token),
            self.ring_address.eq(Cat(slot, page)),
            self.take_step.eq(in_step[_SETTLED - 1]),
        ]

        wants_step, wants_batch, wants_header, wants_end = (Signal() for _ in range(4))
        with m.If(in_step[_SETTLED]):
            m.d.sync += [
                wants_step.eq(~step.last),
                wants_batch.eq(step.last & ~batch.ends_group),
                wants_header.eq(step.last & batch.ends_group & ~batch.ends_region),
                wants_end.eq(step.last & batch.ends_region),
            ]
        with m.If(header_token):
            m.d.sync += [wants_header.eq(0), wants_batch.eq(1)]
        with m.If(self.start):
            m.d.sync += [wants_header.eq(1), wants_end.eq(0)]

        # `free` is high from the last cycle of a header or step until the next is launched.
        free = Signal()
        three_left = select(self.instruction.extra_slots, [in_step[n - 3] for n in BATCH_SIZES])
        two_left = register(m, three_left | in_header[HEADER_WORDS - 3] | self.start)
        cooling = Signal(range(-1, MIN_GROUP_CYCLES), init=-1)
        with m.If(header_token):
            m.d.sync += cooling.eq(MIN_GROUP_CYCLES - 3)
        with m.Elif(~cooling[-1]):
            m.d.sync += cooling.eq(cooling - 1)
        can_batch, can_header = wants_batch & self.batches.valid, wants_header & cooling[-1]
        m.d.sync += [
            step_token.eq(free & (wants_step | can_batch)),
            batch_token.eq(free & can_batch),
            header_token.eq(free & can_header),
            self.finished.eq(free & wants_end),
            free.eq(two_left | (free & ~(wants_step | can_batch | can_header | wants_end))),
        ]

        stepping = Signal()
        with m.If(step_token | register(m, free)):
            m.d.sync += stepping.eq(step_token)
        filled = register(m, stepping & (slot < batch.filled))
        header = register(m, Cat(in_header[_SETTLED - 1 :][:HEADER_WORDS]).any())
        m.d.comb += [
            self.beat.step.eq(step),
            self.beat.starts_step.eq(in_step[_SETTLED]),
            self.beat.writes.eq(delay(m, filled, _SETTLED - 2) & step.last),
            self.beat.header.eq(header),
            self.beat.weight_row.eq(self._weight_row(m, in_step, in_header, header)),
        ]
        return m

    def _weight_row(
        self, m: Module, in_step: list[Value], in_header: list[Value], header: Value
    ) -> Value:
        """Each sum reads the group's weights from their start; the next header follows them."""
        row, group_start = (Signal(WORD_ADDRESS, reset_less=True) for _ in range(2))
        first, last = in_step[_SETTLED - 1], in_step[_SETTLED + self.lanes - 1]
        loading = Signal()
        with m.If(first | last):
            m.d.sync += loading.eq(first & ~self.instruction.diagonal)
        # A diagonal step has one word, which every column loads.
        with m.If(header | loading | last):
            m.d.sync += row.eq(row + 1)
        with m.If(register(m, in_step[_SETTLED - 2] & self.next_step.opens)):
            m.d.sync += row.eq(group_start)
        with m.If(register(m, self.start)):
            m.d.sync += row.eq(self.instruction.weights)
        with m.If(in_header[_SETTLED]):
            m.d.sync += group_start.eq(row + HEADER_WORDS)
        return row
