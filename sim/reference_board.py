"""The ``ref`` device behind the link: the board's side of the protocol, in Python."""

from cnnc.hw.config import EngineConfig
from cnnc.hw.identity import engine_id
from cnnc.hw.protocol import COUNTER_BYTES, FREE, Op, Status
from cnnc.runtime.packets import BLOCK_STRUCT, END, REQUEST_STRUCT, Reply, unframe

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
            body = self._move(op, address, count, pitch, packet[REQUEST_STRUCT.size :])
        return Reply(Status.DONE if obeyed else Status.REFUSED, tag, self._expected, body)

    def _move(self, op: int, corner: int, count: int, pitch: int, blocks: bytes) -> bytes:
        engine = self._engine
        places = {Op.WRITE_PROGRAM: engine.program, Op.WRITE_TABLES: engine.tables}
        memory, rows, at = places.get(Op(op), engine.memory).data, [], 0
        while at + BLOCK_STRUCT.size <= len(blocks):
            skip, width = BLOCK_STRUCT.unpack_from(blocks, at)
            corner, at = corner + skip, at + BLOCK_STRUCT.size
            for start in (corner + row * pitch for row in range(count)):
                if op == Op.READ:
                    rows.append(bytes(memory[start : start + width]))
                else:
                    memory[start : start + width] = blocks[at : (at := at + width)]
        return b"".join(rows)
