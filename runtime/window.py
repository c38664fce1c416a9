"""Which requests of an exchange to send next, and which to send again: go-back-N."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cnnc.hw.protocol import Op, Status

from .packets import REQUEST_STRUCT, Reply, Request

_MOST_IN_FLIGHT = 100
"""Far fewer than there are tags, and over 30 ms of the fastest UART."""

_SLACK_BYTES = 128
"""Of the board's buffer: its own margin, and room for probes."""


class SendWindow:
    """Requests go out ahead of the replies wherever that is safe.

    The board takes writes as fast as they come, so its buffer fills only behind a request that
    runs or reads. A lost answer is asked for again, so nothing may be sent that would change it.
    """

    def __init__(self, requests: Sequence[Request], first: int, buffer_bytes: int) -> None:
        self.bodies = [b""] * len(requests)
        self.next = self.unused = self._obeyed = first
        """The number to send next, the first that has no request yet, and the board's own."""
        self._room = buffer_bytes - _SLACK_BYTES
        self._unnumbered = deque(enumerate(requests))
        self._numbered: dict[int, tuple[int, Request]] = {}
        self._unanswered: dict[int, tuple[int, Request]] = {}
        self._sent: dict[int, tuple[int, int]] = {}
        """By tag: the number, and how often we had gone back by then."""
        self._passes = 0

    @property
    def complete(self) -> bool:
        return not (self._unnumbered or self._numbered or self._unanswered)

    @property
    def busy_cycles(self) -> int:
        return sum(request.cycles for _, request in self._unanswered.values())

    def due(self) -> Iterator[tuple[Request, int]]:
        """Each request that may go out now, with its number."""
        held = min(self._unanswered, default=None)
        waiting = range(self.next if held is None else max(held + 1, self._obeyed), self.next)
        buffered = sum(_size(self._numbered[number][1]) for number in waiting)
        while self.next - self._obeyed < _MOST_IN_FLIGHT:
            fresh = self.next == self.unused
            if fresh and not self._unnumbered:
                return
            _, request = entry = self._unnumbered[0] if fresh else self._numbered[self.next]
            if held is not None and held < self.next:
                buffered += _size(request)
                if buffered > self._room or (fresh and self._would_spoil(request)):
                    return
            if fresh:
                self._numbered[self.next] = self._unnumbered.popleft()
                self.unused += 1
                if request.reply_bytes:
                    self._unanswered[self.next] = entry
                    held = self.next if held is None else held
            self.next += 1
            yield request, self.next - 1

    def sent(self, tag: int, number: int) -> None:
        self._sent[tag] = number, self._passes

    def awaits(self, tag: int) -> bool:
        return tag in self._sent

    def take(self, reply: Reply) -> int:
        """Notes a reply, and gives the number of losses that it shows."""
        if reply.expected < self._obeyed:
            return 0
        entry = self._unanswered.get(reply.expected - 1)
        if entry and reply.status == Status.DONE and len(reply.body) == entry[1].reply_bytes:
            self.bodies[entry[0]] = reply.body
            del self._unanswered[reply.expected - 1]
        for number in range(self._obeyed, reply.expected):
            del self._numbered[number]
        self._obeyed, self.next = reply.expected, max(self.next, reply.expected)

        lost = [number for number in self._unanswered if number < reply.expected]
        for index, request in map(self._unanswered.pop, lost):
            again = replace(request, op=Op.COUNTER) if request.op == Op.RUN else request
            self._unnumbered.appendleft((index, again))
        # All that followed a lost request is refused, but one refusal is reason enough.
        number, passes = self._sent.pop(reply.tag, (0, -1))
        if reply.status == Status.REFUSED and number > reply.expected and passes == self._passes:
            self.next, self._passes = reply.expected, passes + 1
            return len(lost) + 1
        return len(lost)

    def _would_spoil(self, request: Request) -> bool:
        if request.op in (Op.READ, Op.COUNTER):
            return False
        pending = (earlier.op for _, earlier in self._unanswered.values())
        return any(request.op == Op.RUN or op == Op.READ for op in pending)


def _size(request: Request) -> int:
    """In the board's buffer, which also holds a mark for its end."""
    return REQUEST_STRUCT.size + len(request.body) + 1
