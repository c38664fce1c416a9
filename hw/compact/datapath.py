"""Sixteen multiply-adds a cycle, and one requantiser that the lanes share."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..cells.ice40 import TwinMultiplier
from ..cells.multiplier import RowMultiplier
from ..cells.pipeline import Value, delay, history, register, select
from ..cells.primitives import read_memory
from ..engine.lane import TABLE_WRITE, Activation, Requantiser
from ..isa import CHANNEL, INSTRUCTION
from .memory import LANES, WORD
from .sequencer import STEP
from .walker import SLOT

_SUMMED = TwinMultiplier.latency + 2


def slot_counter(m: Module, active: Value) -> Value:
    """Counts the cycles of a pass from 0. That is cheaper than delaying the slot's number."""
    slot = Signal(SLOT, reset_less=True)
    m.d.sync += slot.eq(Mux(active, slot + 1, 0))
    return slot


class Datapath(wiring.Component):
    """``x`` is a column's weights for each bit of ``loads``, and activations while ``summing``.

    While ``results`` is high, ``lane``'s sums become bytes, a slot a cycle. Each is in ``o``
    ``latency`` cycles later, and ``valid`` says so; ``soon`` comes a cycle ahead of it.
    """

    latency = _SUMMED + 1 + Requantiser.stages + RowMultiplier.latency + Activation.latency + 1

    instruction: In(INSTRUCTION)
    step: In(STEP)
    channel: In(CHANNEL)
    table_write: In(TABLE_WRITE)
    x: In(WORD)
    loads: In(LANES)
    summing: In(1)
    opens: In(1)
    results: In(1)
    lane: In(range(LANES))
    soon: Out(1)
    valid: Out(1)
    o: Out(8)

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        reading = delay(m, self.summing | self.results, _SUMMED - 1)
        writing = delay(m, self.summing, _SUMMED + 1)
        read_slot, write_slot = slot_counter(m, reading), slot_counter(m, writing)
        opens = delay(m, self.opens, _SUMMED)
        totals = []
        for product in self._dot_products(m):
            total = Signal(32, reset_less=True)
            totals.append(read_memory(m, read_slot, writing, write_slot, total))
            m.d.sync += total.eq(Mux(opens, product, totals[-1] + product))

        m.submodules.requantiser = requantiser = Requantiser(RowMultiplier())
        m.submodules.activation = activation = Activation()
        m.d.comb += [
            requantiser.i.eq(register(m, select(self.lane, totals))),
            requantiser.channel.eq(self.channel),
            requantiser.low_byte.eq(self.instruction.wide & ~self.lane[0]),
            activation.i.eq(requantiser.o),
            activation.table.eq(self.instruction.table),
            activation.write.eq(self.table_write),
        ]
        self._pool(m, activation.o)
        return m

    def _dot_products(self, m: Module) -> list[Value]:
        products: list[list[Value]] = [[] for _ in range(LANES)]
        for column in range(LANES):
            for pair in range(0, LANES, 2):
                m.submodules[f"multiplier{column}_{pair}"] = multiplier = TwinMultiplier()
                m.d.comb += [
                    multiplier.x.eq(self.x[column]),
                    multiplier.weights.eq(Cat(self.x[pair], self.x[pair + 1])),
                    multiplier.load.eq(self.loads[column]),
                ]
                for half, product in enumerate(multiplier.products):
                    products[pair + half].append(product)
        return [register(m, register(m, a + b) + register(m, c + d)) for a, b, c, d in products]

    def _pool(self, m: Module, value: Value) -> None:
        """Keeps the largest byte of each position and lane, over the sums of a batch."""
        *_, asking, _, soon, valid = history(m, self.results, self.latency)
        fresh = Signal(reset_less=True)
        with m.If(self.summing):
            m.d.sync += fresh.eq(self.step.first | (fresh & ~self.step.opens))
        read, write = (Cat(slot_counter(m, active), self.lane) for active in (asking, valid))
        earlier = register(m, Mux(fresh, 0, read_memory(m, read, valid, write, self.o)))
        m.d.comb += [
            self.o.eq(register(m, Mux(value > earlier, value, earlier))),
            self.soon.eq(soon),
            self.valid.eq(valid),
        ]
