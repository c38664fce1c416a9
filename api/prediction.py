"""What a frame costs on a board, counted by running the driver on the ``ref`` device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cnnc.compiler.model import Model
from cnnc.runtime.reference_device import ReferenceDriver


@dataclass(frozen=True)
class Cost:
    """Of the average frame. ``seconds`` are spent on compute, the link and, by paging, memory."""

    cycles: float
    bytes: float
    seconds: dict[str, float]

    @property
    def fps(self) -> float:
        """Zero if the board has nothing to do."""
        return 1 / (sum(self.seconds.values()) or np.inf)

    @property
    def link_ms(self) -> float:
        return 1e3 * (self.seconds["link"] + self.seconds["memory"])

    @property
    def limit(self) -> str:
        return max(self.seconds, key=self.seconds.__getitem__)


def on_board(model: Model, board: str) -> Model:
    """The quantised graph is the same for every board, so only the schedule is made again."""
    options = replace(model.options, board=board, description="", link="", baud=0)
    return model if options == model.options else replace(model, options=options)


def frame_cost(model: Model, frames: Sequence[np.ndarray] = (), *, skip: bool = False) -> Cost:
    """``frames`` are input maps, and noise by default. Loading the model once is left out."""
    graph, options = model.quantised.graph, model.options
    if not graph.layers:
        return Cost(0, 0, dict.fromkeys(("compute", "link", "memory"), 0))
    frames = frames or [np.random.default_rng(0).integers(256, size=graph.input.shape, dtype="u1")]
    driver = ReferenceDriver(graph, model.schedule)

    def counts() -> np.ndarray:
        totals = driver.totals
        read = driver.link.bytes_read
        return np.array([totals.cycles, totals.bytes_sent, totals.bytes_received, read])

    if model.schedule.paged:
        driver.run(frames[0])  # later frames find some of what they load already there
    before = counts()
    for frame in frames:
        driver.run(frame, skip=skip)
    cycles, sent, received, read = ((counts() - before) / len(frames)).tolist()

    link = in_and_out = options.link_seconds(sent, received, read)
    # Each step on the host may end a stage. Any more stages are for want of memory.
    if model.schedule.paged and len(model.schedule.stages) > len(graph.steps) + 1:
        up = sum(map.elements for map in (graph.input, *(step.output for step in graph.steps)))
        for_host = {*graph.outputs, *(map for step in graph.steps for map in step.sources)}
        down = sum(map.elements for map in for_host)
        in_and_out = min(options.link_seconds(up, down, down), link)
    compute = cycles / (model.board.clock_mhz * 1e6)
    seconds = {"compute": compute, "link": in_and_out, "memory": link - in_and_out}
    return Cost(cycles, sent + received, seconds)
