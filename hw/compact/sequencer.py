"""Decides who has the memory's port in each cycle."""

from amaranth.build import Platform
from amaranth.hdl import Module, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import Value, register
from ..config import COMPACT_BATCH, COMPACT_FETCH, COMPACT_LANE
from ..engine.loops import ENDS
from ..isa import CHANNEL, INSTRUCTION, program_words, step_layout
from .memory import LANES
from .walker import SLOT

STEP = step_layout(1)
TURN = StructLayout(
    {"instruction": 1, "step": 1, "weights": LANES, "summing": 1, "header": 1, "results": 1}
)
"""What a cycle is for: a word of some kind, or the position in ``slot``. Weights go by column."""


class Sequencer(wiring.Component):
    """For each batch: the walk, then each step's words and positions.

    After a step that closes a sum, each lane in turn gets its constants and gives its results.
    ``summed`` pulses when they are all in memory. Both kinds of pass end with one spare slot.
    """

    run: In(1)
    count: In(16)
    done: Out(1)
    running: Out(1)
    step: In(STEP)
    starts: Out(1)
    walking: Out(1)
    ends: In(ENDS)
    ended: Out(ENDS)
    filled: In(SLOT)
    turn: Out(TURN)
    slot: Out(SLOT)
    lane: Out(range(LANES))
    summed: Out(1)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        turn, tick = self.turn, self.slot
        left = Signal(signed(len(self.count) + 1), reset_less=True)
        m.d.sync += [tick.eq(tick + 1), self.done.eq(0), self.summed.eq(0)]
        moved = Signal()
        with m.If(moved):
            m.d.sync += tick.eq(0)

        def go(state: str) -> None:
            m.d.comb += moved.eq(1)
            m.next = state

        def after(cycles: int) -> Value:
            """High in the last of so many cycles in a state."""
            return register(m, (tick == cycles - 2) & ~moved)

        step_words, header_words = program_words(STEP), program_words(CHANNEL)
        fetched, settled = after(program_words(INSTRUCTION)), after(COMPACT_FETCH - 10)
        walked, loaded = after(COMPACT_BATCH), after(step_words + LANES)
        two_words, drained = after(header_words), after(COMPACT_LANE - header_words - 1)
        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.sync += left.eq(self.count - 1)
                with m.If(self.run):
                    go("next")
            with m.State("next"):
                m.d.sync += [left.eq(left - 1), self.done.eq(left[-1])]
                with m.If(left[-1]):
                    go("idle")
                with m.Else():
                    go("fetch")
            with m.State("fetch"):
                m.d.comb += turn.instruction.eq(1)
                with m.If(fetched):
                    go("settle")
            with m.State("settle"), m.If(settled):
                m.d.comb += self.starts.eq(1)
                go("walk")
            with m.State("walk"):
                m.d.comb += self.walking.eq(1)
                m.d.sync += self.ended.eq(self.ends)
                with m.If(walked | self.ends.group):
                    go("load")
            with m.State("load"):
                m.d.comb += turn.step.eq(tick[:3] < step_words)
                for column in range(LANES):
                    m.d.comb += turn.weights[column].eq(tick[:3] == step_words + column)
                with m.If(loaded):
                    go("sum")
            with m.State("sum"):
                m.d.comb += turn.summing.eq(1)
                with m.If(tick == self.filled):
                    go("decide")
            with m.State("decide"):
                with m.If(self.step.closes):
                    go("header")
                with m.Else():
                    go("load")
            with m.State("header"):
                m.d.comb += turn.header.eq(1)
                with m.If(two_words):
                    go("results")
            with m.State("results"):
                with m.If(tick == self.filled):
                    go("drain")
                with m.Else():
                    m.d.comb += turn.results.eq(1)
            with m.State("drain"), m.If(drained):
                m.d.sync += [self.lane.eq(self.lane + 1), self.summed.eq(self.lane.all())]
                with m.If(~self.lane.all()):
                    go("header")
                with m.Elif(~self.step.last):
                    go("load")
                with m.Elif(self.ended.region):
                    go("next")
                with m.Else():
                    go("walk")
        m.d.comb += self.running.eq(~fsm.ongoing("idle"))
        return m
