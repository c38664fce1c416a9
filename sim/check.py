"""Proves the RTL bit-exact against the reference, and finds the layer at fault if it is not."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from cnnc.compiler.graph import FixedLayer, Graph
from cnnc.compiler.maps import Map
from cnnc.compiler.reference import Reference
from cnnc.runtime.driver import Driver, input_requests
from cnnc.runtime.transfers import Transfer
from cnnc.runtime.updates import Work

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
    """Runs the frames back to back, then the first one again a layer at a time.

    The second pass compares every map, so it also finds faults that the outputs hide.
    """
    reference, verdict = Reference(graph), Verdict()
    suspect: tuple[int, dict[Map, np.ndarray]] | None = None
    for index, frame in enumerate(frames):
        log.info("simulating frame %d", index)
        expected = {map: values[0] for map, values in reference.run(frame[None]).items()}
        answer = driver.run(frame, skip=skip)
        wrong = sum(np.count_nonzero(answer.maps[map] != expected[map]) for map in graph.outputs)
        if suspect is None or (wrong and not verdict.mismatches):
            suspect = index, expected
        verdict.frames += 1
        verdict.mismatches += int(wrong)
        verdict.cycles.append(answer.cycles)
    if suspect is not None:
        index, expected = suspect
        if fault := _first_fault(driver, expected):
            count, place = fault
            verdict.mismatches = verdict.mismatches or count
            verdict.first_mismatch = f"frame {index}, {place}"
        elif verdict.mismatches:
            verdict.first_mismatch = f"frame {index}: each layer is right alone, but not in series"
    return verdict


def _first_fault(driver: Driver, expected: Mapping[Map, np.ndarray]) -> tuple[int, str] | None:
    for page in driver.schedule.pages:
        stage, writes = page.stage, input_requests(page, expected)
        driver.load(stage)
        for index, layer in enumerate(stage.graph.layers):
            log.info("comparing layer %s", layer.name)
            routine = stage.layer_routine(index)
            reads = [Transfer(stage.placements[layer.output])]
            got = driver.execute(page, Work(writes, routine, reads)).maps[layer.output]
            writes = []
            region = page.region(layer.output)
            wanted = expected[region.map][region.index(layer.output)]
            if len(wrong := np.argwhere(got != wanted)):
                row, column, channel = first = tuple(wrong[0])
                return len(wrong), (
                    f"layer {layer.name!r}, row {region.row + row}, column {column}, channel "
                    f"{region.channel + channel}: the RTL has {got[first]}, "
                    f"the reference {wanted[first]}"
                )
    return None
