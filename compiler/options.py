"""What the user says about a model and its board."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from ipaddress import AddressValueError, IPv4Address
from pathlib import Path
from typing import Any

import numpy as np

from cnnc.hw.boards import BOARDS, DEFAULT_BOARD, GENERIC, Board, generic_description, parse_board
from cnnc.hw.errors import BadInput
from cnnc.hw.protocol import DEFAULT_IP, READ_CYCLES, Connection

from .heads import Detection, parse_detection
from .maps import Encoding

SLOWEST_BAUD = 9600
_LONGEST_DELAY_NS = 3.175
"""127 taps of the ECP5's delay cell."""


def board_options(board: str | Path, lanes: int | None, segments: int | None) -> dict[str, str]:
    """The fields of ``Options`` for a board's name, or for the path of its description."""
    if board == GENERIC:
        return {"board": GENERIC, "description": generic_description(lanes or 8, segments or 8)}
    if lanes or segments:
        raise BadInput(f"--lanes and --segments are for --board {GENERIC}")
    path = Path(board)
    if path.suffix.lower() != ".toml":
        return {"board": str(board)}
    try:
        return {"board": path.stem, "description": path.read_text("utf-8-sig") + "\n"}
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not TOML in UTF-8") from None


def parse_shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.lower().split("x"))
    except ValueError:
        raise BadInput(f"{text!r} is not a shape such as 1x3x240x320") from None


@dataclass(frozen=True, kw_only=True)
class Options:
    """``mean`` and ``std`` are in pixel units, in the order of the model's channels."""

    board: str = DEFAULT_BOARD
    description: str = ""
    """Of a board that is not bundled, so that the folder stands alone."""
    link: str = ""
    baud: int = 0
    ip: str = DEFAULT_IP
    rgmii_delays: tuple[float, ...] = ()
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False
    input_shape: tuple[int, ...] | None = None
    detection: Detection | None = None

    def __post_init__(self) -> None:
        if not self.description and self.board not in BOARDS:
            raise BadInput(
                f"there is no board {self.board!r}; choose from {', '.join([*BOARDS, GENERIC])}, "
                "or pass a .toml file that describes yours"
            )
        board, uart = self.target, self.target.uart
        object.__setattr__(self, "link", self.link or board.links[0])
        object.__setattr__(self, "baud", self.baud or (uart.baud if uart else 0))
        if self.link not in board.links:
            raise BadInput(f"cnnc has no {self.link} link for {board.name}; use {board.links[0]}")
        if uart and not SLOWEST_BAUD <= self.baud <= uart.max_baud:
            raise BadInput(f"--baud must be {SLOWEST_BAUD} to {uart.max_baud} on {board.name}")
        try:
            address = IPv4Address(self.ip)
        except AddressValueError:
            raise BadInput(f"--ip must be like {DEFAULT_IP}, not {self.ip!r}") from None
        if address.is_multicast or address.is_unspecified or address.is_reserved:
            raise BadInput(f"--ip must be the address of one device, and {address} is not")
        delays = self.connection.rgmii_delays
        if len(delays) != 2 or not all(0 <= delay <= _LONGEST_DELAY_NS for delay in delays):
            raise BadInput(f"the RGMII delays are two times of 0 to {_LONGEST_DELAY_NS} ns")

    @cached_property
    def target(self) -> Board:
        return parse_board(self.board, self.description) if self.description else BOARDS[self.board]

    @property
    def connection(self) -> Connection:
        """All that the bitstream needs to know besides its board."""
        ethernet = self.target.ethernet
        if not ethernet or self.link != "eth":
            return Connection(baud=self.baud)
        delays = self.rgmii_delays or ethernet.delays_ns
        return Connection(baud=self.baud, ip=self.ip, rgmii_delays=tuple(map(float, delays)))

    def link_seconds(self, sent: float, received: float, read: float, link: str = "") -> float:
        """The time for so many bytes each way. ``read`` counts those received before packing."""
        clock = self.target.clock_mhz * 1e6
        rate = self.connection.bytes_a_second(link or self.link, clock)
        return sent / rate + max(received / rate, read * READ_CYCLES / clock)

    def with_metadata(self, metadata: Mapping[str, str]) -> "Options":
        """What the options leave open, the model's own ``cnnc.*`` metadata may say."""

        def value(key: str) -> Any:
            try:
                return json.loads(metadata.get(key, "[]"))
            except ValueError:
                raise BadInput(f"the model's metadata {key} is not JSON") from None

        def numbers(key: str) -> tuple[float, ...]:
            values = np.ravel(np.array(value(key), object))
            if not all(isinstance(number, int | float) for number in values):
                raise BadInput(f"the model's metadata {key} is not a list of numbers")
            return tuple(map(float, values))

        options = self
        if not self.std:
            options = replace(self, mean=self.mean or numbers("cnnc.mean"), std=numbers("cnnc.std"))
        if self.input_shape is None and "cnnc.input_shape" in metadata:
            options = replace(options, input_shape=parse_shape(metadata["cnnc.input_shape"]))
        if self.detection is None and "cnnc.decode" in metadata:
            detection = parse_detection(value("cnnc.decode"), "the model's metadata cnnc.decode")
            options = replace(options, detection=detection)
        return options

    def pixel_encoding(self, channels: int) -> Encoding | None:
        """How the camera's own bytes stand for the model's input, if that is known."""
        if not self.std:
            if self.mean:
                raise BadInput("--mean needs --std as well; pass --std 1 if nothing divides")
            return None
        if channels not in (1, 3):
            raise BadInput(f"--std is for grey or colour images; the input has {channels} channels")
        for flag, values in (("--mean", self.mean), ("--std", self.std)):
            if len(values) not in (0, 1, channels):
                raise BadInput(f"{flag} has {len(values)} values for {channels} input channels")
        mean, std = (np.resize(values or 0.0, channels) for values in (self.mean, self.std))
        if not (np.all((mean >= 0) & (mean <= 255)) and np.all((std > 0) & np.isfinite(std))):
            raise BadInput("--mean must be 0 to 255 and --std above 0, for pixels of 0 to 255")
        return Encoding(1 / std, mean.astype(float))
