"""Tests a board's memory, arithmetic and link, with no model from the user."""

import logging
import time

import numpy as np
import onnx
from onnx import numpy_helper

from cnnc.compiler.model import FloatModel
from cnnc.compiler.options import Options
from cnnc.hw.errors import CheckFailed
from cnnc.hw.protocol import Op
from cnnc.runtime.driver import Driver
from cnnc.runtime.link import StreamLink
from cnnc.runtime.packets import BLOCK_STRUCT, Request
from cnnc.runtime.transfers import write_bytes
from cnnc.sim.check import check

_NETWORK = """
<ir_version: 8, opset_import: ["" : 13]>
selftest (float[1, 16, 10, 14] x) => (float[1, 8, 5, 7] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, dense)
    b = Tanh (a)
    c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    d = Conv <pads = [1, 1, 1, 1], group = 32> (c, depthwise)
    e = Add (c, d)
    f = Relu (e)
    y = Conv (f, mix)
}
"""
"""It uses every multiplier, the tables, the pool, diagonal weights and 16-bit results."""
_WEIGHTS = {"dense": (32, 16, 3, 3), "depthwise": (32, 1, 3, 3), "mix": (8, 32, 1, 1)}

_CHUNK_BYTES, _REPLY_BYTES = 1 << 17, 1 << 12
_UNSOUND = "check the board's power, or describe the board with a lower clock_mhz and flash that"
_LOSSY = {
    "eth": "try another cable, or compile with other --rgmii-delays and flash again",
    "uart": "try a shorter cable, or compile with a lower --baud and flash again",
}

log = logging.getLogger(__name__)


class SelfTest:
    """Each check gives what it found, or raises ``CheckFailed`` with a remedy."""

    def __init__(self, link: StreamLink, options: Options, kind: str) -> None:
        self._link, self._options, self._kind = link, options, kind
        self._seconds, self._bytes = {"write": 0.0, "read": 0.0}, 0

    def memory(self) -> str:
        """Every bit is made to hold both values. All is written before any is read."""
        size, link = self._options.target.engine.memory_bytes, self._link
        pattern = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
        for data in (pattern, ~pattern):
            read = []
            for way in self._seconds:
                for start in range(0, size, _CHUNK_BYTES):
                    log.info("testing the memory: %s at %d of %d", way, start, size)
                    chunk, started = data[start : start + _CHUNK_BYTES], time.perf_counter()
                    if way == "write":
                        link.exchange(list(write_bytes(Op.WRITE, start, chunk.tobytes())))
                    else:
                        read += link.exchange(_reads(start, len(chunk)))
                    self._seconds[way] += time.perf_counter() - started
            self._bytes += size
            if len(wrong := np.flatnonzero(np.frombuffer(b"".join(read), np.uint8) != data)):
                raise CheckFailed(f"{len(wrong)} bytes are wrong, from {wrong[0]} on; {_UNSOUND}")
        return f"{size:,} bytes are sound"

    def arithmetic(self) -> str:
        network, random = onnx.parser.parse_model(_NETWORK), np.random.default_rng(0)
        for name, shape in _WEIGHTS.items():
            weights = random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
            network.graph.initializer.append(numpy_helper.from_array(weights.astype("f4"), name))
        options = Options(board=self._options.board, description=self._options.description)
        model = FloatModel("selftest", network, options).without_samples()
        graph = model.quantised.graph
        frames = random.integers(256, size=(3, *graph.input.shape), dtype=np.uint8)
        verdict = check(graph, Driver(model.schedule, self._link), frames)
        if verdict.mismatches:
            raise CheckFailed(f"wrong at {verdict.first_mismatch}; {_UNSOUND}")
        return "every value equals the reference's"

    def link_quality(self) -> str:
        if not self._bytes:
            raise CheckFailed("not measured, as the memory test did not finish")
        writing, reading = (self._bytes / seconds / 1e6 for seconds in self._seconds.values())
        rates = f"{writing:.3g} MB/s to the board and {reading:.3g} back"
        if lost := self._link.retries:
            raise CheckFailed(f"{rates}, with {lost} losses; {_LOSSY.get(self._kind, _UNSOUND)}")
        return f"{rates}, with nothing lost"


def _reads(first: int, count: int) -> list[Request]:
    body, starts = BLOCK_STRUCT.pack(0, _REPLY_BYTES), range(first, first + count, _REPLY_BYTES)
    return [Request(Op.READ, start, 1, body=body, reply_bytes=_REPLY_BYTES) for start in starts]
