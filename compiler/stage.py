"""A stage is a series of layers that fit on the chip together, ready to load."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from cnnc.hw.config import TABLE_COUNT, EngineConfig

from .graph import FixedLayer, Graph
from .jobs import DoesNotFit, Job
from .maps import Map
from .placement import Placement, allocate, ceil_div, end_address, shapes
from .tiling import layer_jobs


@dataclass(frozen=True)
class Routine:
    """``count`` instructions from program word ``entry``, which take ``cycles``."""

    entry: int
    count: int
    cycles: int


@dataclass(frozen=True)
class Image:
    """What the host loads into the three memories."""

    weights_address: int
    weights: bytes
    program: bytes
    tables: bytes


@dataclass(frozen=True, eq=False)
class Stage:
    graph: Graph[FixedLayer]
    inputs: tuple[Map, ...]
    placements: dict[Map, Placement]
    jobs: tuple[list[Job], ...]
    """For each layer."""
    image: Image

    @cached_property
    def routine(self) -> Routine:
        return routine([job for jobs in self.jobs for job in jobs], entry=0)

    def layer_routine(self, index: int) -> Routine:
        before = (job.program_words for jobs in self.jobs[:index] for job in jobs)
        return routine(self.jobs[index], entry=sum(before))

    def listing(self) -> dict[str, Any]:
        return {
            "maps": [
                {"name": p.map.name, "shape": p.map.shape, "address": p.address, "bytes": p.size}
                for p in sorted(self.placements.values(), key=lambda p: p.address)
            ],
            "weights": {"address": self.image.weights_address, "bytes": len(self.image.weights)},
            "instructions": [
                {
                    "layer": layer.name,
                    "rows": job.rows,
                    "columns": job.columns,
                    "groups": job.groups,
                    "steps": len(job.pairs) * len(job.sums),
                    "batch": job.batch,
                    "cycles": job.cycles(),
                }
                for layer, jobs in zip(self.graph.layers, self.jobs, strict=True)
                for job in jobs
            ],
        }


def routine(jobs: list[Job], *, entry: int) -> Routine:
    # The first instruction is fetched during a drain of its own.
    cycles = jobs[0].config.drain_cycles + sum(job.cycles() for job in jobs)
    return Routine(entry, len(jobs), cycles)


def tile(
    config: EngineConfig, graph: Graph[FixedLayer], placements: dict[Map, Placement]
) -> tuple[tuple[list[Job], ...], bytes]:
    """The jobs of each layer, and the tables that they use. Table 0 changes nothing."""
    identity = np.arange(256, dtype=np.uint8)
    tables = {identity.tobytes(): 0}
    jobs = []
    for layer in graph.layers:
        table = (identity if layer.table is None else layer.table).tobytes()
        jobs.append(layer_jobs(config, layer, placements, tables.setdefault(table, len(tables))))
    if len(tables) > TABLE_COUNT:
        raise DoesNotFit(f"it needs more than {TABLE_COUNT - 1} activation tables")
    return tuple(jobs), b"".join(tables)


def link(config: EngineConfig, jobs: list[Job], tables: bytes, *, maps_end: int) -> Image:
    if (words := sum(job.program_words for job in jobs)) > config.program_words:
        raise DoesNotFit(f"its program is longer than {config.program_words} words")
    start = ceil_div(maps_end, config.weights_alignment) * config.weights_alignment
    # Jobs that differ only in their region or mask share weights.
    blobs = [job.encode_weights() for job in jobs]
    distinct = list(dict.fromkeys(blobs))
    *addresses, end = accumulate(map(len, distinct), initial=start)
    if end > config.memory_beside(words):
        raise DoesNotFit(
            f"it needs {maps_end:,} bytes of maps and {end - start:,} of weights, "
            f"and the engine has {config.segments} segments of {config.segment_bytes:,}"
        )
    address = dict(zip(distinct, addresses, strict=True))
    program = (job.encode_program(address[blob]) for job, blob in zip(jobs, blobs, strict=True))
    return Image(start, b"".join(distinct), b"".join(program), tables)


def plan_stage(config: EngineConfig, graph: Graph[FixedLayer]) -> Stage:
    """Its inputs are the maps that its layers read and do not make."""
    made = {layer.output for layer in graph.layers}
    read = (map for layer in graph.layers for map in layer.sources)
    inputs = list(dict.fromkeys(map for map in read if map not in made))
    placements = allocate(graph, shapes(graph, inputs, config.lanes))
    if (
        maps_end := end_address(placements.values())
    ) > config.memory_bytes - config.weights_alignment:
        raise DoesNotFit(f"its maps need {maps_end:,} bytes")
    jobs, tables = tile(config, graph, placements)
    image = link(config, [job for layer in jobs for job in layer], tables, maps_end=maps_end)
    return Stage(graph, tuple(inputs), placements, jobs, image)
