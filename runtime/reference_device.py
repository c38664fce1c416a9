"""The ``ref`` device: results from the NumPy reference, with the traffic of a board."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cnnc.compiler.graph import FixedLayer, Graph
from cnnc.compiler.maps import Map
from cnnc.compiler.reference import Reference
from cnnc.compiler.schedule import Schedule
from cnnc.compiler.stage import Stage
from cnnc.hw.config import EngineConfig
from cnnc.hw.identity import engine_id
from cnnc.hw.protocol import COUNTER_BYTES, Op, Status

from .driver import Answer, Driver
from .link import Link
from .packets import Reply, Request, block_rows
from .updates import Work


class Rehearsal(Link):
    """Sends nothing. It counts the bytes of each request, and of the reply that it is due."""

    name = "the reference"

    def __init__(self, config: EngineConfig) -> None:
        super().__init__()
        self._engine_id = engine_id(config)
        self._number = 0x1234_0101  # a link's own starts at random, which may add escapes
        self.memory = np.zeros(config.memory_bytes, np.uint8)

    def hello(self, busy_cycles: int) -> str:
        self._encode(Request(Op.HELLO), self._number)
        return self._engine_id

    def exchange(self, requests: Sequence[Request]) -> list[bytes]:
        replies = []
        for request in requests:
            self._encode(request, self._number)
            self._number += 1
            rows = block_rows(request) if request.op == Op.READ else ()
            reply = b"".join(self.memory.data[place] for place, _ in rows)
            if request.op == Op.RUN:
                reply = request.cycles.to_bytes(COUNTER_BYTES, "little")
            self.bytes_received += len(Reply(Status.DONE, self._tag, self._number, reply).encode())
            self.bytes_read += len(reply)
            replies.append(reply)
        return replies


class ReferenceDriver(Driver):
    """Answers with a full run of the reference. The schedule only yields the bytes and cycles."""

    def __init__(self, graph: Graph[FixedLayer], schedule: Schedule) -> None:
        self._rehearsal = Rehearsal(schedule.config)
        super().__init__(schedule, self._rehearsal)
        self._reference = Reference(graph)
        self._maps: dict[Map, np.ndarray] = {}

    def run(self, frame: np.ndarray, *, skip: bool = False) -> Answer:
        self._maps = {map: values[0] for map, values in self._reference.run(frame[None]).items()}
        return replace(super().run(frame, skip=skip), maps=self._maps)

    def execute(
        self, stage: Stage, work: Work, planes: Sequence[np.ndarray] = ()
    ) -> tuple[int, list[np.ndarray]]:
        for part in (read.placement for read in work.reads):
            data = part.to_planes(self._maps[part.region.map][part.index])
            memory, strides = self._rehearsal.memory, (part.plane_pitch, part.row_pitch, 1)
            np.ndarray(data.shape, np.uint8, memory, part.address, strides)[:] = data
        return super().execute(stage, work, planes)
