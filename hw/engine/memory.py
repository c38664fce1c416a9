"""The one memory that holds both maps and weights."""

from amaranth.build import Platform
from amaranth.hdl import Cat, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout, StructLayout
from amaranth.lib.wiring import In, Out

from ..cells.pipeline import BROADCAST_LATENCY, Value, broadcast, delay, register, select
from ..cells.primitives import BlockRam
from ..config import BANK_DEPTH, EngineConfig
from .array import PAIR

_ROW_BITS = BANK_DEPTH.bit_length() - 1
_COLUMNS_A_COPY = 4


class BankedMemory(wiring.Component):
    """``2 * lanes`` byte-wide banks: a column for each lane, in an even and an odd word.

    Each cycle it gives the window one byte of every bank, gives the array one aligned double word,
    and takes one word. A write takes its segment's second port from the weights, so an instruction
    must not write to a segment that holds its weights.
    """

    latency = BROADCAST_LATENCY + 1 + BlockRam.latency + 1
    write_latency = BROADCAST_LATENCY + 2

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        lanes = config.lanes
        row = range(config.segments * BANK_DEPTH)
        # Columns below `first_column` belong to the next word, and use the `wrapped` rows.
        rows = ArrayLayout(row, 2)
        fetch = StructLayout({"rows": rows, "wrapped": rows, "first_column": range(lanes)})
        super().__init__(
            {
                "fetch": In(fetch),
                "fetched": Out(ArrayLayout(8, 2 * lanes)),
                "weight_row": In(row),
                "weights": Out(ArrayLayout(PAIR, lanes)),
                "writing": In(1),
                "write_word": In(range(2 * row.stop)),
                "write_columns": In(lanes),
                "write_data": In(ArrayLayout(8, lanes)),
            }
        )

    def elaborate(self, platform: Platform | None) -> Module:
        m = Module()
        lanes, segments = self.config.lanes, range(self.config.segments)
        regions = lanes // _COLUMNS_A_COPY
        first_columns = register(m, self.fetch.first_column)
        fetches = broadcast(m, self.fetch, regions)
        weight_rows = broadcast(m, self.weight_row, regions)
        write_words = broadcast(m, self.write_word, regions)
        write_segment = self.write_word[1 + _ROW_BITS :]
        writing = Cat(self.writing & (write_segment == s) for s in segments)

        for region, written in enumerate(broadcast(m, writing, regions)):
            word, weight_row, fetch = write_words[region], weight_rows[region], fetches[region]
            second_rows = [
                [register(m, row[:_ROW_BITS], keep=True) for _ in range(2)]
                for row in (Mux(written[s], word[1:], weight_row) for s in segments)
            ]
            weight_segment = delay(m, weight_row[_ROW_BITS:], BlockRam.latency)
            for column in range(region * _COLUMNS_A_COPY, (region + 1) * _COLUMNS_A_COPY):
                enabled = delay(m, self.write_columns[column], BROADCAST_LATENCY)
                data = delay(m, self.write_data[column], BROADCAST_LATENCY + 1)
                column_segment = register(m, weight_segment, keep=True)
                for odd in range(2):
                    wraps = register(m, column < first_columns, keep=True)
                    row = register(m, Mux(wraps, fetch.wrapped[odd], fetch.rows[odd]))
                    rams = [BlockRam(width=8, depth=BANK_DEPTH) for _ in segments]
                    for s, ram in enumerate(rams):
                        m.submodules[f"column{column}_{odd}_segment{s}"] = ram
                        m.d.comb += [
                            ram.a_address.eq(row),
                            ram.b_address.eq(second_rows[s][odd]),
                            ram.write.eq(register(m, enabled & written[s] & (word[0] == odd))),
                            ram.write_data.eq(data),
                        ]
                    segment = delay(m, row[_ROW_BITS:], BlockRam.latency)
                    fetched = _pick(m, segment, [ram.a_data for ram in rams])
                    weight = _pick(m, column_segment, [ram.b_data for ram in rams])
                    m.d.comb += [
                        self.fetched[odd * lanes + column].eq(fetched),
                        self.weights[column][odd].eq(weight),
                    ]
        return m


def _pick(m: Module, segment: Value, data: list[Value]) -> Value:
    return register(m, select(segment, data))
