"""The cheapest way to take a board from the frame that it holds to the next one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cnnc.compiler.maps import Map
from cnnc.compiler.reach import TILE
from cnnc.compiler.skipping import SkipPlan
from cnnc.compiler.stage import Routine, Stage

from .changes import changed_tiles
from .packets import BLOCK_STRUCT, Request
from .transfers import Transfer, runs_of


@dataclass(frozen=True)
class Work:
    """One exchange with the board."""

    writes: list[Request]
    routine: Routine
    reads: list[Transfer]
    tiles: np.ndarray | None = None
    """The input tiles that it works from, or None for all of them."""


def whole(stage: Stage, maps: Mapping[Map, np.ndarray]) -> Work:
    """``maps`` are those that the stage writes parts of."""
    writes = [
        request
        for part in stage.writes
        for request in Transfer(part).write(part.to_planes(maps[part.region.map][part.index]))
    ]
    return Work(writes, stage.routine, list(map(Transfer, stage.reads)))


def update(plan: SkipPlan, frame: np.ndarray, held: np.ndarray | None) -> Work:
    """Sending and computing each fall back to the whole frame where that costs less."""
    (source,), routine = plan.stage.writes, plan.stage.routine
    tiles = runs = None
    marks: list[Request] = []
    positions: dict[Map, np.ndarray] = {}
    if held is not None:
        changed = changed_tiles(frame, held, 0)
        runs = runs_of(changed, TILE * source.depth)
        unchanged = changed.size - np.count_nonzero(changed)
        saved = (unchanged * TILE**2 * source.depth - len(runs) * BLOCK_STRUCT.size) * source.planes
        if plan.masking:
            marked = runs_of(changed, 1, gap=BLOCK_STRUCT.size)
            masked, reached = plan.masking.update(changed)
            marks_pay = saved > len(marked) * BLOCK_STRUCT.size + marked[:, 2].sum()
            if marks_pay and masked.cycles < routine.cycles:
                tiles, routine, positions = changed, masked, reached
                marks = Transfer(plan.masking.tiles, marked).write(changed.view(np.uint8)[None])
        runs = runs if saved > 0 else None

    reads = [
        Transfer(x, runs_of(positions[x.map], x.lanes) if x.map in positions else None)
        for x in plan.stage.reads
    ]
    writes = Transfer(source, runs, band=TILE).write(source.to_planes(frame))
    return Work(writes + marks, routine, reads, tiles)
