"""The layouts of packets, shared by the driver and the gateware. See docs/protocol.md."""

from dataclasses import dataclass
from enum import IntEnum

from amaranth.lib.data import StructLayout

# Framing is SLIP (RFC 1055).
END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE = 0xC0, 0xDB, 0xDC, 0xDD
LONGEST_RUN = 127
"""In a reply, ESCAPE and a count from 2 to this stand for so many zeros."""

CRC_BYTES = 4
ID_BYTES = 8
COUNTER_BYTES = 4
MAX_PACKET_BYTES = 1024
READ_CYCLES = 4
"""For each byte of a READ."""

DEFAULT_IP = "192.168.1.50"
UDP_PORT = 5742
DATAGRAM_BYTES = 1472
"""The most that fits an Ethernet frame."""

UART_BITS = 10
_FRAME_OVERHEAD = 66
"""Bytes of preamble, headers, checksum and gap around a datagram."""


class Op(IntEnum):
    HELLO = 0
    WRITE = 1
    WRITE_PROGRAM = 2
    WRITE_TABLES = 3
    READ = 4
    RUN = 5
    COUNTER = 6
    PROBE = 7


class Status(IntEnum):
    DONE = 0
    REFUSED = 1


FREE = 0
"""The number that a board expects after a reset, and after its host has left."""

REQUEST = StructLayout({"op": 8, "tag": 8, "number": 32, "address": 32, "count": 16, "pitch": 16})
"""``count`` is the rows of each block, ``pitch`` bytes apart, or the instructions to run."""

BLOCK = StructLayout({"skip": 16, "width": 16})
"""A read or write is a series of blocks, each starting ``skip`` bytes after the one before."""

REPLY = StructLayout({"status": 8, "tag": 8, "expected": 32})
"""``tag`` is the request's, and ``expected`` the only number that the board will now obey."""


@dataclass(frozen=True, kw_only=True)
class Connection:
    """The settings of a bitstream's links. With no ``ip`` it has no Ethernet."""

    baud: int
    ip: str = ""
    rgmii_delays: tuple[float, ...] = (0, 0)

    def bytes_a_second(self, link: str, clock_hz: float) -> float:
        ethernet = 125e6 * DATAGRAM_BYTES / (DATAGRAM_BYTES + _FRAME_OVERHEAD)
        return min({"uart": self.baud / UART_BITS, "eth": ethernet}.get(link, clock_hz), clock_hz)
