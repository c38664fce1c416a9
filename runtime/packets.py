"""Requests and replies as bytes. See docs/protocol.md."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from amaranth.lib.data import Layout

from cnnc.compiler.placement import Placement
from cnnc.hw import protocol
from cnnc.hw.protocol import BLOCK, CRC_BYTES, MAX_PACKET_BYTES, REPLY, REQUEST, Op, Status

END = bytes([protocol.END])
_ESCAPE = bytes([protocol.ESCAPE])
_ESCAPED_END = bytes([protocol.ESCAPE, protocol.ESCAPED_END])
_ESCAPED_ESCAPE = bytes([protocol.ESCAPE, protocol.ESCAPED_ESCAPE])


def _record(layout: Layout) -> np.dtype:
    """A layout of whole bytes as a NumPy record."""
    return np.dtype([(name, f"<u{field.width // 8}") for name, field in layout])


REQUEST_RECORD, BLOCK_RECORD, REPLY_RECORD = map(_record, (REQUEST, BLOCK, REPLY))
MAX_BODY_BYTES = MAX_PACKET_BYTES - REQUEST_RECORD.itemsize - CRC_BYTES


@dataclass(frozen=True, slots=True)
class Request:
    op: Op
    address: int = 0
    count: int = 0
    pitch: int = 0
    body: bytes = b""
    reply_bytes: int = 0
    cycles: int = 0
    """How long the engine is expected to be busy with it."""

    def encode(self, sequence: int) -> bytes:
        fields = (self.op, sequence, self.address, self.count, self.pitch)
        return frame(np.array(fields, REQUEST_RECORD).tobytes() + self.body)


def reply_header(sequence: int) -> bytes:
    return np.array((Status.DONE, sequence), REPLY_RECORD).tobytes()


def frame(packet: bytes) -> bytes:
    checked = packet + zlib.crc32(packet).to_bytes(CRC_BYTES, "little")
    return checked.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(END, _ESCAPED_END) + END


def unframe(framed: bytes) -> bytes | None:
    """The packet in the bytes before an END, or None if it is damaged."""
    checked = framed.replace(_ESCAPED_END, END).replace(_ESCAPED_ESCAPE, _ESCAPE)
    packet, crc = checked[:-CRC_BYTES], checked[-CRC_BYTES:]
    return packet if packet and zlib.crc32(packet).to_bytes(CRC_BYTES, "little") == crc else None


def block(skip: int, width: int) -> bytes:
    return np.array((skip, width), BLOCK_RECORD).tobytes()


def _rectangles(rows: int, width: int) -> Iterator[tuple[slice, slice]]:
    """Cut ``rows`` of ``width`` bytes into parts that each fit a packet, in row order."""
    room = MAX_BODY_BYTES - BLOCK_RECORD.itemsize
    step = max(room // width, 1)
    for row in range(0, rows, step):
        for byte in range(0, width, room):
            yield slice(row, min(row + step, rows)), slice(byte, min(byte + room, width))


def write_bytes(op: Op, address: int, data: bytes) -> Iterator[Request]:
    for _, part in _rectangles(1, len(data)):
        yield Request(op, address + part.start, 1, body=block(0, len(data[part])) + data[part])


def _map_requests(placement: Placement, planes: np.ndarray | None) -> Iterator[Request]:
    count, rows, pitch = placement.planes, placement.map.height, placement.row_pitch
    if rows % 2:  # the planes follow each other with no gap
        count, rows = 1, count * rows
    for plane in range(count):
        for down, across in _rectangles(rows, placement.row_bytes):
            address = placement.address + plane * placement.plane_pitch
            address += down.start * pitch + across.start
            height, width = down.stop - down.start, across.stop - across.start
            body = block(0, width)
            if planes is None:
                yield Request(Op.READ, address, height, pitch, body, height * width)
            else:
                body += planes.reshape(count, rows, -1)[plane, down, across].tobytes()
                yield Request(Op.WRITE, address, height, pitch, body)


def write_map(placement: Placement, values: np.ndarray) -> list[Request]:
    return list(_map_requests(placement, np.ascontiguousarray(placement.to_planes(values))))


def read_map(placement: Placement) -> list[Request]:
    """The replies, joined, are the map's planes."""
    return list(_map_requests(placement, None))
