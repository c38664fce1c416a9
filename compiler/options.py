"""What the user says about a model and its board."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cnnc.hw.boards import BOARDS, DEFAULT_BOARD
from cnnc.hw.errors import BadInput

from .heads import Detection, parse_detection
from .maps import Encoding

SLOWEST_BAUD = 9600


def parse_shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.lower().split("x"))
    except ValueError:
        raise BadInput(f"{text!r} is not a shape such as 1x3x240x320") from None


@dataclass(frozen=True, kw_only=True)
class Options:
    """``mean`` and ``std`` are in pixel units, in the order of the model's channels."""

    board: str = DEFAULT_BOARD
    link: str = ""
    baud: int = 0
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False
    input_shape: tuple[int, ...] | None = None
    detection: Detection | None = None

    def __post_init__(self) -> None:
        if self.board not in BOARDS:
            raise BadInput(f"there is no board {self.board!r}; choose from {', '.join(BOARDS)}")
        board = BOARDS[self.board]
        object.__setattr__(self, "link", self.link or board.links[0])
        object.__setattr__(self, "baud", self.baud or board.default_baud)
        if self.link not in board.links:
            raise BadInput(f"cnnc has no {self.link} link for {board.name}; use {board.links[0]}")
        if not SLOWEST_BAUD <= self.baud <= board.max_baud:
            raise BadInput(f"--baud must be {SLOWEST_BAUD} to {board.max_baud} on {board.name}")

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
