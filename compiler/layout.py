"""Gives the maps of some runs their addresses, and each band its jobs and transfers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from .bands import Rows, Sweep, at_row, copy_jobs, trip_bounds
from .jobs import Job
from .maps import Map
from .network import Network
from .placement import Placement, Tenant, allocate
from .runs import Run
from .stage import Band, Linker, Room, Stage

_WHOLE = -1
"""A map's room is either a run's, by its index, or this."""


class Layout:
    """Maps lie from ``start`` on. Those in ``kept`` last from frame to frame, and so does the
    frame itself if the ``room`` holds it."""

    def __init__(
        self,
        network: Network,
        runs: Sequence[Run],
        room: Room,
        *,
        kept: frozenset[Map] = frozenset(),
        start: int = 0,
    ) -> None:
        self.network, self.runs = network, runs
        self._rows = [self._sweep(run) for run in runs]
        tenants: dict[tuple[int, Map], Tenant] = {}
        for index, run in enumerate(runs):
            for map, rows in self._rows[index].items():
                if map not in run.whole:
                    tenants[index, map] = self._band_tenant(run, map, rows)
                    continue
                shape, earlier = network.shapes[map], tenants.get((_WHOLE, map))
                born = 0 if map in kept else earlier.born if earlier else run.first
                dies = (
                    len(network.layers) - 1 if map in kept else max(network.dies[map], run.end - 1)
                )
                tenants[_WHOLE, map] = Tenant(shape, shape.size, born, dies)
        frame = _WHOLE, network.graph.input
        held = tenants.pop(frame).shape if room.held else None

        ceilings = np.array([room.for_maps(x.weights) for x in runs for _ in range(x.first, x.end)])
        addresses, ends = allocate(list(tenants.values()), ceilings, start)
        self.ends = [int(ends[run.first : run.end].max()) for run in runs]
        """Of the maps, during each run."""
        self._rooms = {
            key: replace(tenant.shape, address=address)
            for (key, tenant), address in zip(tenants.items(), addresses, strict=True)
        }
        if held:
            end = max(self.ends)
            self._rooms[frame] = replace(
                held, address=end + (held.address - end) % (2 * held.lanes)
            )

    def whole(self, map: Map) -> Placement:
        return self._rooms[_WHOLE, map]

    @cached_property
    def bands(self) -> list[list[Band]]:
        """Of each run."""
        return [list(self._bands(index)) for index in range(len(self.runs))]

    @property
    def jobs(self) -> list[Job]:
        return [job for bands in self.bands for band in bands for job in band.jobs]

    def link(self, room: Room, also: Sequence[Job] = ()) -> list[Stage]:
        """The stages of a frame. ``also`` is one more, which shares their pages if it can."""
        linker = Linker(room)
        for index, bands in enumerate(self.bands):
            maps = [replace(x, map=replace(x.map, height=x.rows)) for x in self._of(index).values()]
            linker.add(bands, maps, self.ends[index])
        linker.close()
        if also:
            linker.add([Band((), also, ())], (), max(self.ends))
            linker.close()
        return linker.stages

    def _of(self, index: int) -> dict[Map, Placement]:
        whole = self.runs[index].whole
        return {x: self._rooms[_WHOLE if x in whole else index, x] for x in self._rows[index]}

    def _sweep(self, run: Run) -> dict[Map, Rows]:
        sweep, layers = Sweep(self.network, run.end, [run.bands]), range(run.first, run.end)
        for _ in layers:
            sweep.grow()
        used = (self.network.layers[index] for index in layers)
        rows = {map: sweep.rows(map) for layer in used for map in (*layer.sources, layer.output)}
        first, _ = trip_bounds(run.bands, run.trips)
        crossing = (x for x in rows if self._is_sent(run, x) or self._is_read(run, x))
        return rows | {map: rows[map]._replace(top=rows[map].top[first]) for map in crossing}

    def _is_sent(self, run: Run, map: Map) -> bool:
        return map not in run.whole and self.network.made.get(map, -1) < run.first

    def _is_read(self, run: Run, map: Map) -> bool:
        made = self.network.made.get(map, -1) >= run.first
        return map not in run.whole and made and self.network.outlives(map, run.end)

    def _band_tenant(self, run: Run, map: Map, rows: Rows) -> Tenant:
        network = self.network
        shape = replace(network.shapes[map], rows=max(int((rows.end - rows.top).max()), 1))
        born, dies = network.made.get(map, -1), network.dies[map]
        if born < run.first or network.outlives(map, run.end) or (rows.top < rows.start).any():
            born, dies = run.first, run.end - 1
        return Tenant(shape, shape.size + shape.lanes, born, dies)

    def _bands(self, index: int) -> Iterator[Band]:
        network, run, rooms = self.network, self.runs[index], self._of(index)
        tilers = network.tilers[run.first : run.end]
        rows = {map: np.array(by_band).T.tolist() for map, by_band in self._rows[index].items()}
        made = [tiler.layer.output for tiler in tilers]
        count = len(rows[made[0]])
        banded = [map for map in rows if map not in run.whole]
        sent = [map for map in banded if self._is_sent(run, map)]
        read = [map for map in banded if self._is_read(run, map)]
        first, last = trip_bounds(run.bands, run.trips)

        def place(map: Map, band: int) -> Placement:
            return rooms[map] if map in run.whole else at_row(rooms[map], rows[map][band][0])

        def new(map: Map, band: int) -> range:
            return range(*rows[map][band][1:])

        def moves(map: Map, band: int) -> Iterator[Job]:
            """Those that make room for the band's new rows."""
            if map in banded and 0 < band < count and (kept := range(*rows[map][band][:2])):
                old, now = (place(map, x).band(kept) for x in (band - 1, band))
                if old.address != now.address:
                    layer = network.layers[max(network.first_read[map], run.first)]
                    yield from (
                        replace(x, layer=layer) for x in copy_jobs(network.config, old, now)
                    )

        def carried(maps: list[Map], band: int) -> list[Placement]:
            """The rows that are new in the band's whole trip."""
            spans = {x: range(new(x, first[band]).start, new(x, last[band]).stop) for x in maps}
            return [place(map, band).band(span) for map, span in spans.items() if span]

        for band in range(count):
            places = {map: place(map, band) for map in rows}
            writes = carried(sent, band) if band == first[band] else []
            reads = carried(read, band) if band == last[band] else []
            jobs: list[Job] = []
            for tiler, map in zip(tilers, made, strict=True):
                jobs += moves(map, band)
                jobs += tiler.jobs(places, new(map, band)) if new(map, band) else []
            jobs += (job for map in sent for job in moves(map, band + 1))
            if band == 0:
                given = (map for map in rows if map in run.whole and map not in network.made)
                writes += (places[map] for map in given if network.first_read[map] >= run.first)
            if band == count - 1:
                due = (map for map, layer in network.due.items() if layer == run.end)
                reads += (self.whole(map) for map in due if (_WHOLE, map) in self._rooms)
            yield Band(writes, jobs, reads)
