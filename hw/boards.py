"""The boards that cnnc builds for."""

from dataclasses import dataclass

from .config import EngineConfig
from .floorplan import ECP5_85F, Sites


@dataclass(frozen=True, kw_only=True)
class Board:
    """``platform`` is ``module:class`` of an amaranth-boards platform with a UART."""

    name: str
    part: str
    platform: str
    engine: EngineConfig
    clock_mhz: int
    sites: Sites | None = None
    """Where the chip's multipliers and RAMs are. Without them the placer is left to itself."""
    max_baud: int
    default_baud: int = 3_000_000
    links: tuple[str, ...] = ("uart",)

    def summary(self) -> dict[str, object]:
        return {
            "board": self.name,
            "part": self.part,
            "clock_mhz": self.clock_mhz,
            "peak_macs": self.engine.peak_macs,
            "memory_bytes": self.engine.memory_bytes,
            "links": list(self.links),
        }


ECPIX5_85F = Board(
    name="ecpix5-85f",
    part="LFE5UM5G-85F-8",
    platform="amaranth_boards.ecpix5:ECPIX585Platform",
    engine=EngineConfig(lanes=16, hard_columns=8, segments=5),
    clock_mhz=200,
    sites=ECP5_85F,
    max_baud=12_000_000,
)

BOARDS = {board.name: board for board in (ECPIX5_85F,)}
DEFAULT_BOARD = ECPIX5_85F.name
