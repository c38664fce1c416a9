"""Joins the array to the lanes, and brings each block its controls on time."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import BROADCAST_LATENCY, Value, broadcast, delay, register
from ..cells.primitives import HardMultiplier
from ..config import BATCH_SIZES, HEADER_WORDS, EngineConfig
from ..isa import INSTRUCTION
from .array import PAIR, MacArray
from .lane import (
    POINTERS,
    TABLE_WRITE,
    Accumulator,
    Activation,
    MaxPool,
    Requantiser,
    double_buffered,
)
from .sequencer import BEAT


class Datapath(wiring.Component):
    """Array, accumulator, requantiser, activation and pool, for all lanes.

    ``x`` and ``weights`` come ``lag`` cycles after their ``beat``, and ``results`` ``latency``
    cycles after it. ``instruction`` must hold still while beats are in flight.
    """

    def __init__(self, config: EngineConfig, *, lag: int) -> None:
        self.lanes, self.lag = config.lanes, lag
        self._array = MacArray(config)
        self._summed = lag + self._array.latency
        self._accumulated = self._summed + Accumulator.latency
        requantised = self._accumulated + Requantiser.stages + HardMultiplier.latency
        self._activated = requantised + Activation.latency
        self.latency = self._activated + MaxPool.latency
        pairs = ArrayLayout(PAIR, config.lanes)
        super().__init__(
            {
                "instruction": In(INSTRUCTION),
                "beat": In(BEAT),
                "x": In(pairs),
                "weights": In(pairs),
                "table_write": In(TABLE_WRITE),
                "results": Out(ArrayLayout(8, config.lanes)),
            }
        )

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        beat, instruction = self.beat, self.instruction
        m.submodules.array = array = self._array
        m.d.comb += [
            array.start.eq(delay(m, beat.starts_step, self.lag - array.lead)),
            array.diagonal.eq(instruction.diagonal),
            array.x.eq(self.x),
            array.weights.eq(self.weights),
        ]

        def at(cycle: int, value: Value) -> list[Value]:
            """A copy for each lane, ``cycle`` cycles after the beat."""
            return broadcast(m, delay(m, value, cycle - BROADCAST_LATENCY), self.lanes)

        opens = at(self._summed - 1, beat.step.opens)
        load = at(self.lag, beat.header)
        header_ends = beat.header & delay(m, beat.header, HEADER_WORDS - 1)
        apply = at(self._accumulated, header_ends)
        pooling = at(self._activated - 1, Cat(beat.step.first, beat.step.closes))
        pointers = broadcast(m, self._pointers(m), self.lanes)
        settings = broadcast(m, Cat(instruction.wide, instruction.table), self.lanes, share=2)
        table_writes = broadcast(m, self.table_write, self.lanes, share=4)

        for lane in range(self.lanes):
            m.submodules[f"accumulator{lane}"] = accumulator = Accumulator()
            m.submodules[f"requantiser{lane}"] = requantiser = Requantiser(HardMultiplier(16))
            m.submodules[f"activation{lane}"] = activation = Activation()
            m.submodules[f"pool{lane}"] = pool = MaxPool()
            constants = self.weights[lane].as_value()
            m.d.comb += [
                accumulator.i.eq(array.sums[lane]),
                accumulator.clear.eq(opens[lane]),
                accumulator.pointers.eq(pointers[lane]),
                requantiser.i.eq(accumulator.o),
                requantiser.channel.eq(double_buffered(m, constants, load[lane], apply[lane])),
                requantiser.low_byte.eq(settings[lane][0] if lane % 2 == 0 else 0),
                activation.i.eq(requantiser.o),
                activation.table.eq(settings[lane][1:]),
                activation.write.eq(table_writes[lane]),
                pool.i.eq(activation.o),
                Cat(pool.clear, pool.counts).eq(pooling[lane]),
                pool.pointers.eq(register(m, pointers[lane], keep=True)),
                self.results[lane].eq(pool.o),
            ]
        return m

    def _pointers(self, m: Module) -> Value:
        pointers = Signal(POINTERS)
        # One less than the distance, as `read` is computed from the last cycle's `write`.
        trail = register(m, self.instruction.extra_slots + BATCH_SIZES.start - 3)
        m.d.sync += [
            pointers.write.eq(pointers.write + 1),
            pointers.read.eq(pointers.write - trail),
        ]
        return pointers
