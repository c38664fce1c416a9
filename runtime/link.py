"""Has a board obey each request once and in order, over a transport that promises nothing."""

import logging
import secrets
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from cnnc.hw.config import EngineConfig
from cnnc.hw.errors import CheckFailed
from cnnc.hw.identity import engine_id
from cnnc.hw.protocol import FREE, ID_BYTES, Op, Status

from .packets import ABORT, END, Reply, Request, decode_reply
from .window import SendWindow

_NOISE_BYTES, _NOISE_SECONDS = 1 << 16, 0.4
"""So much of bytes that make no reply counts as a silence. No reply is a tenth as long."""

_WATCH_SECONDS = 1.0
"""A board that another host left is taken over if it obeys nothing for so long."""

_SILENCES_TO_ABORT = 4
_PROBE = Request(Op.PROBE)

log = logging.getLogger(__name__)


class Transport(Protocol):
    name: str
    remedy: str
    """What to do if the board is silent."""
    shared: bool
    """Whether another host could be using the board."""
    patience: tuple[int, int]
    """How many silences in a row to bear: before the board's first reply, and after it."""

    def write(self, data: bytes) -> None:
        """Takes whole framed packets."""

    def read(self, busy_cycles: int, silences: int) -> bytes:
        """Some bytes, or none after a wait that grows with the silences so far."""

    def close(self) -> None: ...


class LinkError(CheckFailed):
    """The board has lost what it held. Starting afresh may help."""


class Link(ABC):
    """Carries numbered requests, and counts the bytes."""

    name: str

    def __init__(self) -> None:
        self.bytes_sent = self.bytes_received = 0
        self.bytes_read = 0
        """The bodies of the replies, before runs of zeros are cut short."""
        self._tag = 0

    @abstractmethod
    def hello(self, busy_cycles: int) -> str:
        """Gets in step with the board, whatever it was doing, and gives its engine id."""

    @abstractmethod
    def exchange(self, requests: Sequence[Request]) -> list[bytes]:
        """The body of each request's reply."""

    def connect(self, config: EngineConfig, busy_cycles: int) -> None:
        if (found := self.hello(busy_cycles)) != (wanted := engine_id(config)):
            raise CheckFailed(
                f"{self.name} has engine {found}, and this model needs {wanted}; check --board, "
                "and run cnnc flash"
            )

    def _encode(self, request: Request, number: int) -> bytes:
        self._tag = (self._tag + 1) % 256
        framed = request.encode(number, self._tag)
        self.bytes_sent += len(framed)
        return framed


class StreamLink(Link):
    """A link over a stream of bytes. See docs/protocol.md."""

    def __init__(self, transport: Transport, config: EngineConfig) -> None:
        super().__init__()
        self.transport, self.name = transport, transport.name
        self.retries = 0
        """How often a request or a reply was lost."""
        self._buffer_bytes = config.buffer_bytes
        self._first = self._number = FREE
        self._partial = b""
        self._replies: deque[Reply] = deque()

    def hello(self, busy_cycles: int) -> str:
        # Two hosts, or two visits, must not share numbers. That leaves 2 ** 31 to count up in.
        mine = secrets.randbelow(0x7F00) + 0x100 << 16 | 0x0101
        guess, watched, silences, overheard = FREE, None, 0, False
        in_use = CheckFailed(f"another host is using {self.name}; stop that one first")
        patience = self.transport.patience[bool(self._first)]
        while silences < patience:
            self.transport.write(END + self._encode(Request(Op.HELLO, mine), guess))
            reply = self._next_reply(busy_cycles, silences)
            while reply and (reply.tag != self._tag or len(reply.body) != ID_BYTES):
                overheard |= self._anothers(reply.expected, mine)
                reply = self._next_reply(busy_cycles, silences)
            if reply is None:
                # An earlier host may have left it running something that never ends.
                if (silences := silences + 1) == _SILENCES_TO_ABORT and not overheard:
                    self.transport.write(ABORT)
            elif reply.status == Status.DONE:
                self._first = self._number = mine
                return reply.body.hex()
            elif (guess := reply.expected) != watched and self._anothers(guess, mine):
                if watched is not None:
                    raise in_use
                watched = guess
                time.sleep(_WATCH_SECONDS)
        raise in_use if overheard else self._silent()

    def exchange(self, requests: Sequence[Request]) -> list[bytes]:
        if self._number + 2 * len(requests) >= 0xFFFF_0000:
            raise LinkError("the requests' numbers have run out")
        window, silences = SendWindow(requests, self._number, self._buffer_bytes), 0
        while not window.complete:
            packets = []
            for request, number in window.due():
                packets.append(self._encode(request, number))
                window.sent(self._tag, number)
            self._number = window.unused
            if packets:
                self.transport.write(b"".join(packets))
            reply = self._next_reply(window.busy_cycles, silences)
            if reply is None:
                if (silences := silences + 1) == self.transport.patience[1]:
                    raise self._silent()
                if silences == self.transport.patience[0]:
                    log.warning("%s is silent; waiting for it", self.name)
                self.transport.write(END + self._encode(_PROBE, window.next))
                window.sent(self._tag, window.next)
            while reply:
                if self._own(reply.expected):
                    silences = 0
                    self.retries += window.take(reply)
                elif reply.status == Status.REFUSED and window.awaits(reply.tag):
                    if reply.expected == FREE:
                        raise LinkError(f"{self.name} was reset")
                    raise CheckFailed(f"another host has taken over {self.name}")
                reply = self._replies.popleft() if self._replies else None
        self.bytes_read += sum(map(len, window.bodies))
        return window.bodies

    def close(self) -> None:
        """Frees the board, so that the next host need not wait to see whether it is in use."""
        if self._first and self.transport.shared:
            self.transport.write(END + self._encode(Request(Op.HELLO, FREE), self._number))
        self._first = FREE
        self.transport.close()

    def _own(self, number: int) -> bool:
        return FREE < self._first <= number <= self._number

    def _anothers(self, number: int, claimed: int) -> bool:
        return self.transport.shared and number not in (FREE, claimed) and not self._own(number)

    def _silent(self) -> CheckFailed:
        return CheckFailed(f"{self.name} does not answer; {self.transport.remedy}")

    def _next_reply(self, busy_cycles: int, silences: int) -> Reply | None:
        limit, deadline = self.bytes_received + _NOISE_BYTES, None
        while not self._replies:
            data = self.transport.read(busy_cycles, silences)
            self.bytes_received += len(data)
            *frames, self._partial = (self._partial[-_NOISE_BYTES:] + data).split(END)
            self._replies.extend(filter(None, map(decode_reply, filter(None, frames))))
            # What is not a board is unlikely to stop for us. A slow board is given its time.
            if not self._first:
                deadline = deadline or time.monotonic() + _NOISE_SECONDS
            late = deadline is not None and time.monotonic() > deadline
            if not self._replies and (not data or late or self.bytes_received > limit):
                return None
        return self._replies.popleft()
