"""A stage is one exchange with the board. Here jobs are packed into stages, with their weights."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from cnnc.hw.config import TABLE_COUNT, EngineConfig
from cnnc.hw.isa import PROGRAM_WORD_BYTES
from cnnc.hw.protocol import Op

from .jobs import IDENTITY_TABLE, Job, Kernel
from .placement import Placement

_PAGED_PROGRAM_WORDS = 1024
"""What a compact engine sets aside for its program, if that comes in parts."""


@dataclass(frozen=True)
class Room:
    """Maps fill the memory from the bottom, and weights from the top in the order of their use.

    The ``held`` bytes of a frame that stays on chip lie between the two.
    """

    config: EngineConfig
    program_words: int
    resident: int = 0
    """Bytes of weights that stay on chip. With none, all are paged."""
    held: int = 0

    @classmethod
    def paging(cls, config: EngineConfig, jobs: Iterable[Job]) -> "Room":
        longest = max((job.program_words for job in jobs), default=0)
        words = max(longest, _PAGED_PROGRAM_WORDS) if config.compact else config.program_words
        return cls(config, words)

    def with_program(self, jobs: Iterable[Job]) -> "Room":
        """With as much of that program on chip as may be."""
        words = sum(job.program_words for job in jobs)
        return replace(self, program_words=min(words, self.config.program_words))

    @property
    def top(self) -> int:
        top = self.config.memory_beside(self.program_words)
        return top - top % (2 * self.config.lanes)

    def for_maps(self, used: int) -> int:
        """A job may not write to a segment with weights that it ``used``, but may to others."""
        below = self.top - used
        beside = self.top - max(used, self.resident) - self.held
        return min(below - below % self.config.weights_alignment, beside)

    def for_weights(self, maps: int) -> tuple[int, int]:
        """The most that may be used, and loaded."""
        loaded = self.top - maps - self.held
        return min(self.top - maps - -maps % self.config.weights_alignment, loaded), loaded


def weight_bytes(jobs: Iterable[Job]) -> int:
    return sum(map(len, {job.kernel.encoded for job in jobs}))


@dataclass(frozen=True)
class Routine:
    """``count`` instructions from program word ``entry``, which take ``cycles``."""

    entry: int
    count: int
    cycles: int


@dataclass(eq=False)
class Page:
    """What one of the engine's three memories holds for a while. Weights grow downwards."""

    op: Op
    address: int = 0
    size: int = 0
    places: dict[bytes, int] = field(default_factory=dict)

    def place(self, blob: bytes) -> int:
        if blob not in self.places:
            downwards = self.op == Op.WRITE
            self.address -= len(blob) * downwards
            self.places[blob] = self.address if downwards else self.size
            self.size += len(blob)
        return self.places[blob]

    def size_with(self, blobs: Iterable[bytes]) -> int:
        return self.size + sum(len(blob) for blob in set(blobs) if blob not in self.places)

    @property
    def data(self) -> bytes:
        return b"".join(sorted(self.places, key=self.places.__getitem__))


@dataclass(frozen=True, eq=False)
class Stage:
    """The host loads those of the pages that are not there, then writes, runs and reads."""

    weights: Page
    tables: Page
    program: Page
    entry: int
    writes: tuple[Placement, ...]
    jobs: tuple[Job, ...]
    reads: tuple[Placement, ...]
    maps: tuple[Placement, ...]
    """The room of each map that it uses, for the listing."""

    @property
    def pages(self) -> tuple[Page, Page, Page]:
        return self.weights, self.tables, self.program

    @cached_property
    def routine(self) -> Routine:
        return self.part(0, len(self.jobs))

    def part(self, first: int, end: int) -> Routine:
        entry = self.entry + sum(job.program_words for job in self.jobs[:first])
        # The first instruction is fetched during a drain of its own.
        drain = self.jobs[0].config.drain_cycles
        return Routine(entry, end - first, drain + sum(x.cycles() for x in self.jobs[first:end]))

    def listing(self) -> dict[str, Any]:
        return {
            "maps": [
                {"name": p.map.name, "shape": p.map.shape, "address": p.address, "bytes": p.size}
                for p in sorted(self.maps, key=lambda p: p.address)
            ],
            "weights": {"address": self.weights.address, "bytes": self.weights.size},
            "instructions": [
                {
                    "layer": job.layer.name if job.layer else "",
                    "rows": job.rows,
                    "columns": job.columns,
                    "groups": job.groups,
                    "steps": job.steps,
                    "batch": job.batch,
                    "cycles": job.cycles(),
                }
                for job in self.jobs
            ],
        }


