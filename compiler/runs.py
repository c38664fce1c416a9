"""Cuts a network into runs of layers, and chooses their bands and the maps that stay on chip."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from .maps import Map
from .network import Network
from .spans import LONGEST_RUN, Estimator, Prices, Span
from .stage import Room

_BEAM = 5
"""So many sets of maps on chip are followed from each place between layers."""

_FEW_TRIPS = (2, 3, 5, 10)

Maps = frozenset[Map]


class Run(NamedTuple):
    """Layers ``first`` to ``end``, in so many ``bands``, with at least ``weights`` bytes loaded.

    Of the maps that it shares with other runs or the host, those in ``whole`` are on chip as a
    whole. The others cross the link in so many ``trips``, each of one band or more.
    """

    first: int
    end: int
    bands: int
    trips: int
    whole: Maps
    weights: int


class _Way(NamedTuple):
    """A choice of whole maps for a span, after which those in ``left`` are on chip."""

    whole: Maps
    left: Maps
    spills: bool
    packed: bool
    """Whether it has more than the bands of one layer, which always fit as estimated."""
    options: list[tuple[float, int, int, int]]
    """The price, bytes, bands and trips, from the cheapest on."""


class _Path(NamedTuple):
    price: float
    run: Run | None = None
    before: "_Path | None" = None


class Planner:
    """Finds the quickest runs by dynamic programming, on estimates of their time and memory."""

    def __init__(self, network: Network, prices: Prices) -> None:
        self.network, self.prices = network, prices
        estimator = Estimator(network, prices)
        self._sizes = {map: x.size + x.lanes for map, x in network.shapes.items()}
        self._spans = [
            ([next(x)], x) for x in map(estimator.spans, range(1, len(network.layers) + 1))
        ]
        self._known: dict[tuple[Span, Maps, Maps], list[_Way]] = {}
        self._used = (np.cumsum(estimator.weights) + estimator.copy_weights).tolist()
        self._least = [max(job.kernel.group_bytes for job in x.whole) for x in network.tilers]

    def plan(self, room: Room, squeezed: np.ndarray, *, spills: bool) -> list[Run] | None:
        """Runs leave ``squeezed`` bytes unused, by layer, as maps never pack perfectly.

        Only with ``spills`` may maps go to the host and come back.
        """
        network = self.network
        held = frozenset([network.graph.input] if room.held else [])
        alive = squeezed.copy()
        for map in network.dies.keys() - held:
            born = network.made.get(map, network.first_read.get(map))
            alive[born : network.dies[map] + 1] += self._sizes[map]
        least = [min(x, room.resident) for x in self._used] if room.resident else self._least
        crowded = np.cumsum([0, *(alive > [room.for_maps(x) for x in least])])

        paths: list[dict[Maps, _Path]] = [{held: _Path(0)}]
        for end, (spans, longer) in enumerate(self._spans, 1):
            best: dict[Maps, _Path] = {}
            # Layers that have room for their whole maps gain nothing by sharing bands.
            if fuse := crowded[end] > crowded[max(end - LONGEST_RUN // 2, 0)]:
                spans += longer
            for span in spans if fuse else spans[:1]:
                if span.first < end - 1 and crowded[end] == crowded[span.first]:
                    continue
                squeeze = int(squeezed[span.first : end].max())
                for kept, path in paths[span.first].items():
                    for way in (x for x in self._ways(span, kept, held) if spills or not x.spills):
                        for price, run in self._runs(span, way, room, least[end - 1], squeeze):
                            if way.left not in best or path.price + price < best[way.left].price:
                                best[way.left] = _Path(path.price + price, run, path)
            paths.append(self._thinned(best))
        runs, last = [], paths[-1].get(frozenset())
        while last and last.run:
            runs.append(last.run)
            last = last.before
        return runs[::-1] if last else None

    def _runs(
        self, span: Span, way: _Way, room: Room, least: int, squeeze: int
    ) -> Iterator[tuple[float, Run]]:
        """The cheapest that fits with all of its weights, and those that fit with ``least``."""
        weights = least if room.resident else span.weights
        ceiling = room.for_maps(weights) - squeeze * way.packed
        for price, need, count, trips in way.options:
            if need <= ceiling:
                yield price, Run(span.first, span.end, count, trips, way.whole, weights)
                break
        if span.first == span.end - 1 and not room.resident:
            # A layer's weights may come a few groups at a time, for each band again.
            ceiling = room.for_maps(least) - squeeze * way.packed
            for price, need, count, trips in way.options:
                if need <= ceiling:
                    price += self.prices.sent * span.weights * (count - 1) - 1
                    yield price, Run(span.first, span.end, count, trips, way.whole, least)

    def _ways(self, span: Span, kept: Maps, held: Maps) -> list[_Way]:
        if (span, kept, held) not in self._known:
            self._known[span, kept, held] = list(self._choices(span, kept, held))
        return self._known[span, kept, held]

    def _choices(self, span: Span, kept: Maps, held: Maps) -> Iterator[_Way]:
        """With ``kept`` on chip. Maps that later layers read stay first, and then small ones."""
        network, prices, sizes = self.network, self.prices, self._sizes
        alone = span.first == span.end - 1
        made = [map for map in span.edges if network.made.get(map, -1) >= span.first]
        wanted = {map for map in made if network.last_read.get(map, 0) >= span.end}
        made.sort(key=lambda map: (map not in wanted, sizes[map]))
        sent = [map for map in span.edges if map not in kept and map not in made]
        fresh = [x for x in sent if x not in network.made and network.first_read[x] >= span.first]
        resent = sum(network.shapes[map].link_bytes for map in sent if map not in fresh)
        for inputs, count in product([fresh, []] if fresh else [fresh], range(len(made) + 1)):
            whole = kept.union(inputs, made[:count])
            taken = sum(sizes[map] for map in whole - held)
            streamed = [map for map in span.edges if map not in whole]
            if taken > network.config.memory_bytes or (streamed and held):
                continue
            spilled = wanted.intersection(streamed)
            read = sum(network.shapes[map].link_bytes for map in spilled if map not in network.due)
            options = self._options(
                span, streamed, prices.sent * resent + prices.read * read, taken
            )
            yield _Way(
                whole.intersection(span.edges),
                frozenset(map for map in whole if network.dies[map] >= span.end),
                bool(spilled),
                taken > 0 or not alone,
                options,
            )

    def _options(
        self, span: Span, streamed: list[Map], price: float, taken: int
    ) -> list[tuple[float, int, int, int]]:
        """Several bands may share a trip, if the ``streamed`` maps have room for their rows."""
        alone, counts = span.first == span.end - 1, np.array(span.counts)
        shared = [np.minimum(counts, x) for x in _FEW_TRIPS if streamed and not alone]
        trips = np.array([counts, *shared])
        need, prices = span.inner.bytes + taken, span.inner.price + price
        for map in streamed:
            need = need + span.edges[map].bytes + self._sizes[map] * (1 / trips - 1 / counts)
            prices = prices + span.edges[map].price * trips / counts
        # A lone layer on whole maps pays too, so that it has bands only if it is too tall.
        waits = (trips - (not streamed)) * (bool(streamed) or alone)
        prices = prices + self.prices.round_trip * waits
        columns = np.broadcast_arrays(prices, need.astype(int), counts, trips)
        return sorted(set(zip(*(x.ravel().tolist() for x in columns), strict=True)))

    def _thinned(self, paths: dict[Maps, _Path]) -> dict[Maps, _Path]:
        """The cheapest paths, and the one that leaves the most room."""
        if len(paths) <= _BEAM:
            return paths
        chosen = sorted(paths, key=lambda kept: paths[kept].price)[: _BEAM - 1]
        chosen.append(min(paths, key=lambda kept: sum(self._sizes[map] for map in kept)))
        return {kept: paths[kept] for kept in chosen}
