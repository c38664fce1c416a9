"""The cheapest way to take a board from the frame that it holds to the next one."""

from dataclasses import dataclass

import numpy as np

from cnnc.compiler.maps import Map
from cnnc.compiler.reach import TILE
from cnnc.compiler.skipping import SkipPlan
from cnnc.compiler.stage import Routine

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


def update(plan: SkipPlan, frame: np.ndarray, held: np.ndarray | None) -> Work:
    """Sending and computing each fall back to the whole frame where that costs less."""
    placements, graph = plan.stage.placements, plan.stage.graph
    source, routine = placements[graph.input], plan.stage.routine
    tiles = runs = None
    marks: list[Request] = []
    positions: dict[Map, np.ndarray] = {}
    if held is not None:
        changed = changed_tiles(frame, held, 0)
        runs = runs_of(changed, TILE * source.depth)
        unchanged = changed.size - np.count_nonzero(changed)
        saved = (unchanged * TILE**2 * source.depth - len(runs) * BLOCK_STRUCT.size) * source.planes
        marked = runs_of(changed, 1, gap=BLOCK_STRUCT.size)
        masked, reached = plan.update(changed)
        marks_pay = saved > len(marked) * BLOCK_STRUCT.size + marked[:, 2].sum()
        if marks_pay and masked.cycles < routine.cycles:
            tiles, routine, positions = changed, masked, reached
            marks = Transfer(plan.tiles, marked).write(changed.view(np.uint8)[None])
        runs = runs if saved > 0 else None

    reads = [
        Transfer(
            placements[map], runs_of(positions[map], source.lanes) if map in positions else None
        )
        for map in graph.outputs
    ]
    writes = Transfer(source, runs, band=TILE).write(source.to_planes(frame))
    return Work(writes + marks, routine, reads, tiles)
