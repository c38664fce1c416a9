"""Cuts a layer into jobs: which words of its sources each group of lanes reads, and with what."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from cnnc.hw.config import EngineConfig

from .graph import FixedLayer, Window
from .jobs import Job, Tap
from .maps import Map
from .placement import Placement, ceil_div


@dataclass(frozen=True)
class _Group:
    """One plane of the output, and the source planes that it reads."""

    index: int
    planes: list[int]
    """They count through one source after another."""


class Tiler:
    """A position is one word of the output: one pixel, or several side by side if it is narrow.

    In memory a row of the window is a run of bytes, so narrow sources fill the lanes with
    neighbouring taps, and narrow outputs fill them with neighbouring pixels.
    """

    def __init__(
        self, config: EngineConfig, layer: FixedLayer, sources: list[Placement], target: Placement
    ) -> None:
        self.config, self.layer, self.sources, self.target = config, layer, sources, target
        self.source = source = sources[0]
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

        self.plane_offsets = [
            placement.address - source.address + plane * source.plane_pitch
            for placement in sources
            for plane in range(placement.planes)
        ]
        # Where each input channel lies, by term: its plane times the depth, plus its byte.
        firsts = np.cumsum([0, *(placement.planes * source.depth for placement in sources)])
        places = [
            first + np.arange(p.map.channels) for first, p in zip(firsts, sources, strict=False)
        ]
        self.places = np.concatenate(places).reshape(len(layer.weights), -1)
        self.picks = layer.picks

    def jobs(self, table: int) -> list[Job]:
        """One job for each series of groups whose sources move on evenly."""
        runs: list[list[_Group]] = []
        for group in map(self._group, range(self.target.planes)):
            if runs and self._continues(runs[-1], group):
                runs[-1].append(group)
            else:
                runs.append([group])
        return [self._job(run, table) for run in runs]

    def _channels(self, group: int) -> np.ndarray:
        """The output channel of each lane. Spare lanes repeat the last one."""
        byte = group * self.config.lanes + np.arange(self.config.lanes) % self.target.depth
        return np.minimum(byte // self.target.value_bytes, self.layer.output.channels - 1)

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
        return {self.plane_offsets[new] - self.plane_offsets[old] for old, new in pairs}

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
        slots = np.full(len(self.plane_offsets), -1)
        slots[group.planes] = range(len(group.planes))
        shape = (lanes, len(group.planes) + 1, len(self.chunks), lanes, weights.shape[2])
        tiles = np.zeros(shape, np.int8)
        where = (lane[:, None, None], slots[plane], np.searchsorted(self.chunks, chunk), place)
        tiles[where] = weights.transpose(0, 1, 3, 4, 2)
        return tiles[:, :-1].transpose(0, 1, 4, 2, 3).reshape(lanes, -1, lanes)

    def _tap(self, row: int, byte: int, offset: int = 0) -> Tap:
        return Tap(offset + row * self.source.row_pitch + byte, row, byte)

    def _taps(self, planes: list[int]) -> list[Tap]:
        window = self.layer.window
        return [
            self._tap(
                row * window.dilations[0] - window.pads[0],
                chunk * self.chunk - window.pads[1] * self.source.depth,
                self.plane_offsets[plane],
            )
            for plane, row, chunk in product(planes, range(window.kernel[0]), self.chunks.tolist())
        ]

    def _sums(self) -> tuple[Tap, ...]:
        pool, strides = self.layer.pool, self.layer.window.strides
        rows, columns = (
            [(tap * pool.dilations[i] - pool.pads[i]) * strides[i] for tap in range(pool.kernel[i])]
            for i in range(2)
        )
        return tuple(self._tap(y, x * self.source.depth) for y, x in product(rows, columns))

    def _job(self, run: list[_Group], table: int) -> Job:
        layer, source, target, lanes = self.layer, self.source, self.target, self.config.lanes
        first = run[0]
        rows, columns = layer.output.height, ceil_div(layer.output.width, self.fold)
        # A stride that is never taken may be too large for its field.
        row_stride = self.strides[0] * (rows > 1)
        channels = np.array([self._channels(group.index) for group in run])
        constants = {name: getattr(layer, name)[channels] for name in ("bias", "mantissa", "shift")}
        if layer.macs:  # spare lanes give zeros, which cost almost nothing on the link
            byte = np.add.outer(
                [group.index * lanes for group in run], np.arange(lanes) % target.depth
            )
            constants["mantissa"] *= byte < target.value_bytes * layer.output.channels
        return Job(
            config=self.config,
            rows=rows,
            columns=columns,
            taps=self._taps(first.planes),
            sums=self._sums(),
            weights=np.array([self._weights(group) for group in run]),
            channels=constants,
            fields={
                "target": (target.address + first.index * target.plane_pitch) // lanes,
                "target_column": 1,
                "target_row": target.row_pitch // lanes,
                "target_group": target.plane_pitch // lanes,
                "source": source.address,
                "source_column": self.fold * self.strides[1] * source.depth * (columns > 1),
                "source_row": row_stride * source.row_pitch,
                "source_group": self._moves(*run[:2]).pop() if len(run) > 1 else 0,
                "row_stride": row_stride,
                "height": source.map.height,
                "row_bytes": source.row_bytes,
                "pad": np.resize(layer.pad, 3).tolist(),
                "wide": int(layer.wide),
                "table": table,
            },
        )


def layer_jobs(
    config: EngineConfig, layer: FixedLayer, placements: dict[Map, Placement], table: int
) -> list[Job]:
    """A spread layer is a plain one for each phase, and their results interleave."""
    sources, target = [placements[source] for source in layer.sources], placements[layer.output]
    if layer.spread == (1, 1):
        return [_groups_as_rows(job) for job in Tiler(config, layer, sources, target).jobs(table)]
    jobs = []
    for row, column in product(*map(range, np.minimum(layer.spread, layer.output.size))):
        for job in Tiler(config, _phase(layer, row, column), sources, target).jobs(table):
            fields = job.fields
            strides = {
                "target": fields["target"] + row * fields["target_row"] + column,
                "target_row": fields["target_row"] * layer.spread[0] * (job.rows > 1),
                "target_column": layer.spread[1] if job.columns > 1 else 1,
            }
            jobs.append(replace(job, fields=fields | strides))
    return jobs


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


def _groups_as_rows(job: Job) -> Job:
    """A global pool has one position in each group. Groups with equal weights can share batches."""
    arrays = (job.weights, *job.channels.values())
    if job.rows > 1 or not all((values == values[0]).all() for values in arrays):
        return job
    strides = {"source_row": job.fields["source_group"], "target_row": job.fields["target_group"]}
    return replace(
        job,
        rows=job.groups,
        fields=job.fields | strides,
        weights=job.weights[:1],
        channels={name: values[:1] for name, values in job.channels.items()},
    )
