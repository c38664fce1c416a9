"""Lists the wanted positions among the next ones of an instruction's region."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import delay, register
from ..cells.primitives import read_memory
from ..config import COMPACT_BATCH, MASK_WORDS
from ..engine.loops import ENDS, loop_ends, position_addresses, total
from ..isa import INSTRUCTION, ROW_INDEX, ROW_OFFSET
from .memory import ADDRESS_BITS, LANES

SLOT = range(COMPACT_BATCH + 1)
WINDOW = StructLayout({"source": ADDRESS_BITS, "row": ROW_INDEX, "byte": ROW_OFFSET})
MARK = StructLayout({"valid": 1, "address": range(MASK_WORDS * LANES), "bit": 1})


class Walker(wiring.Component):
    """Moves on by a position in each cycle of ``step``. ``clear`` empties the list.

    ``ends`` says what the position of this step is the last of. ``filled`` and the list are up to
    date four cycles later. ``window`` and ``target`` follow their slots by a cycle.
    """

    start: In(1)
    instruction: In(INSTRUCTION)
    mark: In(MARK)
    clear: In(1)
    step: In(1)
    ends: Out(ENDS)
    filled: Out(SLOT)
    window_slot: In(SLOT)
    window: Out(WINDOW)
    target_slot: In(SLOT)
    target: Out(ADDRESS_BITS - 2)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        instruction = self.instruction
        ends = loop_ends(m, instruction, instruction.last_column, start=self.start, step=self.step)
        m.d.comb += self.ends.eq(ends)
        valid = register(m, self.step)
        ends = ENDS(register(m, ends.as_value() & self.step.replicate(ENDS.size)))

        def along_row(width: int, stride: Signal) -> Signal:
            return register(m, total(m, width, stride, valid, ends.row))

        position = position_addresses(m, instruction, self.start, ends, along_row)
        row = total(m, len(instruction.mask), instruction.mask_row, ends.row, ends.group)
        column = total(m, len(self.mark.address), 1, valid, ends.row)
        bit = Cat(column[:2], (column[2:] + row + instruction.mask)[: len(row)])
        mark = self.mark
        marked = read_memory(m, register(m, bit), mark.valid, mark.address, mark.bit)

        wanted = delay(m, valid, 2) & (marked | ~instruction.masked)
        with m.If(self.clear):
            m.d.sync += self.filled.eq(0)
        with m.Elif(wanted):
            m.d.sync += self.filled.eq(self.filled + 1)
        window = Cat(position.source[:ADDRESS_BITS], position.row, position.byte)
        target = position.target[: len(self.target)]
        m.d.comb += [
            self.window.eq(read_memory(m, self.window_slot, wanted, self.filled, window)),
            self.target.eq(read_memory(m, self.target_slot, wanted, self.filled, target)),
        ]
        return m
