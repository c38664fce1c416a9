"""The ``ref`` device behind the link: the board's side of the protocol, in Python."""

from cnnc.hw.config import EngineConfig
from cnnc.hw.identity import engine_id
from cnnc.hw.protocol import COUNTER_BYTES, FREE, Op, Status
from cnnc.runtime.packets import END, REQUEST_STRUCT, Reply, Request, block_rows, unframe

from .interpreter import Interpreter


class ReferenceBoard:
    """A transport, like the simulated board but far quicker. It does not count cycles.

    Its results come from the bytes that reached it, so a fault on the link shows as on a board.
    """

    name, remedy = "the reference board", "that is a fault in cnnc"
    shared, patience = False, (8, 8)

    def __init__(self, config: EngineConfig) -> None:
        self._config, self._resets = config, 0
        self._reset()

    def _reset(self) -> None:
        self._resets += 1
        self._engine, self._expected = Interpreter(self._config, self._resets), FREE
        self._partial = self._replies = b""

    def write(self, data: bytes) -> None:
        *frames, partial = (self._partial + data).split(END)
        for packet in map(unframe, filter(None, frames)):
            if packet == b"":
                self._reset()
            elif packet and len(packet) >= REQUEST_STRUCT.size:
                self._replies += self._answer(packet).encode()
        self._partial = partial[-self._config.buffer_bytes :]

    def read(self, busy_cycles: int, silences: int = 0) -> bytes:
        replies, self._replies = self._replies, b""
        return replies

    def close(self) -> None:
        pass

    def _answer(self, packet: bytes) -> Reply:
        op, tag, number, address, count, pitch = REQUEST_STRUCT.unpack_from(packet)
        obeyed = number == self._expected and op < Op.PROBE
        if obeyed:
            self._expected = address if op == Op.HELLO else (number + 1) % 2**32
        if op == Op.HELLO:
            body = bytes.fromhex(engine_id(self._config))
        elif not obeyed:
            body = b""
        elif op in (Op.RUN, Op.COUNTER):
            self._engine.run(address, count if op == Op.RUN else 0)
            body = bytes(COUNTER_BYTES)
        else:
            body = self._move(Request(op, address, count, pitch, packet[REQUEST_STRUCT.size :]))
        return Reply(Status.DONE if obeyed else Status.REFUSED, tag, self._expected, body)

    def _move(self, request: Request) -> bytes:
        engine = self._engine
        places = {Op.WRITE_PROGRAM: engine.program, Op.WRITE_TABLES: engine.tables}
        memory = places.get(request.op, engine.memory).data
        if request.op == Op.READ:
            return b"".join(memory[place] for place, _ in block_rows(request))
        for place, data in block_rows(request):
            memory[place] = data
        return b""
