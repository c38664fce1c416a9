"""Pins each lane's multipliers and RAMs to a vertical strip of the chip.

Activations then run across the chip, and weights and sums run down it. Left to itself the placer
needs a third more wire, and routing does not finish in useful time.
"""

import re
from dataclasses import dataclass
from typing import Any

from .boards import Board
from .config import EngineConfig


@dataclass(frozen=True)
class Sites:
    """Each row has a block of four multipliers, or of four RAMs, at each of ``columns``."""

    columns: tuple[int, ...]
    multiplier_rows: tuple[int, ...]
    ram_rows: tuple[int, ...]
    reset: str
    """A flip-flop among the control logic, which settles below the lanes."""


ECP5_85F = Sites(
    columns=(4, 13, 22, 31, 40, 49, 58, 69, 78, 87, 96, 105, 114),
    multiplier_rows=(10, 34, 58),
    ram_rows=(22, 46, 70, 82),
    reset="X62/Y76/SLICEA.FF0",
)


def sites_for(board: Board) -> Sites | None:
    """None where the placer does well enough by itself, or the strips would not fit."""
    engine = board.engine
    fits = engine.lanes == 16 and engine.hard_columns <= 8 and engine.segments <= 5
    return ECP5_85F if fits and "-85F" in board.part else None


def place_cells(module: dict[str, Any], config: EngineConfig, sites: Sites) -> None:
    """Gives a ``BEL`` to the lanes' cells in a Yosys netlist. The spare chain is in the middle."""
    across = 4 * len(sites.columns)
    width, middle = across // (config.lanes + 1), config.lanes // 2

    def site(lane: int | None, index: int) -> tuple[int, int, int]:
        """The row, block and place in the block of a strip's ``index``-th cell from the top."""
        left = middle * width if lane is None else lane * width
        if lane is not None and lane >= middle:
            left += across - config.lanes * width
        block, place = divmod(left + index % width, 4)
        return index // width, sites.columns[block], place

    def multiplier(lane: int | None, index: int) -> str:
        row, block, place = site(lane, index)
        offset = (0, 1, 4, 5)[place]
        return f"X{block + offset}/Y{sites.multiplier_rows[row]}/MULT18_{offset}"

    def ram(lane: int, index: int) -> str:
        row, block, place = site(lane, index)
        return f"X{block + 2 * place}/Y{sites.ram_rows[row]}/EBR{place}"

    rules: dict[str, Any] = {
        r"requantiser(\d+)\.": lambda lane: multiplier(lane, 0),
        r"lane(\d+)\.multiplier(\d+)\.": lambda lane, column: multiplier(lane, 1 + column),
        r"spare\.multiplier(\d+)\.": lambda column: multiplier(None, 1 + column),
        r"activation(\d+)\.": lambda lane: ram(lane, 0),
        r"column(\d+)_(\d)_segment(\d+)\.": lambda lane, odd, segment: ram(
            lane, 1 + odd * config.segments + segment
        ),
    }
    for name, cell in module["cells"].items():
        # Else the reset's last register drifts away, and is the slowest path on the chip.
        if cell["connections"].get("Q") == module["netnames"]["core.reset"]["bits"][-1:]:
            cell["attributes"]["BEL"] = sites.reset
        if cell["type"] in ("MULT18X18D", "DP16KD"):
            for pattern, rule in rules.items():
                if found := re.search(pattern, name):
                    cell["attributes"]["BEL"] = rule(*map(int, found.groups()))
