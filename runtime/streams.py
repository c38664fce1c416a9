"""A model's requests as fixed streams of bytes, for a design that has no cnnc host."""

from collections.abc import Sequence

import numpy as np

from cnnc.compiler.model import Model
from cnnc.compiler.schedule import Schedule
from cnnc.hw.protocol import FREE, Op

from .driver import Driver
from .packets import Request
from .reference_device import Rehearsal


class _Recorder(Rehearsal):
    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule.config)
        self.requests: list[Request] = []

    def exchange(self, requests: Sequence[Request]) -> list[bytes]:
        self.requests += requests
        return super().exchange(requests)


def request_streams(schedule: Schedule, frame: np.ndarray) -> tuple[bytes, bytes]:
    """What loads the model, and what runs ``frame`` and reads its outputs.

    Each is numbered from ``FREE`` and leaves the engine so, and can be sent again and again.
    """
    driver = Driver(schedule, link := _Recorder(schedule))
    driver.run(frame)
    both, link.requests = link.requests, []
    driver.run(frame)
    loading = 0 if schedule.paged else len(both) - len(link.requests)
    load, run = (
        b"".join(r.encode(n) for n, r in enumerate([*requests, Request(Op.HELLO, FREE)], FREE))
        for requests in (both[:loading], both[loading:])
    )
    return load, run


def stream_files(model: Model) -> dict[str, bytes]:
    """With a frame of zeros. They are empty while the ranges come from noise."""
    blank = np.zeros(model.quantised.graph.input.shape, np.uint8)
    streams = request_streams(model.schedule, blank) if model.calibrated else (b"", b"")
    return dict(zip(("load.bin", "frame.bin"), streams, strict=True))
