"""Masks of the positions that a change reaches, and the jobs by which the engine derives them.

A mask is a map with one channel. Spreading a change is then a convolution with weights of one.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import gcd
from typing import NamedTuple

import numpy as np

from cnnc.hw.config import EngineConfig

from .jobs import DoesNotFit, Job, Kernel, Tap
from .maps import Map, Pair
from .placement import Placement, Region, ceil_div


class Axis(NamedTuple):
    """Index ``i`` depends on ``(i * stride + low) // unit`` to ``(i * stride + high) // unit``."""

    stride: int = 1
    low: int = 0
    high: int = 0
    unit: int = 1

    def relation(self, count: int, sources: range) -> np.ndarray:
        first, last = (
            (np.arange(count)[:, None] * self.stride + end) // self.unit
            for end in (self.low, self.high)
        )
        return (first <= np.array(sources)) & (np.array(sources) <= last)

    def sources(self, count: int) -> range:
        return range(
            self.low // self.unit, ((count - 1) * self.stride + self.high) // self.unit + 1
        )

    @property
    def period(self) -> int:
        """After so many indices the pattern repeats."""
        return self.unit // gcd(self.stride, self.unit)

    def simplified(self) -> "Axis":
        common = gcd(self.stride, self.unit)
        return Axis(*(value // common for value in self))

    def backwards(self) -> "Axis":
        """From the indices that are wanted to those of the source that they need."""
        low, high = self.stride - 1 - self.high, self.unit - 1 - self.low
        return Axis(self.unit, low, high, self.stride)


@dataclass(frozen=True, eq=False)
class Mask:
    """Set wherever any of ``sources``, which have one size, is set within reach."""

    size: Pair
    sources: tuple["Mask", ...] = ()
    axes: tuple[Axis, Axis] = (Axis(), Axis())

    @cached_property
    def _matrices(self) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = (
            axis.relation(count, range(limit)).astype(np.float32)
            for axis, count, limit in zip(self.axes, self.size, self.sources[0].size, strict=True)
        )
        return rows, columns.T.copy()

    def evaluate(self, known: dict["Mask", np.ndarray]) -> np.ndarray:
        """What the engine will compute, from the masks before this one."""
        rows, columns = self._matrices
        first, *others = (known[source] for source in self.sources)
        return rows @ sum(others, first).astype(np.float32) @ columns > 0

    def shape(self, lanes: int) -> Placement:
        # Rows are written a period at a time, so the last may be spare.
        period = self.axes[0].period
        map = Map("mask", ceil_div(self.size[0], period) * period, self.size[1], 1)
        return Placement(map=map, region=Region(map), lanes=lanes, depth=1, rows=map.height)

    def job(self, config: EngineConfig, placements: dict["Mask", Placement], *, marks: bool) -> Job:
        """A group for each row of the period. With no sources, it clears the mask."""
        lanes, (down, across) = config.lanes, self.axes
        if lanes % across.period:
            raise DoesNotFit(f"a mask repeats every {across.period} columns")
        sources = [placements[source] for source in self.sources or (self,)]
        first, target = sources[0], placements[self]
        rows, columns = down.sources(down.period), across.sources(lanes)
        chunks = range(columns.start, columns.stop, lanes)
        columns = range(columns.start, columns.start + len(chunks) * lanes)
        weights = np.einsum(
            "s,gr,lc->glsrc",
            np.full(len(sources), bool(self.sources)),
            down.relation(down.period, rows),
            across.relation(lanes, columns),
        )
        row_stride = down.stride * down.period // down.unit
        height, width = (self.sources or (self,))[0].size
        taps = tuple(
            Tap(source.address - first.address + row * first.row_pitch + byte, row, byte)
            for source, row, byte in product(sources, rows, chunks)
        )
        return Job(
            kernel=Kernel.plain(config, taps, weights.reshape(down.period, lanes, -1, lanes)),
            rows=target.map.height // down.period,
            columns=ceil_div(self.size[1], lanes),
            taps=taps,
            fields={
                "target": target.address // lanes,
                "target_column": 1,
                "target_row": down.period * target.row_pitch // lanes,
                "target_group": target.row_pitch // lanes,
                "source": first.address,
                "source_group": 0,
                "source_column": lanes * across.stride // across.unit,
                "source_row": row_stride * first.row_pitch,
                "row_stride": row_stride,
                "height": height,
                "row_bytes": width,
                "marks": int(marks),
            },
        )
