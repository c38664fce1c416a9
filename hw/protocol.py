"""The layouts of packets, shared by the driver and the gateware. See docs/protocol.md."""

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
BUFFER_BYTES = 4096
"""Requests that can wait while the board runs or replies."""


class Op(IntEnum):
    HELLO = 0
    WRITE = 1
    WRITE_PROGRAM = 2
    WRITE_TABLES = 3
    READ = 4
    RUN = 5


class Status(IntEnum):
    DONE = 0
    REFUSED = 1


REQUEST = StructLayout({"op": 8, "sequence": 8, "address": 32, "count": 16, "pitch": 16})
"""``count`` is the rows of each block, ``pitch`` bytes apart, or the instructions to run."""

BLOCK = StructLayout({"skip": 16, "width": 16})
"""A read or write is a series of blocks, each starting ``skip`` bytes after the one before."""

REPLY = StructLayout({"status": 8, "sequence": 8})
