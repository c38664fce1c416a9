"""Proves the RTL bit-exact against the reference, and finds the layer at fault if it is not."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from cnnc.compiler.graph import FixedLayer, Graph
from cnnc.compiler.maps import Map
from cnnc.compiler.reference import Reference
from cnnc.runtime.driver import Driver
from cnnc.runtime.transfers import Transfer
from cnnc.runtime.updates import Work, whole

_MOST_COMPARED = 1 << 19
"""Reading a byte takes four cycles, so more than this is only read to find a known fault."""

log = logging.getLogger(__name__)


@dataclass
class Verdict:
    """``mismatches`` counts output values, and ``cycles`` has the counter of each frame."""

    frames: int = 0
    mismatches: int = 0
    cycles: list[int] = field(default_factory=list)
    first_mismatch: str | None = None


def check(
    graph: Graph[FixedLayer], driver: Driver, frames: Iterable[np.ndarray], *, skip: bool = False
) -> Verdict:
    """Runs the frames back to back, and compares every map that comes back.

    A second pass goes a layer at a time and compares the maps that stay on chip too. It names the
    first wrong layer, and in a small model it also looks for faults that the outputs hide.
    """
    reference, verdict = Reference(graph), Verdict()
    suspect: tuple[int, dict[Map, np.ndarray]] | None = None
    for index, frame in enumerate(frames):
        log.info("simulating frame %d", index)
        expected = {map: values[0] for map, values in reference.run(frame[None]).items()}
        answer = driver.run(frame, skip=skip)
        counts = {map: np.count_nonzero(x != expected[map]) for map, x in answer.maps.items()}
        wrong = sum(counts[map] for map in graph.outputs) or sum(counts.values())
        if suspect is None or (wrong and not verdict.mismatches):
            suspect = index, expected
        verdict.frames += 1
        verdict.mismatches += int(wrong)
        verdict.cycles.append(answer.cycles)
    small = sum(layer.output.elements for layer in graph.layers) <= _MOST_COMPARED
    if suspect is not None and (small or verdict.mismatches):
        index, expected = suspect
        if fault := _first_fault(driver, expected):
            count, place = fault
            verdict.mismatches = verdict.mismatches or count
            verdict.first_mismatch = f"frame {index}, {place}"
        elif verdict.mismatches:
            verdict.first_mismatch = f"frame {index}: each layer is right alone, but not in series"
    return verdict


def _first_fault(driver: Driver, expected: Mapping[Map, np.ndarray]) -> tuple[int, str] | None:
    for stage in driver.schedule.stages:
        writes, first = whole(stage, expected).writes, 0
        for end, job in enumerate(stage.jobs, 1):
            part = job.completes
            if not part and end < len(stage.jobs):
                continue
            work = Work(writes, stage.part(first, end), [Transfer(part)] if part else [])
            _, planes = driver.execute(stage, work)
            writes, first = [], end
            if not (part and job.layer):
                continue
            log.info("comparing layer %s", job.layer.name)
            got, wanted = part.from_planes(planes[0]), expected[part.region.map][part.index]
            if len(wrong := np.argwhere(got != wanted)):
                place = tuple(wrong[0])
                row, column, channel = wrong[0] + part.region[1:]
                return len(wrong), (
                    f"layer {job.layer.name!r}, row {row}, column {column}, channel {channel}: "
                    f"the RTL has {got[place]}, the reference {wanted[place]}"
                )
    return None
