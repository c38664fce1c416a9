"""The boards that cnnc builds for. Each is a short TOML file: see docs/boards.md."""

import re
import tomllib
from dataclasses import MISSING, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from .config import EngineConfig
from .errors import BadInput

GENERIC = "generic"
DEFAULT_BOARD = "ecpix5-85f"

# These go into constraint files and commands, so each must match its pattern.
Pin = Annotated[str, r"[A-Z]{0,2}\d+", "a pin such as K23"]
Pins = Annotated[str, r"([A-Z]{0,2}\d+ *)*", "pins with spaces between them"]
Nibble = Annotated[str, r"([A-Z]{0,2}\d+ +){3}[A-Z]{0,2}\d+", "four pins, lowest bit first"]
Word = Annotated[str, r"\w[\w.-]*", "one word"]
Part = Annotated[
    str, r"iCE40UP5K|LFE5U(M|M5G)?-(12|25|45|85)F-[678]", "iCE40UP5K or an ECP5 such as LFE5U-45F-6"
]


@dataclass(frozen=True, kw_only=True)
class Oscillator:
    pin: Pin
    mhz: int


@dataclass(frozen=True, kw_only=True)
class Leds:
    pins: Pins = ""
    active_low: bool = False


@dataclass(frozen=True, kw_only=True)
class Uart:
    rx: Pin
    tx: Pin
    baud: int = 3_000_000
    max_baud: int = 3_000_000


@dataclass(frozen=True, kw_only=True)
class Ethernet:
    """An RGMII PHY. ``delays_ns`` are those that the FPGA adds, to transmit and to receive."""

    tx_clock: Pin
    tx_control: Pin
    tx_data: Nibble
    rx_clock: Pin
    rx_control: Pin
    rx_data: Nibble
    delays_ns: tuple[float, float]
    rx_pull_ups: bool = False
    reset: Pin = ""


@dataclass(frozen=True, kw_only=True)
class Board:
    """With no ``part`` it is just an engine, for the user's own design and tools."""

    name: str
    engine: EngineConfig
    clock_mhz: int
    part: Part = ""
    package: Word = ""
    loader: Word = ""
    """Its name for openFPGALoader."""
    oscillator: Oscillator | None = None
    leds: Leds = Leds()
    held_high: Pins = ""
    uart: Uart | None = None
    ethernet: Ethernet | None = None
    wide_luts: bool = True
    """They need a free tile each, so in a crowded chip some land far from their neighbours."""
    seed: int = 1
    """Of the first placement to try."""

    def __post_init__(self) -> None:
        if self.part and not (self.package and self.oscillator and (self.uart or self.ethernet)):
            raise ValueError("a part needs a package, an oscillator, and a uart or ethernet")
        if self.is_ice40 and (self.ethernet or not self.engine.compact):
            raise ValueError("an iCE40 has room only for a compact engine and a uart")

    @property
    def is_ice40(self) -> bool:
        return self.part.startswith("iCE40")

    @property
    def links(self) -> tuple[str, ...]:
        """The fastest comes first."""
        return ("eth",) * bool(self.ethernet) + ("uart",) * bool(self.uart) or ("axi",)

    def summary(self) -> dict[str, object]:
        return {
            "board": self.name,
            "part": self.part,
            "clock_mhz": self.clock_mhz,
            "peak_macs": self.engine.peak_macs,
            "memory_bytes": self.engine.memory_bytes,
            "links": list(self.links),
        }


def parse_board(name: str, text: str) -> Board:
    try:
        return _convert(Board, tomllib.loads(text) | {"name": name}, "")
    except ValueError as error:
        raise BadInput(f"in the description of board {name!r}: {error}") from None


def generic_description(lanes: int, segments: int) -> str:
    """Every multiplier is left for the user's tools to infer."""
    engine = f"lanes = {lanes}, hard_columns = {lanes}, segments = {segments}"
    return f"clock_mhz = 200\nengine = {{ {engine} }}"


def _convert(kind: Any, value: Any, key: str) -> Any:
    """``value`` as the annotated ``kind``, or a ValueError that names ``key``."""
    parts = get_args(kind)
    if type(None) in parts:
        return _convert(parts[0], value, key)
    if is_dataclass(kind) and isinstance(value, dict):
        kinds = {field.name: field.type for field in fields(kind)}
        needed = [f.name for f in fields(kind) if f.default is MISSING and f.name not in value]
        causes = [f"{key} {name} is missing".strip() for name in needed]
        causes += [f"{key} {name} is not a setting".strip() for name in value if name not in kinds]
        if causes:
            raise ValueError("; ".join(causes))
        values = {k: _convert(kinds[k], v, f"{key} {k}".strip()) for k, v in value.items()}
        return kind(**values)  # type: ignore[operator]
    if get_origin(kind) is Annotated:
        if not re.fullmatch(parts[1], str(value).strip()):
            raise ValueError(f"{key} must be {parts[2]}, not {value!r}")
        return str(value).strip()
    if get_origin(kind) is tuple and isinstance(value, list) and len(value) == len(parts):
        return tuple(_convert(part, item, key) for part, item in zip(parts, value, strict=True))
    if kind is float and type(value) in (int, float):
        return float(value)
    if type(value) is not kind or (kind is int and value < (0 if "columns" in key else 1)):
        raise ValueError(f"{key} cannot be {value!r}")
    return value


def _bundled(name: str) -> Board:
    path = Path(__file__).parent / "descriptions" / f"{name}.toml"
    return parse_board(name, path.read_text("utf-8"))


BOARDS = {
    name: _bundled(name) for name in ("icebreaker", "colorlight-i9", "ulx3s-85f", DEFAULT_BOARD)
}
"""From the smallest to the largest."""
