"""Runs a schedule on whatever is at the end of a link: a board, or its RTL."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cnnc.compiler.maps import Map
from cnnc.compiler.schedule import Page, Schedule
from cnnc.compiler.skipping import SkipPlan
from cnnc.compiler.stage import Stage
from cnnc.hw.errors import CheckFailed
from cnnc.hw.identity import engine_id
from cnnc.hw.protocol import COUNTER_BYTES, Op

from .link import Link, LinkError
from .packets import Request
from .transfers import Transfer, write_bytes
from .updates import Work, update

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


def _load_requests(stage: Stage) -> list[Request]:
    image = stage.image
    return [
        *write_bytes(Op.WRITE, image.weights_address, image.weights),
        *write_bytes(Op.WRITE_PROGRAM, 0, image.program),
        *write_bytes(Op.WRITE_TABLES, 0, image.tables),
    ]


def input_requests(page: Page, maps: Mapping[Map, np.ndarray]) -> list[Request]:
    requests = []
    for part in page.stage.inputs:
        region, placement = page.region(part), page.stage.placements[part]
        values = maps[region.map][region.index(part)]
        requests += Transfer(placement).write(placement.to_planes(values))
    return requests


class Driver:
    """Loads the model on first use. After a fault on the link it reloads, and redoes the frame."""

    def __init__(self, schedule: Schedule, link: Link, *, attempts: int = 3) -> None:
        self.schedule, self.link, self._attempts = schedule, link, attempts
        self.totals = Totals()
        self._connected = False
        self._loaded: Stage | None = None
        self._held: np.ndarray | None = None
        """The frame that the board's resident maps, and our copies of its outputs, come from."""
        self._planes: dict[Map, np.ndarray] = {}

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
        wanted, found = engine_id(self.schedule.config), self.link.hello(self.schedule.cycles)
        if found != wanted:
            raise CheckFailed(
                f"{self.link.name} has engine {found}, and this cnnc needs {wanted}; "
                "run cnnc build, and flash the new bitstream"
            )
        self._loaded = None

    def load(self, stage: Stage) -> None:
        if self._loaded is not stage:
            # Bands of one layer have the same weights, which are most of an image.
            there = set(_load_requests(self._loaded)) if self._loaded else set()
            self._loaded = self._held = None
            self.link.exchange(
                [request for request in _load_requests(stage) if request not in there]
            )
            self._loaded = stage

    def _count(self, frame: np.ndarray, plan: SkipPlan | None) -> Answer:
        link, totals = self.link, self.totals
        stage = plan.stage if plan else self.schedule.pages[0].stage
        if not self.schedule.paged and self._loaded is not stage:
            before = link.bytes_sent
            log.info("loading the model")
            self.load(stage)
            if plan:
                link.exchange(
                    list(write_bytes(Op.WRITE, plan.tiles.address, bytes(plan.tiles.size)))
                )
            totals.load_bytes += link.bytes_sent - before

        sent, received = link.bytes_sent, link.bytes_received
        answer = self._update(frame, plan) if plan else self._run_pages(frame)
        totals.cycles += answer.cycles
        totals.bytes_sent += link.bytes_sent - sent
        totals.bytes_received += link.bytes_received - received
        return answer

    def _run_pages(self, frame: np.ndarray) -> Answer:
        maps, cycles = {self.schedule.input: frame}, 0
        for page in self.schedule.pages:
            stage = page.stage
            self.load(stage)
            for part in stage.inputs:
                self._run_host_steps(page.region(part).map, maps)
            reads = [Transfer(stage.placements[map]) for map in stage.graph.outputs]
            answer = self.execute(page, Work(input_requests(page, maps), stage.routine, reads))
            cycles += answer.cycles
            for part, values in answer.maps.items():
                region = page.region(part)
                if region.map not in maps:
                    maps[region.map] = np.zeros(region.map.shape, values.dtype)
                maps[region.map][region.index(part)] = values
        return Answer(maps, cycles)

    def _run_host_steps(self, wanted: Map, maps: dict[Map, np.ndarray]) -> None:
        if wanted not in maps:
            step = self.schedule.steps[wanted]
            for source in step.sources:
                self._run_host_steps(source, maps)
            maps[wanted] = step.run_stored([maps[source][None] for source in step.sources])[0]

    def _update(self, frame: np.ndarray, plan: SkipPlan) -> Answer:
        answer = self.execute(Page(plan.stage, {}), update(plan, frame, self._held))
        self._held = frame.copy()
        return answer

    def execute(self, page: Page, work: Work) -> Answer:
        """Write, run and read in one exchange, so that the link's latency is paid once."""
        writes, routine, reads = work.writes, work.routine, work.reads
        run = Request(
            Op.RUN, routine.entry, routine.count, reply_bytes=COUNTER_BYTES, cycles=routine.cycles
        )
        asked = [read.read() for read in reads]
        requests = [*writes, run, *(request for some in asked for request in some)]
        replies = iter(self.link.exchange(requests)[len(writes) :])
        cycles, maps = int.from_bytes(next(replies), "little"), {}
        for read, some in zip(reads, asked, strict=True):
            placement = read.placement
            shape = (placement.planes, placement.map.height, placement.row_bytes)
            if placement.map not in self._planes or self._planes[placement.map].shape != shape:
                self._planes[placement.map] = np.zeros(shape, np.uint8)
            planes = self._planes[placement.map]
            read.unpack(b"".join(next(replies) for _ in some), planes)
            maps[placement.map] = placement.from_planes(planes).copy()
        return Answer(maps, cycles, work.tiles)
