"""Which rows of each map a run of layers computes in each band, and which it must keep.

No row is computed twice. Those that the next band still needs are moved to the top of their room.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from cnnc.hw.config import EngineConfig
from cnnc.hw.isa import INSTRUCTION

from .jobs import ORIGIN, Job, Kernel
from .maps import Map
from .network import Network
from .placement import Placement
from .tiling import end_row, first_row

_LEAD_IN = 4
"""For each so many bands one more comes first, in which early layers get ahead of late ones."""


class Rows(NamedTuple):
    """By band: a map has rows ``top`` to ``end`` on chip, and those from ``start`` are new."""

    top: np.ndarray
    start: np.ndarray
    end: np.ndarray


def _ticks(count: int) -> np.ndarray:
    """By the end of each band, so many ``count``-ths of the outputs are done."""
    return np.arange(1 - (count - 1) // _LEAD_IN, count + 1)


def trip_bounds(count: int, trips: int) -> tuple[np.ndarray, np.ndarray]:
    """For each band, the first and the last that share its exchange with the host."""
    ticks = _ticks(count)
    trip = ticks if trips == count else np.maximum(ticks - 1, 0) * trips // count
    return np.searchsorted(trip, trip), np.searchsorted(trip, trip, "right") - 1


class Sweep:
    """A run that ends before layer ``end`` and grows backwards, for several ``counts`` of bands.

    Its arrays have the bands of one count after those of another, from ``firsts`` on.
    """

    def __init__(self, network: Network, end: int, counts: Sequence[int]) -> None:
        self.network, self.first, self.end = network, end, end
        ticks = list(map(_ticks, counts))
        lengths = list(map(len, ticks))
        self.firsts = np.cumsum([0, *lengths[:-1]])
        self._ticks, self._counts = np.concatenate(ticks), np.repeat(counts, lengths)
        self._wanted: dict[Map, tuple[np.ndarray, np.ndarray]] = {}
        """The first and the end of the rows that its readers want. They may lie above the map."""
        self._complete: set[Map] = set()

    def grow(self) -> Rows:
        """Takes in one more layer, and gives the rows of its output."""
        self.first -= 1
        layer = self.network.layers[self.first]
        map = layer.output
        if self.network.outlives(map, self.end):
            self._complete.add(map)
            share = -(-map.height * self._ticks // self._counts)
            self._want(map, np.full(len(share), map.height), share)
        rows, end = self.rows(map), self._wanted[map][1]
        for source in layer.sources:
            top = np.where(rows.start < map.height, first_row(layer, rows.start), source.height)
            self._want(source, top, end_row(layer, end))
        return rows

    def rows(self, map: Map) -> Rows:
        top, end = (np.maximum(rows, 0) for rows in self._wanted[map])
        start = np.empty_like(end)
        start[1:] = end[:-1]
        start[self.firsts] = 0
        if map not in self._complete:  # rows that no one reads are left out
            start = np.maximum(start, np.minimum(top, end))
        return Rows(np.minimum(top, start), start, end)

    def _want(self, map: Map, top: np.ndarray, end: np.ndarray) -> None:
        end = np.minimum(end, map.height)
        if known := self._wanted.get(map):
            top, end = np.minimum(top, known[0]), np.maximum(end, known[1])
        self._wanted[map] = top, end


def at_row(room: Placement, top: int) -> Placement:
    """The map when its room starts with row ``top``. A spare word keeps rows in their banks."""
    spare = room.lanes * (top * room.banked % 2)
    return replace(room, address=room.address + spare - top * room.row_pitch)


@cache
def copy_kernel(config: EngineConfig) -> Kernel:
    return Kernel.plain(config, (ORIGIN,), np.eye(config.lanes)[None, :, None])


def copy_jobs(config: EngineConfig, source: Placement, target: Placement) -> Iterator[Job]:
    """Planes are the jobs' rows. The two may overlap if the target is the lower."""
    lanes, pitch = config.lanes, source.plane_pitch
    words, widest = source.map.height * source.row_pitch // lanes, _limit("last_column")
    together = source.planes if pitch // lanes <= _limit("target_row") else 1
    for plane in range(0, source.planes, together):
        for word in range(0, words, widest):
            offset, columns = plane * pitch + word * lanes, min(widest, words - word)
            fields = {
                "target": (target.address + offset) // lanes,
                "target_column": 1,
                "target_row": pitch // lanes * (together > 1),
                "source": source.address + offset,
                "source_column": lanes,
                "source_row": pitch,
                "height": 1,
                "row_bytes": columns * lanes,
            }
            kernel = copy_kernel(config)
            yield Job(kernel=kernel, rows=together, columns=columns, fields=fields, taps=(ORIGIN,))


def _limit(field: str) -> int:
    return (1 << INSTRUCTION[field].width) - 1


TALLEST = _limit("height")
"""The most rows of a map that one band may use."""
