"""The boards that cnnc builds for."""

from dataclasses import dataclass

from .config import EngineConfig


@dataclass(frozen=True, kw_only=True)
class Board:
    """``platform`` is ``module:class`` of an amaranth-boards platform with a UART."""

    name: str
    part: str
    platform: str
    engine: EngineConfig
    clock_mhz: int
    max_baud: int
    default_baud: int = 3_000_000
    links: tuple[str, ...] = ("uart",)


ECPIX5_85F = Board(
    name="ecpix5-85f",
    part="LFE5UM5G-85F-8",
    platform="amaranth_boards.ecpix5:ECPIX585Platform",
    engine=EngineConfig(lanes=16, hard_columns=8, segments=5),
    clock_mhz=180,
    max_baud=12_000_000,
)

BOARDS = {board.name: board for board in (ECPIX5_85F,)}
DEFAULT_BOARD = ECPIX5_85F.name
