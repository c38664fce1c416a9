"""The compact engine, as the link sees it."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout
from amaranth.lib.wiring import In

from ..cells.pipeline import Value, delay, history, register
from ..engine.engine import HOST
from ..engine.window import bytes_inside
from ..isa import CHANNEL, INSTRUCTION, program_words
from .datapath import Datapath, slot_counter
from .memory import ADDRESS_BITS, LANES, WORD, SharedMemory
from .sequencer import STEP, Sequencer
from .walker import Walker

_ADDRESSED = 2
_ARRIVED = _ADDRESSED + SharedMemory.latency
"""Cycles from a turn to its address, and to its data."""


class CompactEngine(wiring.Component):
    """The program lies in the same memory as the rest, from the top downwards."""

    host: In(HOST)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        host, access = self.host, self.host.access
        m.submodules.memory = memory = SharedMemory()
        m.submodules.sequencer = sequencer = Sequencer()
        m.submodules.walker = walker = Walker()
        m.submodules.datapath = datapath = Datapath()
        turns = history(m, sequencer.turn, _ARRIVED)

        def record(layout: Value, arriving: Value) -> Value:
            """Each word goes straight to its place, so that bits that nothing uses cost nothing."""
            words = Signal(ArrayLayout(WORD, program_words(layout)), reset_less=True)
            place = Signal(len(words), reset_less=True)
            m.d.sync += place.eq(Mux(arriving, place << 1, 1))
            for word, chosen in zip(words, place, strict=True):
                with m.If(arriving & chosen):
                    m.d.sync += word.eq(memory.aligned)
            return layout(words.as_value()[: layout.size])

        early, arrived = turns[_ARRIVED - 1], turns[_ARRIVED]
        instruction = record(INSTRUCTION, early.instruction)
        step = record(STEP, early.step)
        m.d.comb += [
            sequencer.run.eq(host.run),
            sequencer.count.eq(host.count),
            sequencer.step.eq(step),
            sequencer.ends.eq(walker.ends),
            sequencer.filled.eq(walker.filled),
            walker.start.eq(sequencer.starts),
            walker.instruction.eq(instruction),
            walker.step.eq(sequencer.walking),
            walker.clear.eq(sequencer.starts | (sequencer.summed & step.last)),
            walker.window_slot.eq(sequencer.slot),
            walker.target_slot.eq(slot_counter(m, datapath.soon)),
            datapath.instruction.eq(instruction),
            datapath.step.eq(step),
            datapath.channel.eq(record(CHANNEL, early.header)),
            datapath.table_write.eq(Cat(access.tables, access.address[:11], access.data)),
            datapath.loads.eq(arrived.weights),
            datapath.summing.eq(arrived.summing),
            datapath.opens.eq(delay(m, step.opens, _ARRIVED - 1)),
            datapath.results.eq(arrived.results),
            datapath.lane.eq(sequencer.lane),
            host.done.eq(sequencer.done),
            host.read_valid.eq(delay(m, access.read, memory.latency)),
            host.read_data.eq(memory.data[0]),
        ]
        with m.If(host.run | sequencer.running):
            m.d.sync += host.cycles.eq(Mux(host.run, 0, host.cycles + 1))

        # A diagonal step has one word of weights, of which each column keeps one byte.
        inside = bytes_inside(m, instruction, walker.window, step.taps[0], LANES, _ARRIVED - 2)
        for lane in range(LANES):
            is_weight = ~instruction.diagonal | early.weights[lane]
            kept = register(m, Mux(early.summing, inside[lane], is_weight))
            padding = Mux(arrived.summing, instruction.pad[lane % 3], 0)
            m.d.comb += datapath.x[lane].eq(Mux(kept, memory.data[lane], padding))

        writes, target = datapath.valid & step.last, Cat(sequencer.lane, walker.target)
        window = register(m, walker.window.source + step.taps[0].offset)
        turn = turns[_ADDRESSED]
        pointer = self._pointer(m, sequencer, turn, instruction)
        own = Mux(datapath.valid, target, Mux(turn.summing, window, Cat(Const(0, 2), pointer)))
        hosts = access.address ^ Cat(Const(0, 2), access.program.replicate(ADDRESS_BITS))
        m.d.comb += [
            memory.address.eq(Mux(sequencer.running, own, hosts)),
            memory.write.eq(writes | access.memory | access.program),
            memory.write_data.eq(Mux(sequencer.running, datapath.o, access.data)),
            walker.mark.valid.eq(writes & instruction.marks),
            walker.mark.address.eq(target),
            walker.mark.bit.eq(datapath.o.any()),
        ]
        return m

    def _pointer(self, m: Module, sequencer: Sequencer, turn: Value, instruction: Value) -> Value:
        """The word that this turn reads. Batches repeat the steps, and sums the weights."""
        program, first_step, weights, first_weights = (
            Signal(ADDRESS_BITS - 2, reset_less=True) for _ in range(4)
        )
        in_program = turn.instruction | turn.step
        last, ended = sequencer.step.last, sequencer.ended
        with m.If(self.host.run):
            m.d.sync += program.eq(self.host.entry)
        with m.Elif(sequencer.summed & last & ~ended.region):
            m.d.sync += program.eq(first_step)
        with m.Elif(in_program):
            m.d.sync += program.eq(program + 1)

        next_group = sequencer.summed & last & ended.group
        with m.If(sequencer.starts):
            m.d.sync += [first_step.eq(program), weights.eq(2 * instruction.weights)]
        with m.Elif(sequencer.summed & ~next_group):
            m.d.sync += weights.eq(first_weights)
        with m.Elif(turn.header | turn.weights[-1] | (turn.weights.any() & ~instruction.diagonal)):
            m.d.sync += weights.eq(weights + 1)
        with m.If(register(m, sequencer.starts | next_group)):
            m.d.sync += first_weights.eq(weights)
        return Mux(in_program, ~program, weights)
