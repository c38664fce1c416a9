"""Checking the RTL against the reference for a compiled model."""

from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from cnnc.compiled import CompiledModel, load
from cnnc.hw.errors import BadInput
from cnnc.runtime.changes import HeldFrame
from cnnc.runtime.driver import Driver
from cnnc.runtime.link import StreamLink
from cnnc.runtime.samples import samples
from cnnc.runtime.sources import open_source
from cnnc.sim.board import SimulatedBoard, simulator
from cnnc.sim.check import Verdict, check

DEFAULT_FRAMES = 3
WAVES_FILE = "waves.vcd"


def simulate(
    folder: str | Path | CompiledModel,
    source: Any = None,
    *,
    frames: int | None = None,
    waves: bool = False,
) -> Verdict:
    """Runs frames back to back in the RTL, with random stalls and memories that start random.

    With no ``source`` the frames are random. Video is run with skipping.
    """
    compiled, count, skip = load(folder), frames or DEFAULT_FRAMES, False
    if not compiled.model.quantised.graph.layers:
        raise BadInput("there is nothing to simulate, as the host runs all of this model")
    maps: Iterable[np.ndarray]
    if source is None:
        shape, random = compiled.model.quantised.graph.input.shape, np.random.default_rng(0)
        maps = (random.integers(256, size=shape, dtype=np.uint8) for _ in range(count))
    else:
        opened = open_source(source, compiled.model.interface)
        compiled, skip = compiled.calibrated_by(opened), opened.video
        maps = (sample.map for sample in islice(samples(opened, compiled.model), count))
        maps = map(HeldFrame(None).update, maps) if skip else maps

    model = compiled.model
    built = simulator(model.board.engine, waves=waves)
    trace = compiled.path.resolve() / WAVES_FILE if waves else None
    with closing(SimulatedBoard(built, stalls=True, waves=trace)) as board:
        driver = Driver(model.schedule, StreamLink(board, model.board.engine), attempts=1)
        return check(model.quantised.graph, driver, maps, skip=skip)
