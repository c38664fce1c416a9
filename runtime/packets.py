"""Requests and replies as bytes. See docs/protocol.md."""

import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from amaranth.lib.data import Layout

from cnnc.hw.protocol import (
    BLOCK,
    CRC_BYTES,
    ESCAPE,
    ESCAPED_END,
    ESCAPED_ESCAPE,
    LONGEST_RUN,
    MAX_PACKET_BYTES,
    REPLY,
    REQUEST,
    Op,
)
from cnnc.hw.protocol import END as END_CODE

END = bytes([END_CODE])
_ESCAPE = bytes([ESCAPE])
_ESCAPES = {_ESCAPE: ESCAPED_ESCAPE, END: ESCAPED_END}
_MEANINGS = {bytes([code]): byte for byte, code in _ESCAPES.items()} | {
    bytes([count]): bytes(count) for count in range(2, LONGEST_RUN + 1)
}
_ESCAPED = re.compile(_ESCAPE + b"(.)", re.DOTALL)
_ZEROS = re.compile(b"(\0{2,%d})(\0?)" % LONGEST_RUN)


def _struct(layout: Layout) -> struct.Struct:
    return struct.Struct("<" + "".join({8: "B", 16: "H", 32: "I"}[f.width] for _, f in layout))


REQUEST_STRUCT, BLOCK_STRUCT, REPLY_STRUCT = map(_struct, (REQUEST, BLOCK, REPLY))
MAX_BODY_BYTES = MAX_PACKET_BYTES - REQUEST_STRUCT.size - CRC_BYTES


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

    def encode(self, number: int, tag: int = 0) -> bytes:
        header = REQUEST_STRUCT.pack(self.op, tag, number, self.address, self.count, self.pitch)
        return frame(header + self.body)


class Reply(NamedTuple):
    status: int
    tag: int
    expected: int
    body: bytes = b""

    def encode(self) -> bytes:
        """As the board frames it, with runs of zeros cut short."""
        framed = frame(REPLY_STRUCT.pack(*self[:3]) + self.body)
        return _ZEROS.sub(lambda run: _ESCAPE + bytes([len(run[1])]) + run[2], framed)


def block_rows(request: Request) -> Iterator[tuple[slice, bytes]]:
    """Where each row of a read or a write lies, with a write's data."""
    corner, body, at = request.address, request.body, 0
    while at + BLOCK_STRUCT.size <= len(body):
        skip, width = BLOCK_STRUCT.unpack_from(body, at)
        corner, at = corner + skip, at + BLOCK_STRUCT.size
        for start in (corner + row * request.pitch for row in range(request.count)):
            yield (
                slice(start, start + width),
                body[at : (at := at + width * (request.op != Op.READ))],
            )


def _crc(packet: bytes) -> bytes:
    return zlib.crc32(packet).to_bytes(CRC_BYTES, "little")


def frame(packet: bytes) -> bytes:
    framed = packet + _crc(packet)
    for byte, code in _ESCAPES.items():
        framed = framed.replace(byte, _ESCAPE + bytes([code]))
    return framed + END


def unframe(framed: bytes) -> bytes | None:
    """The packet in the bytes before an END, or None if it is damaged."""
    parts = _ESCAPED.split(framed)
    parts[1::2] = [_MEANINGS.get(code, b"") for code in parts[1::2]]
    checked = b"".join(parts)
    packet = checked[:-CRC_BYTES]
    return packet if _crc(packet) == checked[-CRC_BYTES:] else None


def decode_reply(framed: bytes) -> Reply | None:
    packet = unframe(framed)
    if packet is None or len(packet) < REPLY_STRUCT.size:
        return None
    return Reply._make((*REPLY_STRUCT.unpack_from(packet), packet[REPLY_STRUCT.size :]))


ABORT = END + frame(b"")
"""Resets the board. The first END finishes any packet that was cut short."""
