"""The program memory, and the reader that keeps the next instruction and step at hand."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import delay, register
from ..cells.primitives import BlockRam
from ..isa import INSTRUCTION, PROGRAM_WORD_BYTES, STEP, program_words


class ProgramReader(wiring.Component):
    """``fetch`` reads an instruction and its first step; ``loaded`` pulses once the former is in.

    ``take`` says that ``step`` was used. Within 12 cycles it is the next one, or after the last
    step the first again. ``jump`` sets the address of the next instruction.
    """

    def __init__(self, words: int) -> None:
        self.words = words
        write = StructLayout({"valid": 1, "address": range(words * PROGRAM_WORD_BYTES), "data": 8})
        super().__init__(
            {
                "write": In(write),
                "jump": In(1),
                "entry": In(range(words)),
                "fetch": In(1),
                "loaded": Out(1),
                "instruction": Out(INSTRUCTION),
                "take": In(1),
                "step": Out(STEP),
            }
        )

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        pointer, first_step, following = (
            Signal(range(self.words), reset_less=True) for _ in range(3)
        )
        write, address = register(m, self.write), register(m, pointer)
        data = []
        for byte in range(PROGRAM_WORD_BYTES):
            m.submodules[f"byte{byte}"] = ram = BlockRam(width=8, depth=self.words)
            chosen = self.write.valid & (self.write.address[:2] == byte)
            m.d.comb += [
                ram.a_address.eq(address),
                ram.b_address.eq(write.address[2:]),
                ram.write.eq(register(m, chosen)),
                ram.write_data.eq(write.data),
            ]
            data.append(ram.a_data)
        word = register(m, Cat(data))
        latency = BlockRam.latency + 2

        # A bit for each word still to read.
        instruction_left, step_left = (
            Signal(program_words(INSTRUCTION)),
            Signal(program_words(STEP)),
        )
        m.d.sync += [instruction_left.eq(instruction_left >> 1), step_left.eq(step_left >> 1)]
        instruction_ends = instruction_left[0] & ~instruction_left[1]
        with m.If(instruction_left[0] | step_left[0]):
            m.d.sync += pointer.eq(pointer + 1)
        with m.If(self.fetch):
            m.d.sync += [pointer.eq(following), instruction_left.eq(-1)]
        with m.If(instruction_ends | self.take):
            m.d.sync += step_left.eq(-1)
        with m.If(register(m, instruction_ends)):
            m.d.sync += first_step.eq(pointer)
        with m.If(self.take & self.step.last):
            m.d.sync += [following.eq(pointer), pointer.eq(first_step)]
        with m.If(self.jump):
            m.d.sync += following.eq(self.entry)

        for output, left in ((self.instruction, instruction_left), (self.step, step_left)):
            arriving = delay(m, left[0], latency - 1)
            words = Signal(len(left) * len(word), reset_less=True)
            # An enable for each word: one for all of them would be the slowest net on the chip.
            for index in range(len(left)):
                with m.If(register(m, arriving, keep=True)):
                    later = Cat(words, word).word_select(index + 1, len(word))
                    m.d.sync += words.word_select(index, len(word)).eq(later)
            m.d.comb += output.eq(words)
        m.d.comb += self.loaded.eq(delay(m, instruction_ends, latency + 1))
        return m
