"""The requests that move bytes, maps and parts of maps, each small enough for a packet."""

from collections.abc import Iterator

import numpy as np

from cnnc.compiler.placement import Placement
from cnnc.hw.protocol import BLOCK, Op

from .packets import BLOCK_STRUCT, MAX_BODY_BYTES, Request

_ROOM = MAX_BODY_BYTES - BLOCK_STRUCT.size
_LONGEST_SKIP = (1 << BLOCK["skip"].width) - 1

Runs = list[tuple[int, int, int]]
"""The row, first byte and length of each run."""


def write_bytes(op: Op, address: int, data: bytes) -> Iterator[Request]:
    for start in range(0, len(data), _ROOM):
        part = data[start : start + _ROOM]
        yield Request(op, address + start, 1, body=BLOCK_STRUCT.pack(0, len(part)) + part)


def runs_of(cells: np.ndarray, cell_bytes: int, *, gap: int = 0) -> Runs:
    """The runs of set cells in each row. Those no more than ``gap`` cells apart are joined."""
    padded = np.zeros((len(cells), cells.shape[1] + gap + 2), bool)
    padded[:, 1 : cells.shape[1] + 1] = cells
    edges = np.flatnonzero(np.diff(padded.ravel()))
    starts, ends = edges[::2], edges[1::2]
    apart = np.flatnonzero(starts[1:] - ends[:-1] > gap)
    starts, ends = np.append(starts[:1], starts[apart + 1]), np.append(ends[apart], ends[-1:])
    rows, columns = np.divmod(starts, padded.shape[1])
    parts = (rows, columns * cell_bytes, (ends - starts) * cell_bytes)
    return list(zip(*(part.tolist() for part in parts), strict=True))


class Transfer:
    """Some or all of a map. ``runs`` are each ``band`` rows high, and the same in every plane."""

    def __init__(self, placement: Placement, runs: Runs | None = None, *, band: int = 1) -> None:
        self.placement = placement
        height, row_bytes = placement.map.height, placement.row_bytes
        if runs is None:
            band = min(max(_ROOM // row_bytes, 1), height)
            runs = [(row, 0, row_bytes) for row in range(-(-height // band))]
        widest = _ROOM // band
        self._blocks = [
            (plane, row * band, min(band, height - row * band), first, min(widest, end - first))
            for plane in range(placement.planes)
            for row, start, length in runs
            for end in [min(start + length, row_bytes)]
            for first in range(start, end, widest)
        ]

    def write(self, planes: np.ndarray) -> list[Request]:
        return self._requests(planes)

    def read(self) -> list[Request]:
        return self._requests(None)

    def unpack(self, replies: bytes, planes: np.ndarray) -> None:
        """Puts the joined replies to ``read`` in their places."""
        data, at = np.frombuffer(replies, np.uint8), 0
        for plane, top, rows, first, width in self._blocks:
            part = data[at : (at := at + rows * width)]
            planes[plane, top : top + rows, first : first + width] = part.reshape(rows, width)

    def _requests(self, planes: np.ndarray | None) -> list[Request]:
        placement, requests = self.placement, []
        base, row_pitch, plane_pitch = placement.address, placement.row_pitch, placement.plane_pitch
        body = bytearray()
        start = corner = count = data_bytes = 0

        def flush() -> None:
            op, expected = (Op.READ, data_bytes) if planes is None else (Op.WRITE, 0)
            if body:
                requests.append(Request(op, start, count, row_pitch, bytes(body), expected))

        for plane, top, rows, first, width in self._blocks:
            address = base + plane * plane_pitch + top * row_pitch + first
            size = rows * width
            used = len(body) + (size if planes is not None else 0)
            full = used > _ROOM or data_bytes + size > 4 * _ROOM
            if full or rows != count or address - corner > _LONGEST_SKIP:
                flush()
                body, start, corner, count, data_bytes = bytearray(), address, address, rows, 0
            body += BLOCK_STRUCT.pack(address - corner, width)
            if planes is not None:
                body += planes[plane, top : top + rows, first : first + width].tobytes()
            corner, data_bytes = address, data_bytes + size
        flush()
        return requests
