"""Cuts a layer into jobs: which words of its sources each group of lanes reads, and with what."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, product, repeat
from typing import Any

import numpy as np

from cnnc.hw.config import EngineConfig

from .graph import FixedLayer, Layer, Window
from .jobs import IDENTITY_TABLE, Job, Kernel, Tap
from .maps import Map, Pair
from .placement import Placement, ceil_div


@dataclass(frozen=True)
class _Group:
    """One plane of the output, and the source planes that it reads."""

    index: int
    planes: list[int]
    """They count through one source after another."""


@dataclass(frozen=True)
class _Series:
    """Groups whose sources move on evenly, by ``move`` planes, so that one job does them all."""

    groups: list[_Group]
    move: int
    kernel: Kernel
    stacked: bool = False
    """A global pool has one position in each group. Groups with equal weights become rows."""

    @cached_property
    def apart(self) -> list["_Series"]:
        kernels = (self.kernel.part(slice(i, i + 1)) for i in range(self.kernel.groups))
        pairs = zip(self.groups, cycle(kernels))
        return [_Series([group], 0, kernel) for group, kernel in pairs]


class _Phase:
    """A position is one word of the output: one pixel, or several side by side if it is narrow.

    In memory a row of the window is a run of bytes, so narrow sources fill the lanes with
    neighbouring taps, and narrow outputs fill them with neighbouring pixels.
    """

    def __init__(
        self, config: EngineConfig, whole: FixedLayer, shapes: Mapping[Map, Placement], phase: Pair
    ) -> None:
        self.config, self.whole, self.phase = config, whole, phase
        self.layer = layer = whole if whole.spread == (1, 1) else _phase(whole, *phase)
        self.sources = sources = [shapes[source] for source in whole.sources]
        self.source, self.target = source, target = sources[0], shapes[whole.output]
        window, lanes = layer.window, config.lanes
        self.fold = lanes // target.depth
        self.strides = [window.strides[i] * layer.pool.strides[i] for i in range(2)]

        # The source pixel of each output pixel's taps, from the left of the position's window.
        self.tap_pixels = np.add.outer(
            np.minimum(np.arange(self.fold), layer.output.width - 1) * self.strides[1],
            np.arange(window.kernel[1]) * window.dilations[1],
        )
        used = np.add.outer(self.tap_pixels * source.depth, np.arange(source.depth))
        # The pad repeats every three bytes, so if it varies a tap must start on a pixel.
        self.chunk = lanes - lanes % 3 if source.depth == 3 and np.ptp(layer.pad) else lanes
        self.chunks = np.unique(used // self.chunk)

        self.planes = [(i, plane) for i, x in enumerate(sources) for plane in range(x.planes)]
        # Where each input channel lies, by term: its plane times the depth, plus its byte.
        firsts = np.cumsum([0, *(placement.planes * source.depth for placement in sources)])
        places = [
            first + np.arange(p.map.channels) for first, p in zip(firsts, sources, strict=False)
        ]
        self.places = np.concatenate(places).reshape(len(layer.weights), -1)
        self.picks, self.sums, self.pad = (
            layer.picks,
            self._sums(),
            np.resize(layer.pad, 3).tolist(),
        )
        self.table = IDENTITY_TABLE if layer.table is None else layer.table.tobytes()

        runs: list[list[_Group]] = []
        for group in map(self._group, range(target.planes)):
            if runs and self._continues(runs[-1], group):
                runs[-1].append(group)
            else:
                runs.append([group])
        self.series = [self._series(groups) for groups in runs]

    def _channels(self, group: int) -> np.ndarray:
        """The output channel of each lane. Spare lanes repeat the last one."""
        byte = self._bytes(group)
        return np.minimum(byte // self.target.value_bytes, self.layer.output.channels - 1)

    def _bytes(self, group: int) -> np.ndarray:
        return group * self.target.depth + np.arange(self.config.lanes) % self.target.depth

    def _places(self, channels: np.ndarray) -> np.ndarray:
        """Term, lane, input: where the source channels lie that each lane's weights apply to."""
        count = self.layer.weights.shape[-1]
        first = channels // (self.layer.output.channels // self.layer.groups) * count
        return self.places[:, np.add.outer(first, np.arange(count))]

    def _group(self, index: int) -> _Group:
        channels = self._channels(index)
        places = self._places(channels)
        if self.picks:
            places = places[self.layer.weights[:, channels].any(axis=(2, 3))]
        return _Group(index, np.unique(places // self.source.depth).tolist() or [0])

    def _moves(self, before: _Group, after: _Group) -> set[int]:
        pairs = zip(before.planes, after.planes, strict=True)
        same = (self.planes[old][0] == self.planes[new][0] for old, new in pairs)
        return set(np.subtract(after.planes, before.planes).tolist()) if all(same) else {-1}

    def _continues(self, run: list[_Group], group: _Group) -> bool:
        if len(group.planes) != len(run[0].planes):
            return False
        moves = self._moves(run[-1], group) | self._moves(run[0], (*run, group)[1])
        return len(moves) == 1 and moves.pop() >= 0

    def _weights(self, group: _Group) -> np.ndarray:
        """Lane, tap, byte, with the taps in the order of ``_taps``."""
        lanes, depth = self.config.lanes, self.source.depth
        channels = self._channels(group.index)
        weights = self.layer.weights[:, channels]  # term, lane, kernel row and column, input
        plane, byte = np.divmod(self._places(channels)[:, :, None, :], depth)
        lane = np.arange(lanes)
        pixel = self.tap_pixels[lane // self.target.depth][:, :, None]
        chunk, place = np.divmod(pixel * depth + byte, self.chunk)

        # Planes that the group does not read go to a spare slot at the end.
        slots = np.full(len(self.planes), -1)
        slots[group.planes] = range(len(group.planes))
        shape = (lanes, len(group.planes) + 1, len(self.chunks), lanes, weights.shape[2])
        tiles = np.zeros(shape, np.int8)
        where = (lane[:, None, None], slots[plane], np.searchsorted(self.chunks, chunk), place)
        tiles[where] = weights.transpose(0, 1, 3, 4, 2)
        return tiles[:, :-1].transpose(0, 1, 4, 2, 3).reshape(lanes, -1, lanes)

    def _taps(self, group: _Group, sources: list[Placement], above: int = 0) -> tuple[Tap, ...]:
        """The test for padding counts rows from ``above`` the first position's own."""
        window, first = self.layer.window, sources[0]
        starts = (
            sources[index].address - first.address + plane * sources[index].plane_pitch
            for index, plane in (self.planes[plane] for plane in group.planes)
        )
        rows = (row * window.dilations[0] - window.pads[0] for row in range(window.kernel[0]))
        places = (self.chunks * self.chunk - window.pads[1] * first.depth).tolist()
        return tuple(
            Tap(start + row * first.row_pitch + byte, row + above, byte)
            for start, row, byte in product(starts, rows, places)
        )

    def _sums(self) -> tuple[Tap, ...]:
        pool, strides, source = self.layer.pool, self.layer.window.strides, self.source
        rows, columns = (
            [(tap * pool.dilations[i] - pool.pads[i]) * strides[i] for tap in range(pool.kernel[i])]
            for i in range(2)
        )
        places = product(rows, (column * source.depth for column in columns))
        return tuple(Tap(row * source.row_pitch + byte, row, byte) for row, byte in places)

    def _series(self, groups: list[_Group]) -> _Series:
        layer, target, first = self.layer, self.target, groups[0]
        channels = np.array([self._channels(group.index) for group in groups])
        constants = {name: getattr(layer, name)[channels] for name in ("bias", "mantissa", "shift")}
        weights = np.array([self._weights(group) for group in groups])
        byte = np.array([self._bytes(group.index) for group in groups])
        spare = byte >= target.value_bytes * layer.output.channels
        # Spare lanes give zeros, which cost almost nothing on the link, and keep weights diagonal.
        constants["mantissa"][spare] = weights[spare] = 0
        taps = self._taps(first, self.sources)
        kernel = Kernel(config=self.config, taps=taps, weights=weights, channels=constants)
        move = self._moves(*groups[:2]).pop() if len(groups) > 1 else 0
        if (
            self.whole.output.height == 1
            and layer is self.whole
            and all((values == values[0]).all() for values in (weights, *constants.values()))
        ):
            return _Series(groups, move, kernel.part(slice(1)), stacked=len(groups) > 1)
        return _Series(groups, move, kernel)

    def _even(self, sources: list[Placement]) -> Iterator[tuple[_Series, int]]:
        """Each series with its move in bytes. Bands of unlike heights have no common one."""
        for series in self.series:
            read = (sources[self.planes[plane][0]] for plane in series.groups[0].planes)
            move, *others = {series.move * source.plane_pitch for source in read}
            yield from zip(series.apart, repeat(0)) if others else [(series, move)]

    def jobs(self, placements: Mapping[Map, Placement], wanted: range) -> Iterator[Job]:
        """For those of the ``wanted`` rows that are this phase's."""
        whole, layer, lanes = self.whole, self.layer, self.config.lanes
        sources, target = [placements[map] for map in whole.sources], placements[whole.output]
        top, end = (
            ceil_div(x - self.phase[0], whole.spread[0]) for x in (wanted.start, wanted.stop)
        )
        rows, columns = end - top, ceil_div(layer.output.width, self.fold)
        # Rows are counted from the first that the band reads, so that inner bands are all alike.
        start = top * self.strides[0]
        above = min(start, max(-first_row(layer, 0), 0))
        height = min(end_row(layer, end), whole.sources[0].height) - start + above
        # A stride that is never taken may be too large for its field.
        row_stride = self.strides[0] * (rows > 1)
        corner = target.address + (top * whole.spread[0] + self.phase[0]) * target.row_pitch
        for series, move in self._even(sources) if rows > 0 else ():
            first, source = series.groups[0], sources[0]
            fields = {
                "target": (corner + first.index * target.plane_pitch) // lanes + self.phase[1],
                "target_column": whole.spread[1] if columns > 1 else 1,
                "target_row": target.row_pitch // lanes * whole.spread[0] * (rows > 1),
                "target_group": target.plane_pitch // lanes,
                "source": source.address + start * source.row_pitch,
                "source_column": self.fold * self.strides[1] * source.depth * (columns > 1),
                "source_row": row_stride * source.row_pitch,
                "source_group": move,
                "row_stride": row_stride,
                "height": max(height, 0),
                "row_bytes": source.row_bytes,
                "pad": self.pad,
                "wide": int(layer.wide),
            }
            if series.stacked:
                fields |= {f"{x}_row": fields[f"{x}_group"] for x in ("source", "target")}
            yield Job(
                kernel=series.kernel,
                rows=len(series.groups) if series.stacked else rows,
                columns=columns,
                fields=fields,
                taps=self._taps(first, sources, above),
                sums=self.sums,
                table=self.table,
                layer=whole,
            )


def first_row(layer: Layer, row: Any, axis: int = 0) -> Any:
    """The first source row that an output row reads, were there no edge. It takes arrays too."""
    window, pool = layer.window, layer.pool
    first_sum = row * pool.strides[axis] - pool.pads[axis]
    return ceil_div(first_sum * window.strides[axis] - window.pads[axis], layer.spread[axis])


def end_row(layer: Layer, rows: Any, axis: int = 0) -> Any:
    """One past the last source row that so many output rows read."""
    return ceil_div(layer.window.reach(axis, layer.pool.reach(axis, rows)), layer.spread[axis])


class Tiler:
    """Gives a layer's jobs for any rows and addresses. A spread layer is a plain one for each
    phase, and their results interleave."""

    def __init__(
        self, config: EngineConfig, layer: FixedLayer, shapes: Mapping[Map, Placement]
    ) -> None:
        self.layer, self._shapes = layer, shapes
        phases = product(*map(range, map(min, layer.spread, layer.output.size)))
        self._phases = [_Phase(config, layer, shapes, (row, column)) for row, column in phases]
        self.whole = self.jobs(shapes, range(layer.output.height))
        self._costs = {0: (0, 0)}

    def jobs(self, placements: Mapping[Map, Placement], rows: range) -> list[Job]:
        *jobs, last = (job for phase in self._phases for job in phase.jobs(placements, rows))
        return [*jobs, replace(last, completes=placements[self.layer.output].band(rows))]

    def cost(self, rows: int) -> tuple[int, int]:
        """The cycles and program words for a band of so many rows, from unlike bands."""
        if rows not in self._costs:
            unlike = {
                map: replace(self._shapes[map], rows=rows + index)
                for index, map in enumerate((self.layer.output, *self.layer.sources))
            }
            jobs = self.jobs(unlike, range(rows))
            self._costs[rows] = sum(x.cycles() for x in jobs), sum(x.program_words for x in jobs)
        return self._costs[rows]


def _phase(layer: FixedLayer, *phase: int) -> FixedLayer:
    """The layer for every ``spread``-th output from ``phase`` on, with only the taps on pixels."""
    window, kept = layer.window, layer.weights
    pads, dilations, size = [], [], []
    for axis, (start, spread) in enumerate(zip(phase, layer.spread, strict=True)):
        first = start * window.strides[axis] - window.pads[axis]
        taps = first + np.arange(window.kernel[axis]) * window.dilations[axis]
        real = np.flatnonzero(taps % spread == 0)
        kept = kept.take(real, 2 + axis) if len(real) else 0 * kept.take([0], 2 + axis)
        pixels = (taps[real] // spread).tolist() or [0]
        pads.append(-pixels[0])
        dilations.append(pixels[1] - pixels[0] if len(pixels) > 1 else 1)
        size.append(ceil_div(layer.output.size[axis] - start, spread))
    # The other taps always see padding, which adds a constant.
    dropped = layer.weights.sum(axis=(0, 2, 3), dtype=int) - kept.sum(axis=(0, 2, 3), dtype=int)
    pad = layer.pad.reshape(layer.groups, -1).repeat(len(dropped) // layer.groups, axis=0)
    return replace(
        layer,
        output=replace(layer.output, height=size[0], width=size[1]),
        weights=kept,
        bias=layer.bias + (dropped * pad).sum(axis=1),
        window=Window(
            kept.shape[2:4], window.strides, (dilations[0], dilations[1]), (pads[0], pads[1])
        ),
        spread=(1, 1),
    )
