"""Cuts a layer into jobs: which words of its sources each group of lanes reads, and with what."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from cnnc.hw.config import EngineConfig

from .graph import FixedLayer
from .jobs import Job, Tap
from .placement import Placement, ceil_div


@dataclass(frozen=True)
class _Group:
    """One plane of the output, and the source planes that it reads."""

    index: int
    planes: range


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
            np.arange(self.fold) * self.strides[1],
            np.arange(window.kernel[1]) * window.dilations[1],
        )
        used = np.add.outer(self.tap_pixels * source.depth, np.arange(source.depth))
        # The pad repeats every three bytes, so if it varies a tap must start on a pixel.
        self.chunk = lanes - lanes % 3 if np.ptp(layer.pad) else lanes
        self.chunks = np.unique(used // self.chunk)

    def jobs(self, table: int) -> list[Job]:
        """One job for each series of groups whose sources move on evenly."""
        runs: list[list[_Group]] = []
        for group in map(self._group, range(self.target.planes)):
            if runs and _continues(runs[-1], group):
                runs[-1].append(group)
            else:
                runs.append([group])
        return [_groups_as_rows(self._job(run, table)) for run in runs]

    def _channels(self, group: int) -> np.ndarray:
        """The output channel of each lane. Spare lanes repeat the last one."""
        byte = group * self.config.lanes + np.arange(self.config.lanes) % self.target.depth
        return np.minimum(byte // self.target.value_bytes, self.layer.output.channels - 1)

    def _inputs(self, channels: np.ndarray) -> np.ndarray:
        """For each output channel, the source channels that its weights apply to."""
        count = self.layer.weights.shape[-1]
        first = channels // (self.layer.output.channels // self.layer.groups) * count
        return np.add.outer(first, np.arange(count))

    def _group(self, index: int) -> _Group:
        planes = self._inputs(self._channels(index)) // self.source.depth
        return _Group(index, range(planes.min(), planes.max() + 1))

    def _weights(self, group: _Group) -> np.ndarray:
        """Lane, tap, byte, with the taps in the order of ``_taps``."""
        lanes, depth = self.config.lanes, self.source.depth
        channels = self._channels(group.index)
        weights = self.layer.weights[:, channels]  # source, lane, kernel row and column, input
        plane, byte = np.divmod(self._inputs(channels)[:, None, :], depth)
        lane = np.arange(lanes)
        pixel = self.tap_pixels[lane // self.target.depth][:, :, None]
        chunk, place = np.divmod(pixel * depth + byte, self.chunk)

        shape = (len(group.planes), len(self.chunks), lanes, len(weights), weights.shape[2])
        tiles = np.zeros((lanes, *shape), np.int8)
        where = (plane - group.planes.start, np.searchsorted(self.chunks, chunk), place)
        tiles[lane[:, None, None], *where] = weights.transpose(1, 3, 4, 0, 2)
        return tiles.transpose(0, 4, 1, 5, 2, 3).reshape(lanes, -1, lanes)

    def _tap(self, row: int, byte: int, offset: int = 0) -> Tap:
        return Tap(offset + row * self.source.row_pitch + byte, row, byte)

    def _taps(self, planes: int) -> list[Tap]:
        window, first = self.layer.window, self.source
        return [
            self._tap(
                row * window.dilations[0] - window.pads[0],
                chunk * self.chunk - window.pads[1] * first.depth,
                source.address - first.address + plane * first.plane_pitch,
            )
            for source, plane, row, chunk in product(
                self.sources, range(planes), range(window.kernel[0]), self.chunks.tolist()
            )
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
        if layer.wide:  # spare lanes give zeros, which cost almost nothing on the link
            byte = np.add.outer(
                [group.index * lanes for group in run], np.arange(lanes) % target.depth
            )
            constants["mantissa"] *= byte < 2 * layer.output.channels
        return Job(
            config=self.config,
            rows=rows,
            columns=columns,
            taps=self._taps(len(first.planes)),
            sums=self._sums(),
            weights=np.array([self._weights(group) for group in run]),
            channels=constants,
            fields={
                "target": (target.address + first.index * target.plane_pitch) // lanes,
                "target_row": target.row_pitch // lanes,
                "target_group": target.plane_pitch // lanes,
                "source": source.address + first.planes.start * source.plane_pitch,
                "source_column": self.fold * self.strides[1] * source.depth * (columns > 1),
                "source_row": row_stride * source.row_pitch,
                "source_group": _plane_step(run) * source.plane_pitch,
                "row_stride": row_stride,
                "height": source.map.height,
                "row_bytes": source.row_bytes,
                "pad": np.resize(layer.pad, 3).tolist(),
                "wide": int(layer.wide),
                "table": table,
            },
        )


def _plane_step(run: list[_Group]) -> int:
    return run[1].planes.start - run[0].planes.start if len(run) > 1 else 0


def _continues(run: list[_Group], group: _Group) -> bool:
    even = len(run) == 1 or _plane_step([run[-1], group]) == _plane_step(run)
    return even and len(group.planes) == len(run[0].planes)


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
