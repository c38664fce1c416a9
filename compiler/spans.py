"""Estimates the memory and the time of some layers as one run, for each count of bands."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cnnc.hw.config import TABLE_COUNT
from cnnc.hw.isa import PROGRAM_WORD_BYTES

from .bands import TALLEST, Rows, Sweep, copy_jobs, copy_kernel
from .jobs import IDENTITY_TABLE
from .maps import Map
from .network import Network
from .placement import ceil_div

LONGEST_RUN = 24
_NEVER = 1 << 40


class Prices(NamedTuple):
    """What the link costs, in cycles: a byte each way, and waiting for a reply."""

    sent: float
    read: float
    round_trip: float


ETHERNET = Prices(1.7, 4, 20_000)


class Need(NamedTuple):
    """By count of bands."""

    bytes: np.ndarray
    price: np.ndarray


@dataclass(frozen=True, eq=False)
class Span:
    """``edges`` are the maps that it shares with others, and what each needs if it is in bands."""

    first: int
    end: int
    counts: list[int]
    inner: Need
    edges: dict[Map, Need]
    weights: int


class Estimator:
    def __init__(self, network: Network, prices: Prices) -> None:
        self.network, self.prices = network, prices
        self.weights = [sum(job.kernel.size for job in x.whole) for x in network.tilers]
        self.copy_weights = copy_kernel(network.config).size
        self._breaks = {0, *network.due.values()}
        self._work: dict[tuple[int, int], float] = {}

    def spans(self, end: int) -> Iterator[Span]:
        """Those that end before that layer, from the shortest on."""
        network = self.network
        height = network.layers[end - 1].output.height
        rows = (ceil_div(height, round(1.3**i)) for i in range(height.bit_length() * 3))
        counts = sorted({ceil_div(height, each) for each in rows})
        sweep = Sweep(network, end, counts)
        edges: dict[Map, Need] = {}
        price, lasting = np.zeros(len(counts)), np.zeros(len(counts), int)
        passing = np.zeros((LONGEST_RUN, len(counts)), int)
        tables = {IDENTITY_TABLE}
        for first in range(end - 1, end - 1 - LONGEST_RUN, -1):
            layer = network.layers[first]
            edges[layer.output] = own = self._need(sweep, layer.output, sweep.grow())
            edges |= {map: self._need(sweep, map, sweep.rows(map)) for map in layer.sources}
            price = price + [self._layer_price(first, count) for count in counts]
            if not network.outlives(layer.output, end):
                del edges[layer.output]
                # A map that keeps no rows from band to band shares its room.
                price, lasting = price + own.price, lasting + own.bytes * (own.price > 0)
                life = slice(end - 1 - network.dies[layer.output], end - first)
                passing[life] += own.bytes * (own.price == 0)
            # No band may be too tall, even of a whole map.
            tall = np.max([need.bytes for need in edges.values()], axis=0) // _NEVER * _NEVER
            inner = Need(lasting + passing.max(axis=0) + tall, price)
            weights = sum(self.weights[first:end]) + self.copy_weights
            tables.add(network.tilers[first].whole[0].table)
            if first < end - 1:
                inner.bytes[0] = _NEVER  # that is just one layer after another
                least = inner.bytes.min() + weights
                if least > network.config.memory_bytes or len(tables) > TABLE_COUNT:
                    return
            yield Span(first, end, counts, inner, dict(edges), weights)
            if first in self._breaks:
                return

    def _need(self, sweep: Sweep, map: Map, rows: Rows) -> Need:
        """The room for a band of the map, and the price of moving the rows that it keeps."""
        shape = self.network.shapes[map]
        height = np.maximum(np.maximum.reduceat(rows.end - rows.top, sweep.firsts), 1)
        size = shape.planes * (height * shape.row_pitch // shape.lanes | shape.banked) + 2
        kept = (rows.start - rows.top) * (shape.planes * shape.row_pitch // shape.lanes)
        each, word = self._copy_prices
        price = np.add.reduceat(each * (kept > 0) + word * kept, sweep.firsts)
        return Need(np.where(height > TALLEST, _NEVER, size * shape.lanes), price)

    @cached_property
    def _copy_prices(self) -> tuple[float, float]:
        """For a copy, and for each word of it."""
        config, words = self.network.config, 1024
        shape = next(iter(self.network.shapes.values()))
        row = replace(shape, map=Map("", 1, words, 1), depth=config.lanes, banked=False, rows=1)
        job = next(copy_jobs(config, row, row))
        return self._job_price(config.drain_cycles, job.program_words), job.cycles() / words

    def _layer_price(self, index: int, count: int) -> float:
        if (index, count) not in self._work:
            tiler = self.network.tilers[index]
            rows, taller = divmod(tiler.layer.output.height, count)
            shares = (rows, count - taller), (rows + 1, taller)
            self._work[index, count] = sum(
                bands * self._job_price(*tiler.cost(rows)) for rows, bands in shares if bands
            )
        return self._work[index, count]

    def _job_price(self, cycles: int, words: int) -> float:
        """A long program has to be sent in every frame."""
        return cycles + self.prices.sent * words * PROGRAM_WORD_BYTES
