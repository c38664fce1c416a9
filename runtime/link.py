"""Numbers requests, keeps the board's buffer from overflowing, and checks every reply."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from cnnc.hw.errors import CheckFailed
from cnnc.hw.protocol import BUFFER_BYTES, ID_BYTES, Op

from .packets import END, Request, reply_header, unframe

_WINDOW_BYTES = BUFFER_BYTES - 64
_WINDOW_REQUESTS = 100
_STALE_BYTES = 1 << 18
"""More than the replies to all the requests that an earlier host can have left behind."""


class LinkError(CheckFailed):
    """A reply was damaged, refused or missing. Starting afresh may help."""


class Transport(Protocol):
    name: str

    def write(self, data: bytes) -> None: ...

    def read(self, busy_cycles: int) -> bytes:
        """Some bytes, or none if the board stays silent for longer than it should be busy."""

    def close(self) -> None: ...


class Link(ABC):
    """Carries numbered requests, and counts the bytes."""

    name: str

    def __init__(self) -> None:
        self.bytes_sent = self.bytes_received = 0
        self._sequence = 0

    @abstractmethod
    def hello(self, busy_cycles: int) -> str:
        """Gets in step with the board, whatever it was doing, and gives its engine id."""

    @abstractmethod
    def exchange(self, requests: Sequence[Request]) -> list[bytes]:
        """The body of each request's reply."""

    def _encode(self, request: Request) -> tuple[int, bytes]:
        self._sequence = (self._sequence + 1) % 256
        framed = request.encode(self._sequence)
        self.bytes_sent += len(framed)
        return self._sequence, framed


class StreamLink(Link):
    """A link over a stream of bytes."""

    def __init__(self, transport: Transport) -> None:
        super().__init__()
        self.transport, self.name = transport, transport.name
        self._received = b""

    def hello(self, busy_cycles: int) -> str:
        sequence, framed = self._encode(Request(Op.HELLO))
        header = reply_header(sequence)
        # The extra END finishes any packet that was cut short.
        self.transport.write(END + framed)
        limit = self.bytes_received + _STALE_BYTES
        while self.bytes_received < limit:
            reply = unframe(self._next_frame(busy_cycles))
            if reply and reply.startswith(header) and len(reply) == len(header) + ID_BYTES:
                return reply[len(header) :].hex()
        raise LinkError(f"{self.name} sends data, but not cnnc's replies")

    def exchange(self, requests: Sequence[Request]) -> list[bytes]:
        """Requests go out ahead of the replies where safe.

        The board takes writes as fast as they come, so the buffer fills only behind a request
        that runs or reads.
        """
        waiting: deque[tuple[Request, int, int]] = deque()
        replies: list[bytes] = []
        buffered = 0
        for request in requests:
            sequence, framed = self._encode(request)
            while buffered + len(framed) > _WINDOW_BYTES or len(waiting) >= _WINDOW_REQUESTS:
                oldest, oldest_sequence, size = waiting.popleft()
                replies.append(self._reply(oldest, oldest_sequence))
                buffered -= size
            size = len(framed) if buffered or request.reply_bytes else 0
            waiting.append((request, sequence, size))
            buffered += size
            self.transport.write(framed)
        return replies + [self._reply(request, sequence) for request, sequence, _ in waiting]

    def _reply(self, request: Request, sequence: int) -> bytes:
        reply, header = unframe(self._next_frame(request.cycles)), reply_header(sequence)
        if reply is None:
            raise LinkError(f"a reply from {self.name} was damaged")
        if not reply.startswith(header) or len(reply) != len(header) + request.reply_bytes:
            raise LinkError(f"a request to {self.name} was lost or damaged")
        return reply[len(header) :]

    def _next_frame(self, busy_cycles: int) -> bytes:
        while END not in self._received and len(self._received) < _STALE_BYTES:
            data = self.transport.read(busy_cycles)
            if not data:
                raise LinkError(
                    f"{self.name} does not answer; check the cable and the port, and that it has "
                    "this folder's bitstream, which fixes the baud rate"
                )
            self._received += data
        framed, _, self._received = self._received.partition(END)
        self.bytes_received += len(framed) + len(END)
        return framed
