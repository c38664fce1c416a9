"""Runs a schedule on whatever is at the end of a link: a board, or its RTL."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cnnc.compiler.maps import Map
from cnnc.compiler.schedule import Schedule
from cnnc.compiler.skipping import SkipPlan
from cnnc.compiler.stage import Page, Stage
from cnnc.hw.protocol import COUNTER_BYTES, Op

from .link import Link, LinkError
from .packets import Request
from .transfers import write_bytes
from .updates import Work, update, whole

_STAGES_A_MESSAGE = 50

log = logging.getLogger(__name__)


@dataclass
class Totals:
    """``load_bytes`` is the model. The other bytes are those of frames, headers included."""

    cycles: int = 0
    load_bytes: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0


@dataclass(frozen=True)
class Answer:
    maps: dict[Map, np.ndarray]
    cycles: int
    tiles: np.ndarray | None = None
    """The input tiles that were worked from, or None if all of them were."""


class Driver:
    """Loads the model on first use. If the board was reset it reloads, and redoes the frame."""

    def __init__(self, schedule: Schedule, link: Link, *, attempts: int = 3) -> None:
        self.schedule, self.link, self._attempts = schedule, link, attempts
        self.totals = Totals()
        self._connected = False
        self._steps = {step.output: step for step in schedule.graph.steps}
        self._loaded: tuple[Page, ...] = ()
        self._held: np.ndarray | None = None
        """The frame that the board's resident maps, and our copies of its outputs, come from."""
        self._outputs: list[np.ndarray] = []

    def run(self, frame: np.ndarray, *, skip: bool = False) -> Answer:
        """With ``skip``, only what differs from the last frame is sent, computed and read.

        The answer is the same either way.
        """
        plan = self.schedule.skipping if skip else None
        attempts = self._attempts
        while True:
            self._connect()
            # Until this frame is through, the board's state is unknown.
            self._connected = False
            try:
                answer = self._count(frame, plan)
            except LinkError as error:
                if not (attempts := attempts - 1):
                    raise
                log.warning("%s; starting the frame again", error)
            else:
                self._connected = True
                return answer

    def _connect(self) -> None:
        if self._connected:
            return
        self.link.connect(self.schedule.config, self.schedule.cycles)
        self._loaded = ()

    def _loads(self, pages: Iterable[Page]) -> list[Request]:
        missing = (page for page in pages if page not in self._loaded)
        return [x for page in missing for x in write_bytes(page.op, page.address, page.data)]

    def _count(self, frame: np.ndarray, plan: SkipPlan | None) -> Answer:
        link, totals = self.link, self.totals
        stages = [plan.stage] if plan else self.schedule.stages
        # Pages that no stage replaces are the model, and the others belong to the frame.
        lasting = [x for x in stages[0].pages if x in stages[-1].pages] if stages else []
        if loads := self._loads(lasting):
            before = link.bytes_sent
            log.info("loading the model")
            if tiles := plan and plan.masking and plan.masking.tiles:
                loads += write_bytes(Op.WRITE, tiles.address, bytes(tiles.size))
            link.exchange(loads)
            self._loaded, self._held = tuple(lasting), None
            totals.load_bytes += link.bytes_sent - before

        sent, received = link.bytes_sent, link.bytes_received
        answer = self._update(frame, plan) if plan else self._run_stages(frame)
        totals.cycles += answer.cycles
        totals.bytes_sent += link.bytes_sent - sent
        totals.bytes_received += link.bytes_received - received
        return answer

    def _run_stages(self, frame: np.ndarray) -> Answer:
        maps, cycles = {self.schedule.graph.input: frame}, 0
        for index, stage in enumerate(self.schedule.stages, 1):
            if index % _STAGES_A_MESSAGE == 0:
                log.info("stage %d of %d", index, len(self.schedule.stages))
            for part in stage.writes:
                self._run_host_steps(part.region.map, maps)
            counted, planes = self.execute(stage, whole(stage, maps))
            cycles += counted
            for part, data in zip(stage.reads, planes, strict=True):
                if part.region.map not in maps:
                    maps[part.region.map] = np.zeros(part.region.map.shape, part.dtype)
                maps[part.region.map][part.index] = part.from_planes(data)
        return Answer(maps, cycles)

    def _run_host_steps(self, wanted: Map, maps: dict[Map, np.ndarray]) -> None:
        if wanted not in maps:
            step = self._steps[wanted]
            for source in step.sources:
                self._run_host_steps(source, maps)
            maps[wanted] = step.run_stored([maps[source][None] for source in step.sources])[0]

    def _update(self, frame: np.ndarray, plan: SkipPlan) -> Answer:
        stage, held = plan.stage, self._held
        work = update(plan, frame, held)
        cycles, self._outputs = self.execute(stage, work, [] if held is None else self._outputs)
        self._held = frame.copy()
        read = zip(stage.reads, self._outputs, strict=True)
        return Answer({x.map: x.from_planes(data).copy() for x, data in read}, cycles, work.tiles)

    def execute(
        self, stage: Stage, work: Work, planes: Sequence[np.ndarray] = ()
    ) -> tuple[int, list[np.ndarray]]:
        """Load, write, run and read in one exchange, so that the link's latency is paid once.

        Gives the cycles and the planes of each read. Those that it is given are brought up to date.
        """
        writes, routine = self._loads(stage.pages) + work.writes, work.routine
        self._loaded, self._held = stage.pages, None
        run = Request(
            Op.RUN, routine.entry, routine.count, reply_bytes=COUNTER_BYTES, cycles=routine.cycles
        )
        asked = [read.read() for read in work.reads]
        requests = [*writes, run, *(request for some in asked for request in some)]
        replies = iter(self.link.exchange(requests)[len(writes) :])
        cycles = int.from_bytes(next(replies), "little")
        planes = list(planes) or [read.blank() for read in work.reads]
        for read, some, data in zip(work.reads, asked, planes, strict=True):
            read.unpack(b"".join(next(replies) for _ in some), data)
        return cycles, planes