@dataclass(frozen=True)
class Band:
    """What the host writes, what the engine then does, and what the host then reads."""

    writes: Sequence[Placement]
    jobs: Sequence[Job]
    reads: Sequence[Placement]


class Linker:
    """A stage ends where the host has a map to move, and where a memory is full."""

    def __init__(self, room: Room) -> None:
        self.room, self.stages = room, list[Stage]()
        self._weights, self._tables = Page(Op.WRITE, room.top), Page(Op.WRITE_TABLES)
        self._program = Page(Op.WRITE_PROGRAM)
        self._spare = self._largest_page = room.top
        self._parts: dict[tuple[Kernel, int], list[Kernel]] = {}
        self._writes: list[Placement] = []
        self._jobs: list[Job] = []
        self._code = bytearray()
        self._maps: dict[int, Sequence[Placement]] = {}

    def add(self, bands: Sequence[Band], maps: Sequence[Placement], maps_end: int) -> None:
        """The bands of a run of layers, which keep their weights and tables if those fit."""
        most, self._spare = self.room.for_weights(maps_end)
        self._make_room([job for band in bands for job in band.jobs], most)
        for band in bands:
            if band.writes:
                self.close()
            self._writes += band.writes
            for job in (part for whole in band.jobs for part in self._fitting(whole, most)):
                self._make_room([job], most)
                words = len(self._code) // PROGRAM_WORD_BYTES + job.program_words
                if words > self.room.program_words:
                    self.close()
                table = self._tables.place(job.table) // len(IDENTITY_TABLE)
                self._code += job.encode(self._weights.place(job.kernel.encoded), table)
                self._jobs.append(job)
                self._maps[id(maps)] = maps
            if band.reads:
                self.close(band.reads)

    def close(self, reads: Sequence[Placement] = ()) -> None:
        if not self._jobs:
            if reads:
                self.stages[-1] = replace(self.stages[-1], reads=(*self.stages[-1].reads, *reads))
            return
        code = bytes(self._code)
        if self._program.size_with([code]) > self.room.program_words * PROGRAM_WORD_BYTES:
            self._program = Page(Op.WRITE_PROGRAM)
        entry = self._program.place(code) // PROGRAM_WORD_BYTES
        maps = dict.fromkeys(map for maps in self._maps.values() for map in maps)
        lists = tuple(self._writes), tuple(self._jobs), tuple(reads), tuple(maps)
        self.stages.append(Stage(self._weights, self._tables, self._program, entry, *lists))
        self._writes, self._jobs, self._code, self._maps = [], [], bytearray(), {}

    def _make_room(self, jobs: Sequence[Job], most: int) -> None:
        self._largest_page = min(self._largest_page, self._spare)
        size = self._weights.size_with(job.kernel.encoded for job in jobs)
        if size > min(most, self._largest_page):
            self.close()
            self._weights, self._largest_page = Page(Op.WRITE, self.room.top), self._spare
        if self._tables.size_with(job.table for job in jobs) > TABLE_COUNT * len(IDENTITY_TABLE):
            self.close()
            self._tables = Page(Op.WRITE_TABLES)

    def _fitting(self, job: Job, most: int) -> Iterator[Job]:
        """The job, a few groups at a time if its weights are more than ``most`` bytes."""
        kernel = job.kernel
        if kernel.size <= most:
            yield job
            return
        count = most // kernel.group_bytes
        starts = range(0, kernel.groups, count)
        if (kernel, count) not in self._parts:
            self._parts[kernel, count] = [kernel.part(slice(x, x + count)) for x in starts]
        yield from map(job.part, starts, self._parts[kernel, count])
