"""The multiply-add array."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout
from amaranth.lib.wiring import In, Out

from ..cells.multiplier import SoftMultiplier
from ..cells.pipeline import BROADCAST_LATENCY, Value, broadcast, delay, history, register
from ..cells.primitives import HardMultiplier
from ..config import EngineConfig
from ..isa import WEIGHT_OFFSET

PAIR = ArrayLayout(8, 2)
SUM = signed(22)
_LANES_A_COPY = 4


class FirChain(wiring.Component):
    """A transposed FIR: the sum of ``(x0 + w1) * (x1 + w0)`` over pairs that arrive a cycle apart.

    That is Winograd's inner product: each multiplier gives ``x0 * w0 + x1 * w1``, plus one term of
    activations alone and one of weights alone. All operands are unsigned.
    """

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        slowest = HardMultiplier if config.hard_columns == config.lanes else SoftMultiplier
        self.latency = 1 + slowest.latency + config.lanes
        pairs = ArrayLayout(PAIR, config.lanes)
        super().__init__({"x": In(pairs), "weights": In(pairs), "sum": Out(SUM.width)})

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        total, lag = Const(0, 0), 0
        for column, (x, w) in enumerate(zip(self.x, self.weights, strict=True)):
            hard = column < self.config.hard_columns
            multiplier = HardMultiplier(9) if hard else SoftMultiplier()
            m.submodules[f"multiplier{column}"] = multiplier
            m.d.comb += [
                multiplier.a.eq(register(m, x[0] + w[1])),
                multiplier.b.eq(register(m, x[1] + w[0])),
            ]
            if column:
                total = delay(m, total, multiplier.latency - lag)
            lag = multiplier.latency
            total = register(m, (total + multiplier.product)[: 18 + column.bit_length()])
        m.d.comb += self.sum.eq(total)
        return m


class MacArray(wiring.Component):
    """One dot product of ``2 * lanes`` bytes for each lane, every cycle.

    The weights stay put for a whole step. Column ``i`` loads its pair ``i`` cycles into the step,
    just as the step's first activations reach it, so loading takes no time and no second buffer.
    ``start`` comes ``lead`` cycles before the step's first ``x`` and ``weights``.

    A spare chain with zero weights yields the activations-only term, which is subtracted here. The
    weights-only term is constant, and the compiler takes it out of the bias.
    """

    lead = BROADCAST_LATENCY + 1

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        self._chains = [FirChain(config) for _ in range(config.lanes + 1)]
        self.latency = BROADCAST_LATENCY + self._chains[0].latency + 1
        pairs = ArrayLayout(PAIR, config.lanes)
        super().__init__(
            {
                "start": In(1),
                "diagonal": In(1),
                "x": In(pairs),
                "weights": In(pairs),
                "sums": Out(ArrayLayout(SUM, config.lanes)),
            }
        )

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        lanes = self.config.lanes
        *chains, spare = self._chains
        m.submodules.spare = spare
        zero = Const(WEIGHT_OFFSET, 8).replicate(2)

        for column in range(lanes):
            x = delay(m, self.x[column], column)
            m.d.comb += [spare.x[column].eq(x), spare.weights[column].eq(zero)]
            for chain, copy in zip(
                chains, broadcast(m, x, lanes, share=_LANES_A_COPY), strict=True
            ):
                m.d.comb += chain.x[column].eq(copy)

        excess = broadcast(m, spare.sum, lanes, share=2)
        controls = broadcast(m, Cat(self.start, self.diagonal), lanes)
        for lane, chain in enumerate(chains):
            m.submodules[f"lane{lane}"] = chain
            start, diagonal = controls[lane]
            started = history(m, start, lanes + 1, keep=True)
            blank = register(m, diagonal & ~started[lane])
            bus = register(m, Mux(blank, 0, self.weights[lane]) ^ zero)
            for column in range(lanes):
                m.d.comb += chain.weights[column].eq(_hold(m, bus, started[column + 2]))
            m.d.comb += self.sums[lane].eq(register(m, (chain.sum - excess[lane])[: SUM.width]))
        return m


def _hold(m: Module, value: Value, load: Value) -> Value:
    held = Signal(len(value), reset_less=True)
    with m.If(load):
        m.d.sync += held.eq(value)
    return held
