"""The host's own work and memory for frames of the detector."""

import resource
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

import cnnc
from cnnc.runtime.link import StreamLink
from cnnc.runtime.pictures import VideoFile

_FRAMES, _REPLAYS = 100, 5

# A link's numbers start at random, and recorded replies only suit the same ones.
_same_numbers = mock.patch("secrets.randbelow", lambda _: 0)


@_same_numbers
def _record(model: cnnc.CompiledModel, frames: list[np.ndarray]) -> list[bytes]:
    with cnnc.Session(model, "sim") as session:
        board, replies = session.link.transport, []
        read = board.read
        board.read = lambda *wait: replies.append(read(*wait)) or replies[-1]
        list(session.stream(frames))
    return replies


@_same_numbers
def _replay(model: cnnc.CompiledModel, frames: list[np.ndarray], replies: list[bytes]) -> float:
    recorded, session = iter(replies), cnnc.Session(model)
    board = SimpleNamespace(name="", shared=False, patience=(1, 1))
    board.read, board.write = lambda *_: next(recorded), lambda _: None
    session.link = StreamLink(board, model.model.board.engine)
    results = session.stream(frames)
    next(results)  # loads the model
    started = time.process_time()
    count = sum(1 for _ in results)
    return (time.process_time() - started) / count


def host_frame(corpus: Path, scratch: Path) -> Iterator[dict[str, Any]]:
    """CPU time for all but decoding the video. Recorded replies stand in for the board."""
    model = cnnc.compile("pedestrian", scratch / "detector")
    frames = list(islice(VideoFile(str(corpus / "video/vtest.avi")), _FRAMES))
    replies = _record(model, frames)
    times = [_replay(model, frames, replies) for _ in range(_REPLAYS)]
    yield {"task": "host's work for a detector frame", "ms": 1e3 * float(np.median(times))}


def host_memory(corpus: Path, scratch: Path) -> Iterator[dict[str, Any]]:
    """A small input keeps the run short."""
    model = cnnc.compile("pedestrian", scratch / "detector", input_shape="1x1x32x32")
    video = islice(VideoFile(str(corpus / "video/vtest.avi")), _FRAMES)
    frames = cycle([frame[150:278:2, 220:348:2].copy() for frame in video])
    for count, _ in enumerate(cnnc.Session(model).stream(frames, limit=100_000), 1):
        if count in (1000, 100_000):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            yield {"frames": count, "resident MB": pages * resource.getpagesize() / 1e6}
