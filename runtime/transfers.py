"""The requests that move bytes, maps and parts of maps, each small enough for a packet."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from cnnc.compiler.placement import Placement, ceil_div
from cnnc.hw.protocol import BLOCK, Op

from .packets import BLOCK_STRUCT, MAX_BODY_BYTES, Request

_ROOM = MAX_BODY_BYTES - BLOCK_STRUCT.size
_LONGEST_SKIP = (1 << BLOCK["skip"].width) - 1


def write_bytes(op: Op, address: int, data: bytes) -> Iterator[Request]:
    for start in range(0, len(data), _ROOM):
        part = data[start : start + _ROOM]
        yield Request(op, address + start, 1, body=BLOCK_STRUCT.pack(0, len(part)) + part)


def runs_of(cells: np.ndarray, cell_bytes: int, *, gap: int = 0) -> np.ndarray:
    """The row, first byte and length of each run of set cells, joined across ``gap`` clear ones."""
    padded = np.zeros((len(cells), cells.shape[1] + gap + 2), bool)
    padded[:, 1 : cells.shape[1] + 1] = cells
    flat = padded.ravel()
    edges = (flat[1:] != flat[:-1]).nonzero()[0]
    if gap:
        kept = np.ones(len(edges), bool)
        kept[1:-1] = (edges[2::2] - edges[1:-1:2] > gap).repeat(2)
        edges = edges[kept]
    rows, columns = np.divmod(edges[::2], padded.shape[1])
    return np.array([rows, columns * cell_bytes, (edges[1::2] - edges[::2]) * cell_bytes]).T


class Transfer:
    """Some or all of a map. ``runs`` are each ``band`` rows high, and the same in every plane."""

    def __init__(
        self, placement: Placement, runs: np.ndarray | None = None, *, band: int = 1
    ) -> None:
        self.placement = placement
        height, row_bytes = placement.map.height, placement.row_bytes
        if runs is None:
            band = min(max(_ROOM // row_bytes, 1), height)
            runs = runs_of(np.ones((ceil_div(height, band), 1), bool), row_bytes)
        widest = _ROOM // band
        self._band = band
        self._blocks: list[tuple[int, int, int]] = []
        """The top row, first byte and end byte of each."""
        for row, first, length in runs.tolist():
            end = first + length if first + length < row_bytes else row_bytes
            while end - first > widest:
                self._blocks.append((row * band, first, first := first + widest))
            self._blocks.append((row * band, first, end))

    def write(self, planes: np.ndarray) -> list[Request]:
        return self._requests(planes)

    def read(self) -> list[Request]:
        return self._requests(None)

    def blank(self) -> np.ndarray:
        placement = self.placement
        return np.zeros((placement.planes, placement.map.height, placement.row_bytes), np.uint8)

    def unpack(self, replies: bytes, planes: np.ndarray) -> None:
        """Puts the joined replies to ``read`` in their places."""
        memory, at = planes.data.cast("B"), 0
        _, height, row_bytes = planes.shape
        for plane, (top, first, end) in product(range(len(planes)), self._blocks):
            for row in range(plane * height + top, plane * height + min(top + self._band, height)):
                start = row * row_bytes
                memory[start + first : start + end] = replies[at : (at := at + end - first)]

    def _requests(self, planes: np.ndarray | None) -> list[Request]:
        placement, band, pack = self.placement, self._band, BLOCK_STRUCT.pack
        height, pitch = placement.map.height, placement.row_pitch
        # A packet's address, rows and parts, and the bytes that it asks for.
        packets: list[tuple[int, int, list[bytes]]] = []
        asked: list[int] = []
        for plane in range(placement.planes):
            base, room, count, corner = placement.address + plane * placement.plane_pitch, 0, 0, 0
            data = None if planes is None else planes[plane]
            for top, first, end in self._blocks:
                address, rows = (
                    base + top * pitch + first,
                    band if top + band <= height else height - top,
                )
                size = rows * (end - first)
                # A reply may be four times as long as a request.
                cost = BLOCK_STRUCT.size + (size // 4 if data is None else size)
                if cost > room or rows != count or address - corner > _LONGEST_SKIP:
                    parts: list[bytes] = []
                    packets.append((address, rows, parts))
                    asked.append(0)
                    room, count, corner = MAX_BODY_BYTES, rows, address
                parts.append(pack(address - corner, end - first))
                if data is None:
                    asked[-1] += size
                else:
                    parts.append(data[top : top + rows, first:end].tobytes())
                room, corner = room - cost, address
        op = Op.READ if planes is None else Op.WRITE
        return [
            Request(op, address, rows, pitch, b"".join(parts), reply_bytes)
            for (address, rows, parts), reply_bytes in zip(packets, asked, strict=True)
        ]
